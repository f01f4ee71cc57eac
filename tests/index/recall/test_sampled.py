"""The recall with a sample, at a size where the index itself prefers its codes to exact search."""

from functools import cache

import numpy as np
import pytest

import alsh
from alsh.support.checks import METRICS
from alsh.synthetic import synthetic_workload
from tests.index.helpers import assert_same, counting_scans, goodness, recall_of, scanned

LARGE = synthetic_workload(60_000, 32, queries=500, sample=2000)
MANY = synthetic_workload(1, 32, queries=5000, sample=0).queries


@cache
def large(metric):
    index = alsh.Index.build(LARGE.items, queries=LARGE.sample, metric=metric)
    return index, goodness(LARGE.items, LARGE.queries, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_the_scan_is_chosen_and_delivers(metric):
    index, good = large(metric)
    for k, recall in (1, 0.9), (10, 0.8), (10, 0.95), (100, 0.9):
        found = recall_of(index.search(LARGE.queries, k, recall=recall)[1], good)
        assert recall - 0.015 <= found < 1, (k, recall)
        assert index.expected_recall(k, recall=recall) == pytest.approx(found, abs=0.03)


@pytest.mark.parametrize("metric", METRICS)
def test_a_filter_delivers_alike_through_allow_and_exclude(metric):
    index, good = large(metric)
    allowed, others = np.split(np.argsort(np.linalg.norm(LARGE.items, axis=1)), 2)
    found = index.search(LARGE.queries, recall=0.8, allow=allowed)
    assert_same(index.search(LARGE.queries, recall=0.8, exclude=others), found)
    good = good.copy()
    good[:, others] = -np.inf
    assert recall_of(found[1], good) >= 0.8 - 0.015, recall_of(found[1], good)


def test_exact_search_is_chosen_for_a_few_allowed_items():
    index, _ = large("ip")
    options = {"queries": LARGE.queries, "allow": range(300)}
    assert_same(index.search(**options, recall=0.1), index.search(**options, recall=1.0))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("share", [0.99, 0.5, 0.12])
def test_a_random_filter_gets_its_recall(metric, share):
    index, rng = large(metric)[0], np.random.default_rng(0)
    allowed = index.filter(np.flatnonzero(rng.random(len(index)) < share))
    for k, recall in (1, 0.9), (10, 0.8), (10, 0.95):
        queries = MANY[: 5000 // k]  # so that chance errs by about 0.005
        with counting_scans() as scans:
            assert index.measure_recall(queries, k, recall=recall, allow=allowed) >= recall - 0.015
        assert scans or share < 0.5


@pytest.mark.parametrize("depth", [1, 3, 8, 30])
@pytest.mark.parametrize("share", [1, 0.5])
def test_the_recall_holds_when_a_few_of_the_best_are_barred_as_well(depth, share):
    index, good = large("ip")
    best, barred = np.argpartition(-good, depth)[:, :depth], np.arange(len(index)) % 2 > share
    good = np.where(barred, -np.inf, good)
    np.put_along_axis(good, best, -np.inf, axis=1)
    found = index.search(LARGE.queries, recall=0.9, allow=np.flatnonzero(~barred), exclude=best)[1]
    assert recall_of(found, good) >= 0.9 - 0.015


def test_the_recall_holds_at_every_stage_of_a_drift_from_the_sample():
    rng, scales = np.random.default_rng(1), np.geomspace(0.1, 3, 24)
    items, sample = rng.standard_normal((30_000, 24)), scales * rng.standard_normal((2000, 24))
    index = alsh.Index.build(items, queries=sample)
    for power in 1, 0.8, 0.6, 0.4, 0.2, 0:
        queries = scales**power * rng.standard_normal((1000, 24))
        assert 0.9 - 0.015 <= index.measure_recall(queries, recall=0.9) < 1, power


def test_a_best_answer_that_is_harder_than_the_rest_gets_its_recall():
    """Each query has a twin that shares its own small part but lies in another cluster."""
    rng = np.random.default_rng(0)
    centres, own = rng.standard_normal((60, 48)), rng.standard_normal((15_000, 48))
    first, second = (rng.choice(centres, len(own)) + 1.3 * own for _ in range(2))
    items, queries = np.vstack([first, second[1000:]]), second[:1000]
    index = alsh.Index.build(items, metric="cosine")
    good = goodness(items, queries, "cosine")
    for recall in 0.8, 0.9:
        found = recall_of(scanned(index.search, queries, 1, recall=recall)[1], good)
        assert found >= recall - 0.015
