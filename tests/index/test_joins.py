"""Every item's neighbours, and all pairs within a threshold."""

import copy
import tracemalloc
from functools import cache

import numpy as np
import pytest

import alsh
from alsh.index.joins import efforts, pairs, sample
from alsh.index.search import costs
from tests.index.helpers import (
    ITEMS,
    assert_same,
    gaussian,
    goodness,
    recall_of,
    scanned,
    scanning,
    shared,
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


@pytest.fixture
def walks(monkeypatch):
    """The number of items in each walk, where other searches are taken to cost far more."""
    counts, walk = [], efforts.nearest_slots
    monkeypatch.setattr(efforts, "scan_cost", lambda *_: 3e4)
    monkeypatch.setattr(costs, "exact", lambda _, count: 10 * count)
    monkeypatch.setattr(efforts, "nearest_slots", lambda *a: counts.append(len(a[2])) or walk(*a))
    return counts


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


def test_a_walk_gives_the_recall_after_changes_too(walks):
    index = copy.deepcopy(linked())
    index.remove(5 * (5999 - np.arange(1000, 1300)))  # nearer than their sketches can tell
    index.add(gaussian(100, seed=2))
    assert graph_recall(index, *index.neighbors(8, threads=1)) >= 0.95
    assert walks[-1] == len(index)


def test_a_scan_takes_over_where_no_walk_suffices(walks):
    index = linked()
    assert graph_recall(index, *index.neighbors(8, recall=0.97, threads=1)) >= 0.97
    assert 0 < max(walks) < len(index)


def test_rows_follow_the_ids_that_are_asked_for(walks):
    index, rng = linked(), np.random.default_rng(0)
    for count in (0, 40, 4000):
        rows = rng.integers(len(index), size=count)
        scores, ids = index.neighbors(5, ids=index.ids[rows], recall=0.9)
        assert scores.shape == ids.shape == (count, 5)
        assert not count or recall_of(ids[:400] // 5, among_items(index, rows[:400])) >= 0.9
    assert walks


@pytest.mark.parametrize("in_sample", [True, False])
def test_big_groups_and_lone_pairs_are_both_found(in_sample, walks, monkeypatch):
    index, draw = linked(), sample.Sample.draw
    if not in_sample:  # as happens to a group of a thousand among millions
        grouped = index._state.table.find(5 * (5999 - np.arange(600, 1300)))
        blind = lambda state, rows, *rest: draw(state, np.setdiff1d(rows, grouped), *rest)  # noqa: E731
        monkeypatch.setattr(sample.Sample, "draw", blind)
    found, exact = (index.pairs_within(1e-3, recall=recall) for recall in (0.95, 1.0))
    assert len(exact[0]) == 300 + 400 * 399 // 2 + 300 * 299 // 2 and walks
    assert share_of(found, exact) >= 0.95
    assert np.count_nonzero(found[0] >= 5 * 5400) >= 0.95 * 300


def test_crowded_items_that_are_too_many_to_join_exactly_are_scanned():
    index = linked()
    found = scanned(index.pairs_within, 1e-3, recall=0.9)
    assert share_of(found, index.pairs_within(1e-3, recall=1.0)) >= 0.9


def test_threads_change_nothing(walks):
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
    monkeypatch.setattr(pairs, "MAX_RESULTS", 100_000)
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
