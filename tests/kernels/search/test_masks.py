import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.masks import count_fills, mark_listed, set_marks
from alsh.support.checks import readonly
from tests.kernels.naive import as_flags, as_mask, seeds
from tests.kernels.search.cases import built


@given(st.integers(0, 300), st.booleans(), seeds)
def test_marks_are_set_once_each(count, value, seed):
    rng = np.random.default_rng(seed)
    bits, slots = rng.random(256) < 0.5, rng.permutation(256)[:200].astype(np.int32)
    rows, expected = rng.integers(-1, 200, count), bits.copy()
    expected[slots[rows[rows >= 0]]] = value
    mask = np.packbits(bits, bitorder="little").view(np.int64)
    assert set_marks(mask, slots, rows, value) == np.sum(bits != expected)
    assert (np.unpackbits(mask.view(np.uint8), bitorder="little") == expected).all()


@given(st.integers(0, 200), st.sampled_from([0, 100, 2**63 - 300]), seeds)
def test_the_slots_of_listed_ids_are_marked(count, first, seed):
    rng = np.random.default_rng(seed)
    slots, listed = rng.permutation(256)[:count].astype(np.int32), rng.random(150) < 0.5
    ids = np.maximum(first + rng.integers(-50, 250, count), 0)
    ids[:1] = 0
    wanted = np.isin(ids, first + np.flatnonzero(listed))
    mask, bits = np.zeros(4, np.int64), np.packbits(np.pad(listed, (0, 8)), bitorder="little")
    assert mark_listed(mask, slots, readonly(ids), bits, first) == wanted.sum()
    marked = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
    assert marked.tolist() == sorted(slots[wanted])


@given(seeds)
def test_fills_are_the_admitted_shares_of_blocks_and_groups(seed):
    scanner, rng = built(walks=True).scanner, np.random.default_rng(seed)
    routes, whole = scanner.layout.routes, scanner.admitted()
    flags = as_flags(whole.mask) & (rng.random(64 * len(whole.mask)) < rng.random())
    fills, groups = np.empty_like(whole.blocks), np.empty_like(whole.groups)
    count_fills(routes, whole.blocks, as_mask(flags), fills, groups)
    shares = flags.reshape(-1, BLOCK).mean(axis=1)
    assert (fills == shares[routes.blocks.names] * (whole.blocks > 0)).all()
    homes = scanner.blocks.cells[: len(shares)] // routes.group_cells
    assert (groups == np.bincount(homes, shares, len(groups))).all()
