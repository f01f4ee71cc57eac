import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.hamming import (
    BATCH,
    HIT_BITS,
    LIST_HEAD,
    NO_HIT,
    SLOT_BITS,
    empty_lists,
    planes_shape,
    scan,
    slice_codes,
    unslice_codes,
)
from alsh.support.checks import readonly

counts = st.sampled_from([1, 63, 65, 255, 256, 257, 700])
lengths = st.integers(1, 70) | st.sampled_from(
    [127, 255, 256, 341, 511, 512, 513, 1023, 1025, 2050]
)
batches = st.sampled_from([1, BATCH - 1, BATCH, BATCH + 4])
seeds = st.integers(0, 2**32)


def random_bits(rng, count, bits):
    """Rows of every density, from all zeros to all ones."""
    return rng.random((count, bits), np.float32) < rng.choice(
        [0, 0.1, 0.5, 0.5, 0.9, 1], (count, 1)
    )


def sliced(items):
    planes = np.zeros(planes_shape(*items.shape), np.int64)
    slice_codes(readonly(np.packbits(items, axis=1)), items.shape[1], planes, 0)
    return planes


def naive_hits(queries, items):
    distances = np.array([(query != items).sum(axis=1) for query in queries])
    return distances << SLOT_BITS | np.arange(len(items))


def run(planes, queries, start, stop, goal, allowed=None, barred=None):
    """`goal` starts with the number of codes. `barred` has a row of booleans for each query."""
    packed, marks = readonly(np.packbits(queries, axis=1)), np.zeros(64 * planes.shape[1], bool)
    marks[: goal[0]] = True if allowed is None else allowed
    mask = readonly(np.packbits(marks, bitorder="little").view(np.int64))
    rows, slots = np.nonzero([[]] if barred is None else barred)
    goal = mask, np.searchsorted(rows, np.arange(len(queries) + 1)), slots.copy(), *goal[1:]
    return scan(readonly(planes), queries.shape[1], start, stop, packed, goal)


@given(counts, lengths, seeds)
def test_slice_codes(count, bits, seed):
    items = random_bits(np.random.default_rng(seed), count, bits)
    planes = sliced(items)
    expected = np.zeros((len(planes), 64 * planes.shape[1]), np.uint8)
    expected[:bits, :count] = items.T
    expected[bits:, :count] = items.sum(axis=1) >> np.arange(len(planes) - bits)[:, None] & 1
    found = np.unpackbits(planes.view(np.uint8), axis=1, bitorder="little")
    np.testing.assert_array_equal(found, expected)
    codes = np.empty((count, (bits + 7) // 8), np.uint8)
    unslice_codes(readonly(planes), bits, 0, codes)
    np.testing.assert_array_equal(codes, np.packbits(items, axis=1))


@given(counts, lengths, batches, st.floats(0, 1), st.floats(0, 1), seeds)
def test_scan_under_filters(count, bits, batch, admitted, excluded, seed):
    rng = np.random.default_rng(seed)
    items, queries = random_bits(rng, count, bits), random_bits(rng, batch, bits)
    allowed, barred = rng.random(count) < admitted, rng.random((batch, count)) < excluded
    scanning = sliced(items), queries, 0, -(-count // BLOCK)
    hits, lists = (
        np.where(allowed & ~barred, naive_hits(queries, items), NO_HIT),
        empty_lists((batch,), 1),
    )
    run(*scanning, (count, 1, 0, lists.ravel()), allowed, barred)
    np.testing.assert_array_equal(lists[:, LIST_HEAD:].min(axis=1), hits.min(axis=1))
    found = run(*scanning, (count, 0, bits, np.empty(0, np.int64)), allowed, barred)
    assert found == np.count_nonzero(hits != NO_HIT)


@given(counts, lengths, batches, st.integers(1, 12) | st.integers(1, 300), seeds)
@example(300_001, 35, 2, 10, 0)  # more blocks than one run
@example(9_000, 300, BATCH, 10, 0)  # more than one gathering
@example(300, 16_369, BATCH, 300, 0)  # the longest codes with short offsets
@example(300, 16_370, BATCH, 300, 0)
@example(70, 65_536, BATCH, 70, 0)
def test_scan_for_the_nearest(count, bits, batch, k, seed):
    rng = np.random.default_rng(seed)
    items, queries = random_bits(rng, count, bits), random_bits(rng, batch, bits)
    planes, lists = sliced(items), empty_lists((batch,), k)
    for start, stop in (0, 1), (1, -(-count // BLOCK)):
        run(planes, queries, start, stop, (count, k, 0, lists.ravel()))
    hits = np.hstack([naive_hits(queries, items), np.full((batch, k), NO_HIT)])
    np.testing.assert_array_equal(np.sort(lists[:, LIST_HEAD:])[:, :k], np.sort(hits)[:, :k])


@given(counts, lengths, batches, st.floats(0, 1), seeds)
def test_scan_within_a_radius(count, bits, batch, share, seed):
    rng = np.random.default_rng(seed)
    items, queries = random_bits(rng, count, bits), random_bits(rng, batch, bits)
    radius, hits = round(share * bits), naive_hits(queries, items)
    expected = np.sort((np.arange(batch)[:, None] << HIT_BITS | hits)[hits >> SLOT_BITS <= radius])
    for room in len(expected) // 2, len(expected):
        found = np.full(room + 64, -1)
        goal = count, 0, radius, found[:room]
        assert run(sliced(items), queries, 0, -(-count // BLOCK), goal) == len(expected)
        assert (found[room:] == -1).all()
    np.testing.assert_array_equal(np.sort(found[:room]), expected)


@pytest.mark.parametrize("batch", [1, BATCH])
@pytest.mark.parametrize("bits", [1, 10, 256, 513])
def test_any_planes_give_hits_that_name_a_code(bits, batch):
    rng = np.random.default_rng(bits)
    planes = rng.integers(-(2**63), 2**63, planes_shape(300, bits))
    queries, lists = random_bits(rng, batch, bits), empty_lists((batch,), 300)
    run(planes, queries, 0, 2, (300, 300, 0, lists.ravel()))
    hits = np.sort(lists[:, LIST_HEAD:])[:, :300]
    assert (hits >= 0).all() and (hits % (1 << SLOT_BITS) < 300).all()
