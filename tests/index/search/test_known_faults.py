"""Kinds of fault that other libraries have had, each on the exact path and through the scan."""

from functools import partial

import numpy as np
import pytest

import alsh
from alsh.support.checks import METRICS
from tests.index.helpers import (
    DIMENSIONS,
    ITEMS,
    QUERIES,
    SAMPLE,
    assert_same,
    gaussian,
    goodness,
    scanned,
    scanning,
    shared,
)

PADDING = 10**12  # the first id of the items that only make an index large enough to scan


class Route:
    """Builds an index that is searched exactly, or, with `padding` added, by the scan."""

    def __init__(self, scan):
        self.scan = scan

    def build(self, items, padding, ids=None, **options):
        if not self.scan:
            return alsh.Index.build(items, ids=ids, **options)
        ids = np.append(
            range(len(items)) if ids is None else ids, PADDING + np.arange(len(padding))
        )
        with scanning(fewest=64):
            queries = gaussian(200, padding.shape[1], seed=9)
            return alsh.Index.build(
                np.vstack([items, padding]), ids=ids, queries=queries, **options
            )

    def search(self, index, *arguments, **options):
        assert bool(index.bits) == self.scan
        search = partial(scanned, index.search) if self.scan else index.search
        return search(*arguments, **options)


@pytest.fixture(params=["exact", "scan"])
def route(request):
    return Route(request.param == "scan")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("count", [19, 20])
@pytest.mark.parametrize("kept", [0, 3])
def test_the_hits_come_first_and_then_minus_one(route, metric, count, kept):
    if route.scan:
        index = shared(metric)
        search = partial(scanned, index.search) if kept else index.search
        scores, ids = search(QUERIES[:count], 10, allow=range(kept))
    else:
        scores, ids = alsh.Index.build(ITEMS[:kept], metric=metric).search(QUERIES[:count], 10)
    assert (scores.shape, scores.dtype, ids.dtype) == ((count, 10), np.float32, np.int64)
    best = np.argsort(-goodness(ITEMS[:kept], QUERIES[:count], metric))
    np.testing.assert_array_equal(ids[:, :kept], best)
    assert (ids[:, kept:] == -1).all()
    assert (scores[:, kept:] == (np.inf if metric == "l2" else -np.inf)).all()


def test_a_query_that_excludes_all_but_three_gets_those(route):
    index = shared() if route.scan else alsh.Index.build(ITEMS[:50])
    _, ids = route.search(index, QUERIES[:2], 10, exclude=[range(3, 6000), range(6000)])
    assert sorted(ids[0, :3]) == [0, 1, 2] and (ids[0, 3:] == -1).all() and (ids[1] == -1).all()


def test_two_allowed_ids_are_all_that_is_returned(route):
    index = shared() if route.scan else alsh.Index.build(ITEMS[:50])
    _, ids = route.search(index, QUERIES, 5, allow=[41, 7])
    assert (np.sort(ids[:, :2]) == [7, 41]).all() and (ids[:, 2:] == -1).all()


def test_only_the_five_worst_of_100_000_are_allowed():
    items = gaussian(100_000, 4)
    index = alsh.Index.build(items, queries=gaussian(200, 4, seed=1), bits=32)
    for query in gaussian(5, 4, seed=2):
        worst = np.argsort(items @ query)[4::-1]
        for search in index.search, partial(scanned, index.search):
            np.testing.assert_array_equal(search(query, 5, allow=worst)[1], worst)


def test_copies_are_distinct_results_with_the_best_first(route):
    vectors = gaussian(10)
    index = route.build(np.tile(vectors, (100, 1)), 1e-3 * gaussian(500, seed=1))
    query = vectors.sum(axis=0)
    first, second = np.argsort(-vectors @ query)[:2]
    _, ids = route.search(index, query, 200)
    np.testing.assert_array_equal(ids, np.r_[first:1000:10, second:1000:10])


