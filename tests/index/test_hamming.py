import _thread
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from alsh import HammingIndex
from alsh.codes import segment
from alsh.index import hamming
from tests.support.fuzzing import fuzz_loader, join, split
from tests.support.processes import hearing_ctrl_c as hearing_ctrl_c

FAR = 2**31 - 1


def random_codes(count, bits, seed=0):
    return np.packbits(np.random.default_rng(seed).integers(2, size=(count, bits), dtype="u1"), 1)


def ranking(queries, codes, ids):
    distances = np.bitwise_count(queries[:, None] ^ codes).sum(axis=2, dtype=int)
    order = np.lexsort((np.broadcast_to(ids, distances.shape), distances))
    return np.take_along_axis(distances, order, 1), ids[order]


def assert_same(found, expected):
    for left, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(left, right)


@given(
    count=st.sampled_from([1, 100, 1500]),
    bits=st.sampled_from([3, 10, 64, 65, 300]),
    batch=st.sampled_from([1, 2, 7, 270]),
    k=st.integers(1, 120),
    threads=st.integers(1, 4),
    in_pieces=st.booleans(),
)
def test_both_searches_match_brute_force(count, bits, batch, k, threads, in_pieces):
    codes, queries = random_codes(count, bits), random_codes(batch, bits, 1)
    ids = np.random.default_rng(2).permutation(count) * 2**33
    index, radius = HammingIndex(codes, ids=ids, bits=bits), bits // 2 - 1
    distances, ranked = ranking(queries, codes, ids)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segment, "_WORTH_A_THREAD", 1)
        if in_pieces:
            patch.setattr(segment, "_LONGEST_CALL", 1)
            patch.setattr(segment, "_FIRST_ROOM", 50)
        nearest = index.search(queries, k, threads=threads)
        within = index.search_within(queries, radius, threads=threads)
    assert_same([part[:, :count] for part in nearest], [distances[:, :k], ranked[:, :k]])
    near = distances <= radius
    assert_same(within, [np.cumsum([0, *near.sum(axis=1)]), distances[near], ranked[near]])
    assert [part.dtype for part in nearest + within] == ["i4", "i8", "i8", "i4", "i8"]


def assert_exact(index, held, queries, admits, **only):
    """Both searches against brute force. `admits(ids)` has booleans, perhaps for each query."""
    ids = np.array(sorted(held), np.int64)
    codes = np.array([held[id] for id in ids], np.uint8).reshape(len(ids), queries.shape[1])
    distances, ranked = ranking(queries, codes, ids)
    kept = np.take_along_axis(
        np.broadcast_to(admits(ids), ranked.shape), np.searchsorted(ids, ranked), 1
    )
    for row, found in enumerate(zip(*index.search(queries, 12, **only), strict=True)):
        expected = [*distances[row, kept[row]], *[FAR] * 12], [*ranked[row, kept[row]], *[-1] * 12]
        assert_same(found, [part[:12] for part in expected])
    near = kept & (distances <= 4)
    expected = np.cumsum([0, *near.sum(axis=1)]), distances[near], ranked[near]
    assert_same(index.search_within(queries, 4, **only), expected)


