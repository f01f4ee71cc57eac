"""What the tests of `Index` share: data, a brute-force reference, and ways to reach the scan."""

import copy
from collections import defaultdict
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import alsh
from alsh.index.recall.policy import RecallPolicy
from alsh.index.search import costs
from alsh.index.search.scan import Scanner
from alsh.index.state import State
from alsh.index.train import autotune_cells, build
from alsh.index.write import changes as updates
from alsh.synthetic import synthetic_workload

DIMENSIONS = 12
WORKLOAD = synthetic_workload(6000, DIMENSIONS, queries=400, sample=600)
ITEMS, QUERIES, SAMPLE = WORKLOAD.items, WORKLOAD.queries, WORKLOAD.sample


def gaussian(count, dimensions=DIMENSIONS, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)


@cache
def _built(metric, store, sampled):
    return alsh.Index.build(ITEMS, queries=SAMPLE if sampled else None, metric=metric, store=store)


def shared(metric="ip", store="float32", sampled=True):
    """A copy of an index of `ITEMS` that is built only once."""
    return copy.copy(_built(metric, store, sampled))


@contextmanager
def scanning(fewest=None):
    """Scan wherever the recall allows it, though exact search would be as fast at these sizes.

    Yields a list that grows with each scan. `fewest` lowers the size at which codes are fitted.
    """
    scans, search = [], Scanner.search

    def counted(self, request, *arguments, **options):
        scans.append(len(request.queries))
        return search(self, request, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "exact", lambda *_: np.inf)
        plans = defaultdict(dict)  # apart from those chosen at the true costs
        patch.setattr(RecallPolicy, "_plans", property(plans.__getitem__))
        patch.setattr(State, "lone_searches", property(lambda _: {}))
        patch.setattr(Scanner, "search", counted)
        if fewest:
            patch.setattr(build, "MIN_TO_SCAN", fewest)
            patch.setattr(updates, "MIN_TO_SCAN", fewest)
        yield scans


@contextmanager
def walking():
    """Give even a small index the groups, sketches and neighbour lists of a large one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MIN_TO_WALK", 0)
        patch.setattr(build, "_MIN_VISITS_TO_WALK", 0)
        patch.setattr(build, "answers_are_linked", lambda *_: True)
        patch.setattr(autotune_cells, "_are_grouped", lambda *_: True)
        yield


def scanned(method, *arguments, **options):
    """The result of a search that must have gone through the scan."""
    with scanning() as scans:
        result = method(*arguments, **options)
    assert scans, "the search was exact"
    return result


def goodness(items, queries, metric="ip"):
    """Every query's float64 score for every item. Distances are negated, so higher is better."""
    items, queries = np.asarray(items, np.float64), np.asarray(queries, np.float64)
    if metric == "l2":
        return -np.array([np.sum((items - query) ** 2, axis=1) for query in queries])
    if metric == "cosine":
        items, queries = (
            rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
            for rows in (items, queries)
        )
    return queries @ items.T


def recall_of(ids, good):
    """The share of each row's best `good` that is among its `ids`, allowing for ties."""
    assert (ids >= 0).all() and (np.diff(np.sort(ids)) > 0).all()
    last = -np.partition(-good, ids.shape[1] - 1)[:, ids.shape[1] - 1, None]
    found = np.take_along_axis(good, ids, axis=1)
    assert np.isfinite(found).all(), "a barred item was returned"
    return np.mean(found >= last - 1e-6 * np.abs(last))


def assert_same(results, expected):
    for array, other in zip(results, expected, strict=True):
        np.testing.assert_array_equal(array, other, strict=True)
