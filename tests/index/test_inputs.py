"""What `Index` takes, what it refuses, and its limits."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import alsh
from alsh.index import limits
from alsh.index.search import searcher
from tests.index.helpers import DIMENSIONS, ITEMS, QUERIES, assert_same, scanned, shared

FEW, ASKED = ITEMS[:30], QUERIES[:4]
build = alsh.Index.build


def spoilt(vectors, value):
    vectors = vectors.astype(np.float64)
    vectors[2, 1] = value
    return vectors


def many(*shape):
    return np.broadcast_to(np.float32(1), shape)


REFUSALS = [
    (lambda _: build(spoilt(FEW, np.nan)), "items has nan in row 2, column 1; expected finite"),
    (lambda _: build(spoilt(FEW, 1e300)), r"items has 1e\+300 in row 2"),
    (lambda _: build(spoilt(FEW, 1e17)), r"items has 1e\+17 in row 2.*at most 1e\+16"),
    (lambda _: build(spoilt(FEW, 1e5), store="float16"), "row 2, column 1.*float16"),
    (lambda _: build(1e-7 * FEW, store="float16"), "items has no value above.*row 0"),
    (lambda _: build(FEW[0]), r"items has shape \(12,\); expected 2 dimensions"),
    (lambda _: build([]), "items has shape"),
    (lambda _: build(FEW[:, :0]), "items is empty"),
    (lambda _: build([[1, 2], [3]]), "items is ragged: row 1"),
    (lambda _: build(FEW, queries=spoilt(ASKED, np.inf)), "queries has inf in row 2"),
    (lambda _: build(FEW, queries=ASKED[:, 1:]), "queries has rows of width 11; expected 12"),
    (lambda _: build(FEW, queries=ASKED[:0]), "queries has no rows"),
    (lambda _: build(FEW, ids=range(29)), "ids has 29 ids; expected 30"),
    (lambda _: build(FEW[:3], ids=[4, 5, 4]), "ids repeats 4 in row 2"),
    (lambda _: build(FEW[:2], ids=[4, -1]), "ids has -1 in row 1"),
    (lambda _: build(FEW, metric="l1"), "metric is 'l1'; expected one of"),
    (lambda _: build(FEW, store="int4"), "store is 'int4'; expected one of"),
    (lambda _: build(FEW, bits=0), "bits is 0; expected at least 1"),
    (lambda _: build(FEW, seed=-1), "seed is -1"),
    (lambda i: i.search(spoilt(ASKED, np.nan).astype("f4")), "queries has nan in row 2"),
    (lambda i: i.search(spoilt(ASKED, -np.inf)[2]), "queries has -inf in row 0, column 1"),
    (lambda i: i.search(ASKED[0, 1:]), "queries has rows of width 11; expected 12"),
    (lambda i: i.search(ASKED[None]), "queries has shape.*expected 2 dimensions"),
    (lambda i: i.search(1.0), "queries has shape"),
    (lambda i: i.search(np.ma.masked_greater(ASKED, 0)), "queries has masked entries"),
    (lambda i: i.search(ASKED, 0), "k is 0; expected at least 1"),
    *(
        (lambda i, bad=bad: i.search(ASKED, recall=bad), rf"recall is {bad}; expected.*\(0, 1\]")
        for bad in (0, -0.5, 95, np.nan)
    ),
    (lambda i: i.search(ASKED, threads=0), "threads is 0"),
    (lambda i: i.search(ASKED, allow=[1, -2]), "allow has -2 in row 1"),
    (lambda i: i.search(ASKED, allow=[[1], [2]]), "allow has shape.*flat"),
    (lambda i: i.search(ASKED, exclude=[[1], [2]]), "exclude has 2 rows; expected 4"),
    (lambda i: i.search(ASKED, exclude=scipy.sparse.eye(5)), "exclude has 5 rows; expected 4"),
    (lambda i: i.search(ASKED, exclude=[[], [], [5, -3], []]), r"exclude\[2\] has -3"),
    (lambda i: i.search(ASKED, exclude=-2 * np.eye(4, k=-2, dtype=int)), r"exclude\[2\] has -2"),
    (lambda i: i.search_within(ASKED, np.nan), "threshold is nan"),
    (lambda i: i.tune(ASKED[:, 1:]), "queries has rows of width 11"),
]
WRONG_TYPES = [
    (lambda _: alsh.Index(FEW), r"Index\.build"),
    (lambda _: build(FEW.astype(complex)), "items has dtype complex128"),
    (lambda _: build(scipy.sparse.eye(3)), "items is sparse"),
    (lambda _: build(FEW[:2], ids=[1.0, 2.0]), "ids has dtype float64"),
    (lambda i: i.search(ASKED, 2.0), "k is 2.0; expected an integer"),
    (lambda i: i.search(ASKED, recall="high"), "recall is 'high'"),
    (lambda i: i.search(ASKED, allow=np.ones(30, bool)), "allow has dtype bool"),
    (lambda i: i.search(ASKED, exclude=np.ones((4, 30), bool)), r"exclude.* has dtype bool"),
    (lambda i: i.search(ASKED, exclude="abcd"), "exclude has dtype"),
    (lambda i: i.search(ASKED, exclude={n: [n + 1] for n in range(4)}), "exclude is a map"),
    (lambda i: i.search_within(ASKED, [1, 2, 3, 4]), "threshold is"),
    (lambda i: list(i), "not iterable"),
]
BEYOND_THE_LIMITS = [
    (lambda _: build(many(10**6, 8193)), "width at most 8,192"),
    (lambda _: build(many(2**30 + 1, 1)), "at most 1,073,741,824 rows"),
    (lambda i: i.add(many(2**30, DIMENSIONS)), "at most 1,073,741,824"),
    (lambda _: build(FEW, bits=4097), "bits is 4097; expected at most 4,096"),
    (lambda i: i.search(ASKED, 2**24 + 1), "k is 16777217; expected at most 16,777,216"),
    (lambda i: i.search(many(2**26, DIMENSIONS), 20), "results in one call"),
    (lambda i: i.search(ASKED[0], 2**24), "k is 16,777,216, but the index has 30 items"),
    (lambda i: i.neighbors(10**6), "k is 1,000,000, but the index has 30 items"),
]


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [(ValueError, *case) for case in REFUSALS] + [(TypeError, *case) for case in WRONG_TYPES],
)
def test_bad_input_is_named(error, call, message):
    with pytest.raises(error, match=message):
        call(build(FEW))


@pytest.mark.parametrize(("call", "message"), BEYOND_THE_LIMITS)
def test_a_limit_is_refused_before_anything_is_allocated(call, message):
    index = build(FEW)
    index.search(ASKED)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            call(index)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_the_limits_that_depend_on_the_results(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESULTS", 10_000)
    monkeypatch.setattr(searcher, "MAX_K_WITHOUT_VECTORS", 100)
    assert len(shared().search_within(QUERIES[0], -np.inf)[2]) == 6000
    with pytest.raises(ValueError, match="more than 10,000 results"):
        shared().search_within(QUERIES[:2], -np.inf)
    with pytest.raises(ValueError, match="at most 100 from an index with store=None"):
        shared(store=None).search(QUERIES[:2], 101)


def test_the_widest_and_largest_values_do_not_overflow():
    items = 1e16 * np.array([[1], [-1]]) * np.ones(8192)
    for metric, score in ("ip", -8192e32), ("cosine", -1), ("l2", 4 * 8192e32):
        scores, ids = build(items, metric=metric).search(items[[0] * 20], 2)
        assert (ids == [0, 1]).all() and scores[:, 1] == pytest.approx(score, rel=1e-4)


def frozen(array):
    array = array.copy()
    array.setflags(write=False)
    return array


FORMS = {
    "list": np.ndarray.tolist,
    **{name: lambda a, name=name: a.astype(name) for name in ("f2", "f4", "f8", "i1", "i8", ">f4")},
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "Fortran": np.asfortranarray,
    "read-only": frozen,
    "unaligned": lambda a: np.frombuffer(b" " + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "tensor": lambda a: pytest.importorskip("torch").tensor(a, requires_grad=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_array_works_and_stays_as_it_was(form):
    whole = np.rint(10 * FEW)
    given = FORMS[form](whole.copy())
    results = []
    for vectors in whole, given:
        index = build(vectors, queries=vectors, metric="cosine")
        index.update(vectors[:2], ids=index.add(vectors[5:7]))
        index.remove([0, 1])
        results.append([*index.search(vectors), *scanned(shared().search, vectors[3])])
    assert_same(*results)
    assert (given if form == "list" else given.tolist()) == whole.tolist()


def test_the_index_shares_no_memory_with_its_caller():
    items, ids = FEW.copy(), np.arange(30)
    index = build(items, ids=ids)
    added = index.add(items[:5])
    before = [*index.search(ASKED, 35), index.get(range(35))]
    for array in items, ids, added, index.ids, index.get(3), index.get(range(35)):
        array[:] = 0
    assert_same([*index.search(ASKED, 35), index.get(range(35))], before)
