"""`allow`, `exclude` and `search_within`."""

import pickle
from functools import partial

import numpy as np
import pytest
import scipy.sparse

import alsh
from alsh.index.data.filter import IdMask
from alsh.index.search import run
from alsh.support.checks import METRICS
from tests.index.helpers import (
    ITEMS,
    QUERIES,
    assert_same,
    goodness,
    recall_of,
    scanned,
    scanning,
    shared,
)

ALLOWED = {
    **{share: np.arange(0, len(ITEMS), round(1 / share)) for share in (0.002, 0.02, 0.2, 1)},
    "the shorter half": np.argsort(np.linalg.norm(ITEMS, axis=1))[: len(ITEMS) // 2],
    "one corner": np.argsort(ITEMS[:, 0])[: len(ITEMS) // 10],
}


@pytest.mark.parametrize("metric", METRICS)
def test_recall_holds_among_the_allowed(metric):
    index, good = shared(metric), goodness(ITEMS, QUERIES, metric)
    for name, allowed in ALLOWED.items():
        others = np.setdiff1d(np.arange(len(ITEMS)), allowed)
        left = good.copy()
        left[:, others] = -np.inf
        found = scanned(index.search, QUERIES, allow=allowed)
        assert recall_of(found[1], left) >= 0.95, name
        assert_same(scanned(index.search, QUERIES, exclude=others), found)
        for limits in {"allow": allowed}, {"exclude": others}:
            assert recall_of(index.search(QUERIES, recall=1.0, **limits)[1], left) == 1


@pytest.mark.parametrize("first", [0, 1000])
def test_a_mask_over_ids_is_the_filter_of_those_ids(first):
    index, listed = shared("ip"), np.random.default_rng(0).random(len(ITEMS) - 500) < 0.6
    mask, ids = IdMask(listed, first), index.filter(first + np.flatnonzero(listed))
    assert len(mask) == len(ids) and (pickle.loads(pickle.dumps(mask)).ids == ids.ids).all()
    for others in {}, {"allow": ALLOWED[0.2]}:
        for name in {"allow", "exclude"} - {*others}:
            expected = index.search(QUERIES, **others, **{name: ids})
            for same in mask, ids.ids:
                assert_same(index.search(QUERIES, **others, **{name: same}), expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("depth", [50, 200, 1000])
def test_recall_holds_when_the_best_are_excluded(metric, depth):
    index, good = shared(metric), goodness(ITEMS, QUERIES, metric)
    best = np.argpartition(-good, depth)[:, :depth]
    np.put_along_axis(good, best, -np.inf, axis=1)
    for k, recall in (10, 0.95), (1, 0.9):
        _, ids = scanned(index.search, QUERIES, k, recall=recall, exclude=best)
        assert recall_of(ids, good) >= recall, k
    assert recall_of(index.search(QUERIES, exclude=best, recall=1.0)[1], good) == 1


def test_a_query_is_answered_alike_whatever_the_others_exclude():
    search = partial(scanned, shared().search, recall=0.6)
    order = np.argsort(-goodness(ITEMS, QUERIES[:30]))
    lists = [row[: 40 * number] for number, row in enumerate(order)]
    whole = search(QUERIES[:30], exclude=lists)
    for number, excluded in enumerate(lists):
        assert_same(search(QUERIES[number], exclude=excluded), [part[number] for part in whole])


@pytest.mark.parametrize("recall", [0.95, 1.0])
def test_every_form_of_exclusion_means_the_same(recall):
    search = partial(shared().search, QUERIES[:20], recall=recall, allow=range(0, 7000, 2))
    with scanning():
        padded = search()[1]
        padded[np.arange(10) >= np.arange(20)[:, None] % 10] = -1
        lists = [row[row >= 0].tolist() for row in padded]
        sparse = scipy.sparse.lil_array((20, 7000))
        for number, row in enumerate(lists):
            sparse[number, [*row, 6999]] = 1
        expected = search(exclude=lists)
        assert not any(set(row) & set(found) for row, found in zip(lists, expected[1], strict=True))
        assert (expected[1] % 2 == 0).all()
        for form in (
            padded,
            [set(row) for row in lists],
            [np.array(2 * row, np.uint16) for row in lists],
            np.array(lists, dtype=object),
            sparse,
            sparse.tocsc(),
            scipy.sparse.csr_matrix(sparse),
        ):
            assert_same(search(exclude=form), expected)
        zeros = 0 * sparse.tocsr()
        assert zeros.nnz
        assert_same(search(exclude=zeros), search())


def test_exclusion_wins_and_unknown_ids_are_ignored():
    for allow in [3, 4, 5, 5, 10**15], {3, 4, 5, -1}:
        _, ids = shared().search(QUERIES[0], 3, allow=allow, exclude=[4, 4, 2**40])
        assert sorted(ids) == [-1, 3, 5]


def test_a_filter_without_vectors_returns_only_what_it_admits():
    _, ids = shared(store=None).search(QUERIES, 4, recall=0.3, allow=[1, 2, 3, 5000], exclude=[2])
    assert (np.sort(ids) == [-1, 1, 3, 5000]).all()


def test_a_prepared_filter_is_its_ids_through_changes_and_refits():
    index, ids = shared(), np.arange(0, 20_000, 3)
    chosen = index.filter([-1, *ids[::-1], 3])
    assert len(chosen) == len(ids) and (pickle.loads(pickle.dumps(chosen)).ids == ids).all()
    for change in (
        lambda: index.remove(range(0, 300, 2)),
        lambda: index.add(3 * QUERIES[:50]),
        lambda: index.add(2 * ITEMS[:6000]),
    ):
        change()
        index.wait()
        for name in "allow", "exclude":
            found = scanned(index.search, QUERIES, **{name: chosen})
            assert_same(found, scanned(index.search, QUERIES, **{name: ids}))
            assert ((found[1] % 3 == 0) == (name == "allow")).all()


def test_each_query_may_have_its_own_filter():
    index, excluded = shared(), np.arange(1200).reshape(12, 100)
    filters = [index.filter(range(0, 6000, 2)), None, index.filter([5, 4000]), index.filter([])] * 3
    options = {"queries": QUERIES[:12], "allow": filters, "exclude": excluded}
    with scanning():
        scores, ids = index.search(**options)
        offsets, _, within = index.search_within(threshold=3, **options)
        for row, allow in enumerate(filters):
            own = {"queries": QUERIES[row], "allow": allow, "exclude": excluded[row, None]}
            assert_same(index.search(**own), (scores[row], ids[row]))
            assert_same(
                [index.search_within(threshold=3, **own)[2]],
                [within[slice(*offsets[row : row + 2])]],
            )
    with pytest.raises(ValueError, match="allow has 12 filters; expected 2, one for each query"):
        index.search(QUERIES[:2], allow=filters)
    with pytest.raises(TypeError, match=r"allow\[1\] is \[3\]; expected index.filter"):
        index.search(QUERIES[:2], allow=[filters[0], [3]])


def as_matrix(found):
    """The scores of a range search for each query and item, with NaN where there is none."""
    offsets, scores, ids = found
    assert (offsets.dtype, scores.dtype, ids.dtype) == (np.int64, np.float32, np.int64)
    assert offsets[0] == 0 and offsets[-1] == len(scores) == len(ids)
    matrix = np.full((len(offsets) - 1, len(ITEMS)), np.nan)
    matrix[np.repeat(np.arange(len(matrix)), np.diff(offsets)), ids] = scores
    assert np.isfinite(matrix).sum() == len(ids)
    return matrix


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("results", [3, 300])
def test_a_range_search_finds_what_is_beyond_the_threshold(metric, results):
    index, good = shared(metric), goodness(ITEMS, QUERIES[:200], metric)
    sign, threshold = -1 if metric == "l2" else 1, np.quantile(good, 1 - results / len(ITEMS))
    exact = index.search_within(QUERIES[:200], sign * threshold, recall=1.0)
    rough = scanned(index.search_within, QUERIES[:200], sign * threshold)
    for found, recall in (exact, 1), (rough, 0.95):
        matrix = sign * as_matrix(found)
        hits = np.isfinite(matrix)
        np.testing.assert_allclose(matrix[hits], good[hits], rtol=1e-4)
        assert (
            good[hits].min() >= threshold - 1e-5 and hits[good >= threshold + 1e-5].mean() >= recall
        )
        assert all((np.diff(row) <= 0).all() for row in np.split(sign * found[1], found[0][1:-1]))


@pytest.mark.parametrize("recall", [0.95, 1.0])
def test_a_range_search_takes_filters_over_several_rounds(recall, monkeypatch):
    monkeypatch.setattr(run, "_RESULTS_AT_ONCE", 2000)
    queries = QUERIES[:24] * np.tile([1, 0, 1e4], 8)[:, None]
    excluded = np.arange(24 * 100).reshape(24, 100)
    with scanning():
        found = shared().search_within(
            queries, 5, recall=recall, allow=range(0, 6000, 2), exclude=excluded
        )
    wanted = goodness(ITEMS, queries) >= 5
    wanted[:, 1::2] = False
    np.put_along_axis(wanted, excluded, False, axis=1)
    hits = np.isfinite(as_matrix(found))
    assert wanted.sum(axis=1).max() > 1024
    assert not hits[~wanted].any() and hits[wanted].mean() >= recall


def test_the_threshold_itself_is_included():
    items = [[0, 0], [3, 4], [6, 8]]
    assert alsh.Index.build(items).search_within([1, 0], 3)[2].tolist() == [2, 1]
    assert alsh.Index.build(items, metric="l2").search_within([0, 0], 25)[2].tolist() == [0, 1]


@pytest.mark.parametrize("metric", ["ip", "l2"])
@pytest.mark.parametrize("far", [np.inf, 1e300, 10**400], ids=["inf", "float", "int"])
def test_thresholds_that_admit_everything_or_nothing(metric, far):
    index, far = shared(metric), -far if metric == "l2" else far
    assert scanned(index.search_within, QUERIES[:2], far)[0].tolist() == [0, 0, 0]
    assert scanned(index.search_within, QUERIES[:2], -far)[0].tolist() == [0, 6000, 12000]


def test_searches_without_queries_or_items():
    assert [len(part) for part in shared().search_within(QUERIES[:0], 0)] == [1, 0, 0]
    assert shared().search(QUERIES[:0], 4, exclude=[])[1].shape == (0, 4)
    assert alsh.Index.build(ITEMS[:0]).search_within(QUERIES[:2], 0)[0].tolist() == [0, 0, 0]
