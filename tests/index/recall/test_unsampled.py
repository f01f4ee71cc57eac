"""The recall of searches that no sample showed: other queries, filters and thresholds."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import alsh
from alsh.index import limits
from alsh.index.search import run
from alsh.support.checks import METRICS
from tests.index.helpers import (
    assert_same,
    counting_scans,
    gaussian,
    goodness,
    recall_of,
    scanned,
    scanning,
)

SLACK, COUNT, DIMENSIONS = 0.015, 20_000, 24
few = settings(max_examples=6)
metrics, seeds = st.sampled_from(METRICS), st.integers(0, 2**32)
recalls = st.sampled_from([0.8, 0.9, 0.95, 0.99])


@cache
def built(metric):
    """Items of heavy-tailed lengths, which vary far more in some directions. There is no sample."""
    lengths = np.random.default_rng(0).lognormal(0, 1.5, (COUNT, 1))
    items = (gaussian(COUNT, DIMENSIONS) * np.geomspace(0.1, 3, DIMENSIONS) * lengths).astype("f4")
    return alsh.Index.build(items, metric=metric), items


def strangers(rng, count=300):
    """Queries with a mean and a shape of their own."""
    shape, mean = rng.lognormal(0, 1, DIMENSIONS), rng.standard_normal(DIMENSIONS)
    return (rng.standard_normal((count, DIMENSIONS)) * shape + mean).astype(np.float32)


@few
@given(metrics, st.sampled_from([1, 10, 150]), recalls, seeds)
def test_queries_unlike_the_items_get_their_recall(metric, k, recall, seed):
    (index, items), queries = built(metric), strangers(np.random.default_rng(seed))
    found = scanned(index.search, queries, k, recall=recall)[1]
    assert recall_of(found, goodness(items, queries, metric)) >= recall - SLACK


@settings(max_examples=12)
@given(metrics, st.integers(0, 3), st.sampled_from([0.5, 0.1, 0.01]), recalls, seeds)
@example("l2", 0, 0.1, 0.8, 47)  # the first blocks take all of the router's odds
@example("ip", 1, 0.5, 0.8, 48)  # the best blocks keep only their worst items
@example("ip", 1, 0.01, 0.95, 51)  # the allowed items tie, as far as their codes can tell
def test_any_filter_gets_its_recall(metric, kind, share, recall, seed):
    (index, items), rng = built(metric), np.random.default_rng(seed)
    queries = strangers(rng)
    keys = rng.random(COUNT), np.linalg.norm(items, axis=1), items[:, -1], items @ queries.mean(0)
    allowed, others = np.split(np.argsort(keys[kind]), [int(share * COUNT)])
    found, good = (
        scanned(index.search, queries, recall=recall, allow=allowed),
        goodness(items, queries, metric),
    )
    assert_same(scanned(index.search, queries, recall=recall, exclude=others), found)
    good[:, others] = -np.inf
    assert recall_of(found[1], good) >= recall - SLACK


@few
@given(st.sampled_from([8, 12, 16]), recalls, st.integers(0, 1))
def test_a_threshold_that_items_lie_on_gets_its_recall(radius, recall, seed):
    index, items, queries = counts(seed)
    true = np.sum(-goodness(items, queries, "l2") <= radius, axis=1)
    found = np.diff(scanned(index.search_within, queries, radius, recall=recall)[0])
    assert np.mean(found[true > 0] / true[true > 0]) >= recall - SLACK
    assert found.sum() / true.sum() >= recall - SLACK


@cache
def counts(seed):
    items, queries = np.split(np.random.default_rng(seed).poisson(0.5, (8300, 24)), [8000])
    return alsh.Index.build(items, metric="l2"), items, queries


def test_each_query_is_judged_by_itself():
    index, items = built("ip")
    queries = np.vstack([strangers(np.random.default_rng(0), 20), items[:20]])
    whole = index.search(queries, recall=0.8, threads=2)
    for number, query in enumerate(queries):
        assert_same(index.search(query, recall=0.8), [part[number] for part in whole])


def test_a_clump_of_near_copies_keeps_the_recall():
    rows = gaussian(33_000, 32) + 1
    rows[::25] = -1 + 0.02 * gaussian(len(rows[::25]), 32, seed=1)
    items, sample, queries = np.split(rows, [30_000, 32_000])
    index = alsh.Index.build(items, queries=sample, metric="cosine")
    found = scanned(index.search, queries, recall=0.9)[1]
    assert recall_of(found, goodness(items, queries, "cosine")) >= 0.9 - SLACK


def test_a_small_sample_is_no_reason_to_search_exactly():
    index = alsh.Index.build(gaussian(60_000, 16), queries=gaussian(200, 16, seed=1))
    with counting_scans() as scans:
        assert index.measure_recall(gaussian(500, 16, seed=2), recall=0.99) >= 0.99 - SLACK
    assert scans


@pytest.mark.parametrize("store", ["float32", "float16"])
@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_a_query_finds_the_item_that_it_equals(metric, store, tmp_path):
    items = gaussian(6500, 40)
    index = alsh.Index.build(items[:6000], metric=metric, store=store, bits=8)
    index.add(items[6000:])
    index.remove([3])
    index.save(tmp_path / "index")
    with scanning() as scans:
        for one in index, alsh.Index.load(tmp_path / "index", mmap=True):
            found = one.search(items, 1, recall=0.01)[1].ravel()
            assert np.flatnonzero(found != np.arange(6500)).tolist() == [3]
        assert 5 not in index.search(items[5], recall=0.01, exclude=[5])[1]
        assert 5 not in index.search(items[5:7], recall=0.01, exclude=[[5], []])[1]
        assert index.search_within(index.get(5), int(metric == "cosine"), recall=0.01)[2] == [5]
        for id in 5, 6400:
            assert index.search(items[id], 1, recall=0.01)[1] == id
    assert len(scans) >= 7


def test_measure_recall_is_that_against_brute_force():
    (index, items), queries = built("l2"), strangers(np.random.default_rng(1))
    good = goodness(items, queries, "l2")
    with scanning():
        found = recall_of(index.search(queries, 20, recall=0.3)[1], good)
        assert index.measure_recall(queries, 20, recall=0.3) == pytest.approx(found) and found < 1
    assert (
        index.measure_recall(queries[0], allow=[1, 2])
        == 1
        == index.measure_recall(queries, allow=[])
    )
    with pytest.raises(ValueError, match="queries has no rows"):
        index.measure_recall(queries[:0])


def test_expected_recall_says_when_it_was_not_measured_on_a_sample():
    with scanning(), pytest.warns(UserWarning, match="no sample.*measure_recall") as caught:
        built("ip")[0].expected_recall(recall=0.9)
    assert caught[0].filename == __file__


def test_a_file_of_version_1_keeps_the_promise_on_loading():
    from tests.releases.record import IDS, ITEMS, QUERIES

    index = alsh.Index.load(Path(__file__).parents[2] / "releases/863ecdc/index-float16.alsh")
    queries = QUERIES * [0.1, 5, 0.1, 0.1] + 200
    found = scanned(index.search, queries)[1] - IDS[20]
    assert recall_of(found, goodness(ITEMS[20:], queries, "l2")) >= 0.95 - SLACK
    assert not scanned(index.search, ITEMS[20:], 1, recall=0.01)[0].any()


def test_a_large_answer_is_counted_before_it_is_kept(monkeypatch):
    index, queries = alsh.Index.build(gaussian(500)), gaussian(40, seed=1)
    expected = index.search_within(queries, 2.0)
    monkeypatch.setattr(run, "_MAX_UNCOUNTED", 100)
    monkeypatch.setattr(limits, "MAX_RESULTS", len(expected[1]))
    assert_same(index.search_within(queries, 2.0), expected)
    with pytest.raises(ValueError, match="admits more than"):
        index.search_within(queries, 1.9)


def test_the_one_best_under_a_filter_gets_its_recall():
    items, queries = np.split(gaussian(41_500, 32, seed=3), [40_000])
    index = alsh.Index.build(items, metric="cosine")
    found = scanned(index.search, queries, 1, recall=0.8, allow=np.arange(4000))[1]
    assert recall_of(found, goodness(items[:4000], queries, "cosine")) >= 0.8