@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_zero_rows_score_zero_and_change_nothing_else(route, metric):
    items, zeros = ITEMS[:100].copy(), [0, 13, 50, 51, 99]
    items[zeros] = 0
    index = route.build(items, ITEMS[100:700], metric=metric)
    scores, ids = route.search(index, QUERIES[:20], 100, allow=range(100))
    zero, others = np.isin(ids, zeros), np.delete(np.arange(100), zeros)
    assert zero.sum() == 100 and (scores[zero] == 0).all()
    without = alsh.Index.build(items[others], ids=others, metric=metric).search(QUERIES[:20], 95)
    assert_same([scores[~zero], ids[~zero]], [part.ravel() for part in without])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("value", [0, 1])
def test_a_constant_query_gets_true_scores(route, metric, value):
    index = shared(metric) if route.scan else alsh.Index.build(ITEMS[:100], metric=metric)
    scores, ids = route.search(index, [value] * DIMENSIONS)
    true = goodness(ITEMS, [[value] * DIMENSIONS], metric)[0, ids]
    assert len(set(ids) - {-1}) == 10
    np.testing.assert_allclose(scores, -true if metric == "l2" else true, rtol=1e-5)


def test_a_negative_query_gets_the_least_negative_products(route):
    items = 1 + np.abs(gaussian(50))
    index = route.build(items, 4 + np.abs(gaussian(600, seed=1)))
    scores, ids = route.search(index, np.full(DIMENSIONS, -2.0), 3, recall=0.99)
    products = -2 * items.sum(axis=1)
    np.testing.assert_array_equal(ids, np.argsort(-products)[:3])
    np.testing.assert_allclose(scores, products[ids], rtol=1e-6)


def test_a_longer_item_beats_a_better_aligned_one(route):
    index = route.build([[1, 0], [10, 1]], 0.1 * gaussian(600, 2))
    scores, ids = route.search(index, [1, 0], 2)
    assert (scores.tolist(), ids.tolist()) == ([10, 1], [1, 0])


def test_a_nan_row_is_named_and_nothing_is_added(route):
    index = shared() if route.scan else alsh.Index.build(ITEMS[:50])
    count, before, vectors = len(index), route.search(index, QUERIES), 100 * gaussian(5)
    vectors[3, 2] = np.nan
    with pytest.raises(ValueError, match="vectors has nan in row 3"):
        index.add(vectors)
    assert len(index) == count
    assert_same(route.search(index, QUERIES), before)


def test_large_ids_are_returned_exactly(route, tmp_path):
    wanted = [2**31, 2**32 + 1, 2**53 + 1, 2**63 - 1]
    index = route.build(50 * np.eye(4, DIMENSIONS), ITEMS[:600], ids=wanted)
    index.save(tmp_path / "index")
    for one in index, alsh.Index.load(tmp_path / "index"):
        assert route.search(one, np.eye(4, DIMENSIONS), 1)[1].ravel().tolist() == wanted
        assert route.search(one, np.ones(DIMENSIONS), 1, allow=[2**32 + 1, 1])[1] == [2**32 + 1]
        assert 2**32 + 1 in one and 1 not in one


def test_ids_stay_as_they_were_when_one_goes_and_comes_back(route):
    index = shared() if route.scan else alsh.Index.build(ITEMS[:0])
    vectors = 50 * np.eye(5, DIMENSIONS)
    ids = index.add(vectors)
    index.remove(ids[1])
    assert ids[1] not in route.search(index, vectors)[1]
    index.add(vectors[1], ids=ids[1])
    np.testing.assert_array_equal(route.search(index, vectors, 1)[1].ravel(), ids)
    np.testing.assert_array_equal(index.get(ids), vectors)


@pytest.mark.parametrize("mmap", [False, True])
def test_tuning_survives_saving_under_a_cjk_name(route, tmp_path, mmap):
    index = shared() if route.scan else alsh.Index.build(ITEMS[:50])
    untuned = index.expected_recall()
    index.tune(SAMPLE[:200, ::-1])
    index.save(path := tmp_path / "索引 색인.alsh")
    loaded = alsh.Index.load(path, mmap=mmap)
    assert_same(route.search(loaded, QUERIES), route.search(index, QUERIES))
    assert loaded.expected_recall() == index.expected_recall()
    assert (index.expected_recall() != untuned) == route.scan
