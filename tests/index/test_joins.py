"""Every item's neighbours, and all pairs within a threshold."""

import copy
import tracemalloc
from functools import cache

import numpy as np
import pytest

import alsh
from alsh.index.joins import pairs, sample
from tests.index.helpers import (
    ITEMS,
    assert_same,
    gaussian,
    goodness,
    recall_of,
    scanned,
    scanning,
    shared,
    topic,
    walking,
)

SOME = np.arange(0, len(ITEMS), 10)
# The indexes that `shared` builds are fitted to queries unlike their items.
KINDS = [
    ("ip", "float32"),
    ("cosine", "float32"),
    ("l2", "float32"),
    ("l2", "float16"),
    ("cosine", "int8"),
]


def with_groups():
    """Scattered items, 300 pairs of near copies, and groups of 400 copies and of 300 near ones."""
    items, noise = gaussian(6000), 1e-3 * gaussian(300, seed=1)
    items[300:600], items[600:1000] = items[:300] + noise, items[600]
    items[1000:1300] = items[1000] + noise
    return items


@cache
def linked():
    with walking():
        return alsh.Index.build(with_groups(), metric="l2", ids=5 * np.arange(6000)[::-1])


def among_items(index, rows):
    """The goodness of every item for some, by place in `index.ids`. An item's own is -inf."""
    vectors = index.get(index.ids)
    good = goodness(vectors, vectors[rows], index.metric)
    good[np.arange(len(rows)), rows] = -np.inf
    return good


