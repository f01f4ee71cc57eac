"""The recall at a size where the policy itself prefers the scan, with nothing patched out."""

from functools import cache

import numpy as np
import pytest

import alsh
from alsh.support.checks import METRICS
from alsh.synthetic import synthetic_workload
from tests.index.helpers import assert_same, goodness, recall_of

LARGE = synthetic_workload(60_000, 32, queries=500, sample=2000)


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
