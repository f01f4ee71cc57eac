"""Recall, exactness and reproducibility of `Index.search`, on ordinary and on degenerate data."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest

import alsh
from alsh.support.checks import METRICS
from alsh.synthetic import synthetic_workload
from tests.index.helpers import (
    DIMENSIONS,
    ITEMS,
    QUERIES,
    SAMPLE,
    assert_same,
    gaussian,
    goodness,
    recall_of,
    scanned,
    scanning,
    shared,
)

ALIKE = synthetic_workload(9000, DIMENSIONS).items


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("sampled", [True, False])
def test_the_recall_that_is_asked_for_is_delivered(metric, sampled):
    """Without a sample, the promise is for queries that resemble the items."""
    items, queries = (ITEMS, QUERIES) if sampled else np.split(ALIKE, [5000])
    index = shared(metric) if sampled else alsh.Index.build(items, metric=metric)
    good = goodness(items, queries, metric)
    for k, recall in [(1, 0.9), (3, 0.9), (10, 0.8), (10, 0.95), (40, 0.99), (500, 0.95)]:
        scores, ids = scanned(index.search, queries, k, recall=recall)
        assert recall_of(ids, good) >= recall, (k, recall)
        signed = -scores if metric == "l2" else scores
        np.testing.assert_allclose(signed, np.take_along_axis(good, ids, 1), rtol=1e-5, atol=1e-5)
        assert (np.diff(signed) <= 0).all()
    with scanning():
        assert 0.9 <= index.expected_recall(recall=0.9) < 1 == index.expected_recall(recall=1.0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("count", [3, 60])
def test_a_recall_of_one_is_exact(metric, count):
    with scanning() as scans:
        _, ids = shared(metric).search(QUERIES[:count], 50, recall=1.0)
    assert recall_of(ids, goodness(ITEMS, QUERIES[:count], metric)) == 1 and len(scans) == 0


@pytest.mark.parametrize("metric", METRICS)
def test_exact_search_settles_ties_and_near_ties_alike_in_any_batch(metric):
    items = 1000 + np.random.default_rng(0).integers(3, size=(3000, 5))
    ids = np.random.default_rng(1).permutation(3000)
    index = alsh.Index.build(items, ids=ids, metric=metric)
    scores, found = index.search(items[:30], 40)
    for number, query in enumerate(items[:30]):
        every_score, every_id = index.search(query, 3000)
        order = np.lexsort((every_id, every_score if metric == "l2" else -every_score))[:40]
        assert_same([scores[number], found[number]], [every_score[order], every_id[order]])


def test_float16_scores_are_those_of_the_stored_vectors():
    index, stored = shared("l2", "float16"), ITEMS.astype(np.float16)
    np.testing.assert_array_equal(index.get(range(len(ITEMS))), stored)
    good = goodness(stored, QUERIES, "l2")
    scores, ids = scanned(index.search, QUERIES)
    np.testing.assert_allclose(-scores, np.take_along_axis(good, ids, 1), rtol=1e-5)
    assert recall_of(ids, good) >= 0.95
    assert recall_of(index.search(QUERIES, recall=1.0)[1], good) == 1
    assert 2 * index.memory()["vectors"] == shared().memory()["vectors"]


def test_without_vectors_the_index_says_what_it_cannot_do():
    index = shared(store=None)
    with pytest.warns(UserWarning, match="out of reach with store=None") as caught:
        _, ids = index.search(QUERIES, recall=0.999)
    assert caught[0].filename == __file__
    expected = index.expected_recall(recall=0.999)
    assert 0.5 < expected == pytest.approx(recall_of(ids, goodness(ITEMS, QUERIES)), abs=0.03)
    assert index.memory()["vectors"] == 0
    for call in (
        lambda: index.search(QUERIES, recall=1.0),
        lambda: index.get([0]),
        lambda: index.tune(SAMPLE),
        lambda: alsh.Index.build(ITEMS[:0], store=None),
    ):
        with pytest.raises(ValueError, match="store=None"):
            call()


@pytest.mark.filterwarnings("ignore:recall")
@pytest.mark.parametrize("metric", METRICS)
def test_one_item_without_vectors(metric):
    index = alsh.Index.build(ITEMS[:1], ids=[7], metric=metric, store=None)
    scores, ids = index.search(QUERIES[:20], 2)
    assert (ids == [7, -1]).all()
    true = goodness(ITEMS[:1], QUERIES[:20], metric)
    np.testing.assert_allclose(scores[:, :1], -true if metric == "l2" else true, atol=1e-3)


def test_a_seed_gives_one_index_whatever_the_threads():
    build = partial(alsh.Index.build, ITEMS, queries=SAMPLE)
    first = pickle.dumps(build(threads=1))
    assert pickle.dumps(build(threads=3)) == first == pickle.dumps(shared())
    assert build(seed=1).search(QUERIES)[1].tolist() != shared().search(QUERIES)[1].tolist()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("recall", [0.6, 1.0])
def test_results_depend_on_neither_batch_nor_threads(metric, recall):
    search = partial(shared(metric).search, recall=recall)
    excluded = search(QUERIES, 5)[1]
    with scanning():
        whole = search(QUERIES, exclude=excluded, threads=1)
        assert_same(search(QUERIES, exclude=excluded, threads=3), whole)
        for rows in slice(0, 1), slice(5, 8), slice(7, 40), slice(None, None, -1):
            assert_same(search(QUERIES[rows], exclude=excluded[rows]), [x[rows] for x in whole])
        assert_same(search(QUERIES[9], exclude=excluded[9]), [x[9] for x in whole])


X, Q = gaussian(1500, 6), gaussian(500, 6, seed=1)
SCALES = np.logspace(-12, 12, 6)
DEGENERATE = {
    "equal items": ("cosine", np.ones_like(X), Q, {}),
    "zero items": ("ip", 0 * X, Q, {}),
    "zero items and queries": ("l2", 0 * X, 0 * Q, {}),
    "zero queries": ("cosine", X, 0 * Q, {}),
    "duplicates": ("l2", np.tile(X[:10], (150, 1)), Q, {}),
    "one dimension": ("ip", X[:, :1], Q[:, :1], {}),
    "one dimension, l2": ("l2", X[:, :1], Q[:, :1], {}),
    "tiny": ("l2", 1e-12 * X, 1e-12 * Q, {}),
    "huge": ("ip", 1e12 * X, 1e12 * Q, {}),
    "tiny items, huge queries": ("cosine", 1e-12 * X, 1e12 * Q, {}),
    "columns of every scale": ("ip", X * SCALES, Q / SCALES, {}),
    "rows of every scale": ("ip", X * np.logspace(-12, 12, len(X))[:, None], Q, {}),
    "far from the origin": ("l2", X + 1e4, Q + 1e4, {}),
    "far from the origin, ip": ("ip", X + 1e3, Q, {}),
    "1 bit": ("ip", X, Q, {"bits": 1}),
    "10 bits": ("cosine", X, Q, {"bits": 10}),
    "65 bits": ("l2", X, Q, {"bits": 65}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_data_keeps_its_recall(case):
    metric, items, queries, options = DEGENERATE[case]
    items, queries = items.astype(np.float32), queries.astype(np.float32)
    with scanning(fewest=64):
        index = alsh.Index.build(items, queries=queries[:300], metric=metric, **options)
    index = pickle.loads(pickle.dumps(index))
    assert index.bits == options.get("bits", index.bits)
    _, ids = scanned(index.search, queries[300:], recall=0.9)
    assert recall_of(ids, goodness(items, queries[300:], metric)) >= 0.9


def test_a_sample_of_one_query_promises_no_more_than_it_shows():
    with scanning(fewest=64):
        index = alsh.Index.build(X, queries=Q[:1])
        assert index.bits
        for recall in 0.5, 0.95:
            assert recall_of(index.search(Q, recall=recall)[1], goodness(X, Q)) >= recall


@pytest.mark.parametrize("k", [1, 10, 200])
def test_a_repeated_search_answers_as_the_first_did(k):
    index = shared()
    for removed in ([], np.unique(index.search(SAMPLE, 1, recall=1.0)[1])):
        index.remove(removed)
        for options in ({}, {"recall": 0.6}, {"recall": 0.6, "allow": range(0, 6000, 2)}):
            first = scanned(copy.copy(index).search, QUERIES, k, **options)
            for _ in range(2):
                assert_same(scanned(index.search, QUERIES, k, **options), first)
        assert index.search(QUERIES[:0], k)[1].shape == (0, k)