def graph_recall(index, scores, ids):
    rows, sign = SOME[: len(index) // 10], -1 if index.metric == "l2" else 1
    good, places = among_items(index, rows), np.searchsorted(index.ids, ids[rows])
    assert np.isin(ids, index.ids).all() and (np.diff(sign * scores) <= 0).all()
    true = np.take_along_axis(good, places, 1)
    np.testing.assert_allclose(sign * scores[rows], true, rtol=1e-4, atol=1e-4)
    return recall_of(places, good)


def share_of(found, exact):
    keys, true = (first << 32 | second for first, second, _ in (found, exact))
    assert (found[0] < found[1]).all() and (np.diff(keys) > 0).all() and np.isin(keys, true).all()
    np.testing.assert_allclose(found[2], exact[2][np.searchsorted(true, keys)], rtol=1e-5)
    return len(keys) / len(true)


@pytest.mark.parametrize(("metric", "store"), KINDS)
def test_neighbours_have_the_recall(metric, store):
    index = shared(metric, store)
    assert graph_recall(index, *scanned(index.neighbors, 8, recall=0.9)) >= 0.9


@pytest.mark.parametrize(("metric", "store"), KINDS)
def test_pairs_have_the_recall(metric, store):
    index = shared(metric, store)
    good = among_items(index, SOME[::3])
    threshold = np.quantile(good, 1 - 2 / len(index)) * (-1 if metric == "l2" else 1)
    found = scanned(index.pairs_within, threshold, recall=0.9)
    assert share_of(found, index.pairs_within(threshold, recall=1.0)) >= 0.9


def test_neighbours_have_the_recall_among_copies_and_after_changes():
    index = copy.deepcopy(linked())
    index.remove(5 * (5999 - np.arange(1000, 1300)))
    index.add(gaussian(100, seed=2))
    assert graph_recall(index, *scanned(index.neighbors, 8)) >= 0.95


def test_a_neighbour_has_the_score_that_a_search_gives_it():
    index = shared("cosine")
    scores, ids = scanned(index.neighbors, 8, recall=0.8)
    for row in SOME:
        found = index.search(index.get(row), 8, allow=ids[row], recall=1.0)
        assert_same((scores[row], ids[row]), found)


def test_joins_have_the_recall_on_a_topic_that_was_added():
    index = alsh.Index.build(topic(0, 6000), metric="cosine")
    added = index.add(topic(1, 300))
    good = among_items(index, added)
    for ids in scanned(index.neighbors)[1][added], scanned(index.neighbors, ids=added)[1]:
        assert recall_of(ids, good) >= 0.95
    threshold = np.quantile(good.max(axis=1), 0.3)
    found, exact = scanned(index.pairs_within, threshold), index.pairs_within(threshold, recall=1.0)
    assert share_of(found, exact) >= 0.95
    assert np.isin(found[0], added).sum() >= 0.95 * np.isin(exact[0], added).sum() > 100


@pytest.mark.parametrize("count", [40, 4000], ids=["too few to sample", "many"])
def test_rows_follow_the_ids_that_are_asked_for(count):
    index = linked()
    rows = np.random.default_rng(0).integers(len(index), size=count)
    scores, ids = scanned(index.neighbors, 5, ids=index.ids[rows], recall=0.9)
    assert scores.shape == ids.shape == (count, 5)
    assert recall_of(ids[:400] // 5, among_items(index, rows[:400])) >= 0.9
    assert index.neighbors(5, ids=[])[1].shape == (0, 5)


@pytest.mark.parametrize("in_sample", [True, False])
def test_big_groups_and_lone_pairs_are_both_found(in_sample, monkeypatch):
    index, draw = linked(), sample.Sample.draw
    if not in_sample:  # as happens to a group of a thousand among millions
        grouped = index._state.table.find(5 * (5999 - np.arange(600, 1300)))
        blind = lambda state, rows, *rest: draw(state, np.setdiff1d(rows, grouped), *rest)  # noqa: E731
        monkeypatch.setattr(sample.Sample, "draw", blind)
    found, exact = scanned(index.pairs_within, 1e-3), index.pairs_within(1e-3, recall=1.0)
    assert len(exact[0]) == 300 + 400 * 399 // 2 + 300 * 299 // 2
    assert share_of(found, exact) >= 0.95
    assert np.count_nonzero(found[0] >= 5 * 5400) >= 0.95 * 300


def test_pairs_have_the_recall_where_most_items_have_dozens():
    index = shared("cosine")
    threshold = np.quantile(among_items(index, SOME[::3]), 1 - 30 / len(index))
    found = scanned(index.pairs_within, threshold, recall=0.9)
    assert share_of(found, index.pairs_within(threshold, recall=1.0)) >= 0.9


def test_a_certified_index_joins_by_its_proven_search():
    index = alsh.Index.build(gaussian(4500), metric="l2", certified=True)
    vectors = index.get(index.ids)
    scores, ids = scanned(index.search, vectors, 4, recall=0.625)  # as many misses as 3 at 0.5
    assert_same(scanned(index.neighbors, 3, recall=0.5), (scores[:, 1:], ids[:, 1:]))
    offsets, _, others = scanned(index.search_within, vectors, 4.0, recall=0.6)
    ends = np.sort([np.repeat(index.ids, np.diff(offsets)), others], axis=0)
    expected = np.unique(ends[:, ends[0] < ends[1]], axis=1)
    assert expected.shape[1] > 1000
    assert_same(scanned(index.pairs_within, 4.0, recall=0.6)[:2], expected)


def test_threads_change_nothing():
    for index, threshold in (linked(), 4.0), (shared("cosine"), 0.99):
        with scanning():
            assert_same(*(index.neighbors(6, recall=0.8, threads=n) for n in (1, 3)))
            assert_same(*(index.pairs_within(threshold, recall=0.8, threads=n) for n in (1, 3)))


@pytest.mark.parametrize(("metric", "threshold"), [("ip", 8), ("cosine", 0.6), ("l2", 9)])
def test_few_items_are_joined_exactly(metric, threshold):
    items, ids = gaussian(1100), np.random.default_rng(0).permutation(1100) * 2**40
    index = alsh.Index.build(items, metric=metric, ids=ids)
    queries, own = index.get(index.ids), index.ids[:, None]
    assert_same(index.neighbors(4), index.search(queries, 4, exclude=own))
    offsets, scores, second = index.search_within(queries, threshold)
    first = np.repeat(index.ids, np.diff(offsets))
    order = np.lexsort((second, first))
    order = order[first[order] < second[order]]
    assert len(order) > 1000
    assert_same(index.pairs_within(threshold), (first[order], second[order], scores[order]))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_an_index_of_fewer_items_than_k(count):
    index = alsh.Index.build(np.ones((count, 4)), metric="l2")
    scores, ids = index.neighbors(5)
    assert ids.shape == (count, 5) and (ids[:, 2:] == -1).all() and np.isinf(scores[:, 2:]).all()
    first, second, scores = index.pairs_within(np.inf)
    assert (first.tolist(), second.tolist()) == (([0, 0, 1], [1, 2, 2]) if count == 3 else ([], []))
    assert scores.dtype == np.float32 and not np.signbit(scores).any()


def test_too_many_pairs_are_refused_before_they_are_held(monkeypatch):
    index = shared("l2")
    monkeypatch.setattr(pairs, "max_range_results", lambda: 100_000)
    monkeypatch.setattr(pairs, "_COUNTED", 256)
    index.pairs_within(0.0, recall=1.0)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="threshold inf admits more than 100,000 pairs"):
            index.pairs_within(np.inf)
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()
    with pytest.raises(ValueError, match="admits more than 100,000 pairs"):  # only just too many
        linked().pairs_within(1e-3)


def test_an_index_without_vectors_cannot_join():
    for join in (shared(store=None).neighbors, shared(store=None).pairs_within):
        with pytest.raises(ValueError, match="needs the vectors"):
            join(1)