@pytest.mark.parametrize("seed", range(3))
def test_changes_and_filters_match_brute_force(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(hamming, "_SMALL", 2)
    rng, queries, first = np.random.default_rng(seed), random_codes(6, 11), random_codes(700, 11)
    index, held, end = HammingIndex(first, bits=11), dict(enumerate(first)), 700
    chosen, segments = index.filter(range(0, 3000, 3)), set()
    for turn in range(40):
        size, action = rng.choice([1, 7, 60, 400]), rng.choice(5, p=[0.25, 0.25, 0.35, 0.1, 0.05])
        codes = random_codes(size, 11, turn)
        if action < 2:
            ids = rng.permutation(np.setdiff1d(np.arange(9000), [*held]))[:size] if action else None
            added = index.add(codes, ids)
            assert_same([added], [end + np.arange(size) if ids is None else ids])
            held |= zip(added.tolist(), codes, strict=True)
            end = max(end, added.max() + 1)
        elif action == 2:
            index.remove(2 * (gone := rng.permutation([*held])[:size].tolist()))
            held = {id: held[id] for id in held.keys() - gone}
        elif action == 3:
            index.save(tmp_path / "index.alsh")
            index = HammingIndex.load(tmp_path / "index.alsh", mmap=True)
        else:
            index = pickle.loads(pickle.dumps(index))
        segments.add(len(index._state.segments))
        assert index.ids.tolist() == sorted(held) and len(index) == len(held)
        assert [id in index for id in range(-1, 9)] == [id in held for id in range(-1, 9)]
        check = partial(assert_exact, index, held, queries)
        check(lambda ids: ids >= 0)
        check(lambda ids: (ids < 900) & (ids % 3 > 0), allow=range(900), exclude=chosen)
        check(lambda ids: (ids > 4) & (ids < 9), allow={5, 6, 7, 8})
        rows, own = np.arange(6)[:, None], [np.arange(row, end, 7) for row in range(6)]
        check(
            lambda ids, rows=rows: (
                (ids % 7 != rows) & ((rows % 2 == 1) | (ids % 3 == 0) & (ids < 3000))
            ),
            allow=[chosen, None] * 3,
            exclude=own,
        )
    assert max(segments) >= 3


def test_many_single_adds_leave_few_segments_and_removals_free_memory():
    codes = random_codes(30_000, 8)
    index = HammingIndex(codes)
    for code in codes[:1500]:
        index.add(code)
    assert len(index._state.segments) <= 3
    index.remove(range(29_000))
    assert sum(one.slots for one in index._state.segments) == len(index) == 2500


def test_a_search_sees_each_change_whole():
    index, done = HammingIndex(np.full((2000, 1), 255)), threading.Event()

    def watch():
        sizes = set()
        while not done.is_set():
            sizes.add(len(index.search_within([0], 0)[2]))
        return sizes

    with ThreadPoolExecutor(3) as pool:
        watcher = pool.submit(watch)
        try:
            list(pool.map(lambda _: index.remove(index.add(np.zeros((50, 1), int))), range(200)))
        finally:
            done.set()
    assert watcher.result() <= {0, 50, 100} and index.add([0]).tolist() == [12_000]


def test_it_returns_what_faiss_does():
    faiss = pytest.importorskip("faiss")
    codes, queries = random_codes(40_000, 64), random_codes(20, 64, 1)
    index, peer = HammingIndex(codes), faiss.IndexBinaryFlat(64)
    peer.add(codes)
    np.testing.assert_array_equal(index.search(queries)[0], peer.search(queries, 10)[0])
    ours, theirs = index.search_within(queries, 20), peer.range_search(queries, 21)
    assert_same([ours[0], np.sort(ours[2])], [theirs[0], np.sort(theirs[2])])


def test_codes_are_sliced_in_several_pieces(monkeypatch):
    monkeypatch.setattr(segment, "_BITS_AT_ONCE", 1 << 20)
    codes = random_codes(1100, 65_536)
    distances, ids = HammingIndex(codes, ids=np.arange(1100)[::-1]).search(codes[[0, -1]], 1)
    assert distances.tolist() == [[0], [0]] and ids.tolist() == [[1099], [0]]


@pytest.mark.parametrize("bits", [10, 63, 65])
def test_the_last_bit_counts(bits):
    code = np.unpackbits(random_codes(1, bits), count=bits)
    index = HammingIndex([np.packbits(code)], bits=bits)
    code[-1] ^= 1
    assert_same(index.search(np.packbits(code), 1), [[1], [0]])


def test_missing_places_large_ids_and_one_query():
    index = HammingIndex([[3], [0], [3]], ids=[2**32 + 1, 2**63 - 1, 2**31])
    distances, ids = index.search([1], 5)
    assert distances.tolist() == [1, 1, 1, FAR, FAR]
    assert ids.tolist() == [2**31, 2**32 + 1, 2**63 - 1, -1, -1]
    assert_same(index.search_within([3], 0), [[0, 2], [0, 0], [2**31, 2**32 + 1]])
    assert index.search_within([3], 10**30)[0].tolist() == [0, 3]


def test_copies_come_first_and_stay_distinct():
    codes = random_codes(10, 64)
    distances, ids = HammingIndex(np.tile(codes, (100, 1))).search(codes[4], 200)
    assert ids[:100].tolist() == list(range(4, 1000, 10)) and not distances[:100].any()
    assert len(set(ids)) == 200


@pytest.mark.parametrize("batch", [0, 19, 20])
@pytest.mark.parametrize("count", [0, 3])
def test_no_codes_or_no_queries(count, batch):
    index = HammingIndex(random_codes(count, 16).tolist(), ids=list(range(count)), bits=16)
    distances, ids = index.search(random_codes(batch, 16).tolist())
    assert ids.shape == (batch, 10) and (ids[:, count:] == -1).all()
    assert (distances[:, count:] == FAR).all()
    offsets, _, ids = index.search_within(random_codes(batch, 16), 16)
    assert offsets.tolist() == [count * row for row in range(batch + 1)]
    assert ids.shape == (count * batch,) and len(index) == count


def test_any_form_of_bytes_works_and_is_not_kept():
    codes = random_codes(50, 24)
    expected = HammingIndex(codes).search(codes)
    frozen = np.frombuffer(codes.tobytes(), np.uint8).reshape(codes.shape)
    strided = np.repeat(codes, 2, axis=1)[:, ::2]
    for form in codes.tolist(), codes.view("i1"), np.asfortranarray(codes), frozen, strided:
        assert_same(HammingIndex(form).search(form), expected)
    ids = np.arange(50)
    index = HammingIndex(strided, ids=ids)
    strided[:], ids[:] = 0, 0
    assert_same(index.search(codes), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: HammingIndex([1, 2]), ValueError, "codes has shape .*expected 2 dimensions"),
        (lambda _: HammingIndex([[1], [256]]), ValueError, "codes has 256 in row 1"),
        (lambda _: HammingIndex([[0.5]]), TypeError, "codes has dtype float64; expected packed"),
        (lambda _: HammingIndex([[True]]), TypeError, "numpy.packbits"),
        (lambda _: HammingIndex([[0], [1]], bits=7), ValueError, "first 7 in row 1"),
        (lambda _: HammingIndex([[0]], bits=9), ValueError, "1 bytes; expected 2"),
        (lambda _: HammingIndex([[0]], bits=0), ValueError, "bits is 0"),
        (lambda _: HammingIndex([[0] * 8193]), ValueError, "expected at most 65,536"),
        (lambda _: HammingIndex([[0], [1]], ids=[4, 4]), ValueError, "ids repeats 4 in row 1"),
        (lambda _: HammingIndex([[0], [1]], ids=[4, -1]), ValueError, "ids has -1 in row 1"),
        (lambda _: HammingIndex([[0], [1]], ids=[4]), ValueError, "expected 2"),
        (lambda index: index.search([0]), ValueError, "query_codes has rows of 1 bytes"),
        (lambda index: index.search([[[0, 0]]]), ValueError, "query_codes has shape"),
        (lambda index: index.search([[0, 0], [0, 1]]), ValueError, "query_codes .* in row 1"),
        (lambda index: index.search([0, np.nan]), TypeError, "query_codes has dtype"),
        (lambda index: index.search([0, 0], 0), ValueError, "k is 0; expected at least 1"),
        (lambda index: index.search([0, 0], 10**12), ValueError, "k is .*at most 16,777,216"),
        (lambda index: index.search([[0, 0]] * 999, 10**5), ValueError, "index has 1 items"),
        (lambda index: index.search([0, 0], threads=0), ValueError, "threads is 0"),
        (lambda index: index.search_within([0, 0], -1), ValueError, "radius is -1"),
        (lambda index: index.search_within([0, 0], 1.5), TypeError, "radius is 1.5"),
        (lambda index: index.add([[0, 0]] * 2, [5, 0]), ValueError, "ids has 0 in row 1, which is"),
        (lambda index: index.add([0, 1]), ValueError, "codes has a bit set beyond the first 10"),
        (lambda index: index.remove([0, 5]), KeyError, "ids has 5 in row 1"),
        (lambda index: index.search([0, 0], allow=[0, 1, 1]), ValueError, "only 0 and 1"),
        (lambda _: HammingIndex([[0]], ids=[2**63 - 1]).add([0]), ValueError, "no larger id"),
        (
            lambda _: HammingIndex([[0]], ids=[7]).search([0], exclude=scipy.sparse.eye_array(1)),
            ValueError,
            "if they are positions",
        ),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(index := HammingIndex([[0, 0]], bits=10))
    assert index.ids.tolist() == [0]


def watch_scans(monkeypatch, act=lambda: None):
    calls, scan = [], segment.scan

    def watched(*arguments):
        calls.append(len(arguments[-1][-1]))
        act()
        return scan(*arguments)

    monkeypatch.setattr(segment, "scan", watched)
    return calls


def test_a_trillion_results_are_refused_after_a_little_counting(monkeypatch):
    codes, rooms = np.zeros((10**6, 1), np.uint8), watch_scans(monkeypatch)
    with pytest.raises(ValueError, match="radius 3 admits more than"):
        HammingIndex(codes).search_within(codes, 3, threads=1)
    assert sum(rooms) < 1 << 22


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("method", ["search", "search_within"])
def test_ctrl_c_stops_a_long_search(monkeypatch, method, threads):
    codes = np.random.default_rng(0).integers(256, size=(10**6, 8), dtype=np.uint8)
    index, once = HammingIndex(codes), threading.Lock()
    calls = watch_scans(monkeypatch, lambda: once.acquire(False) and _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        getattr(index, method)(codes, 1, threads=threads)
    assert len(calls) < 20  # of about twenty thousand


def test_many_threads_search_at_once():
    codes = random_codes(5000, 128)
    index = HammingIndex(codes)
    with ThreadPoolExecutor(6) as pool:
        for found in pool.map(lambda _: index.search(codes[:300], 3), range(12)):
            assert_same(found, index.search(codes[:300], 3, threads=1))


@pytest.mark.parametrize(("count", "ids"), [(0, None), (300, None), (300, range(600, 0, -2))])
def test_saving_and_pickling_keep_every_result(tmp_path, count, ids):
    index, path = HammingIndex(random_codes(count, 65), ids=ids, bits=65), tmp_path / "符号.alsh"
    index.save(path)
    queries = random_codes(9, 65, 1)
    loaded = [HammingIndex.load(path, mmap=mmap) for mmap in (False, True)]
    for other in *loaded, pickle.loads(pickle.dumps(index)):
        assert (len(other), other.bits) == (count, 65)
        assert_same(other.search(queries), index.search(queries))


def test_ids_out_of_order_are_refused(tmp_path):
    HammingIndex([[0], [1]], ids=[1, 2]).save(path := tmp_path / "a")
    header, parts = split(path.read_bytes())
    path.write_bytes(join(header, [parts[0], np.array([2, 1]).tobytes()]))
    with pytest.raises(ValueError, match="out of order"):
        HammingIndex.load(path)


def test_fuzz(tmp_path):
    def use(index):
        queries = random_codes(6, index.bits)
        for ids in index.search(queries[0], 400)[1], index.search_within(queries, 20)[2]:
            assert (ids >= -1).all()
        index.remove(index.ids[:200])

    HammingIndex(random_codes(300, 21), ids=range(300), bits=21).save(tmp_path / "a")
    fuzz_loader(tmp_path / "a", HammingIndex.load, use)
