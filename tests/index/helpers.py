"""What the tests of `Index` share: data, a brute-force reference, and ways to reach the scan."""

import copy
from contextlib import contextmanager
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import pytest

import alsh
from alsh.index.search import costs, searcher
from alsh.index.train import autotune_cells, build
from alsh.index.write import changes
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
def counting_scans():
    """Yields a list that grows with each search of the codes. Every search takes its usual path."""
    scans, plans = [], WeakKeyDictionary()

    class CountedScan(searcher.Scan):
        def run(self, queries, *arguments):
            scans.append(len(np.atleast_2d(queries)))
            return super().run(queries, *arguments)

    def apart(name):
        """Plans that are made meanwhile are kept apart from the others."""
        return property(
            lambda self: plans.setdefault(self, {}).setdefault(name, {}),
            lambda self, none: vars(self).update({name: none}),
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(searcher, "Scan", CountedScan)
        for name in "_plans", "_calls":
            patch.setattr(searcher.Searcher, name, apart(name), raising=False)
        yield scans


@contextmanager
def scanning(fewest=None):
    """`counting_scans`, with exact search as dear as it is among many more items.

    `fewest` lowers the size at which codes are fitted.
    """
    with counting_scans() as scans, pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "exact", lambda *_: np.inf)
        if fewest:
            patch.setattr(build, "MIN_TO_SCAN", fewest)
            patch.setattr(changes, "MIN_TO_SCAN", fewest)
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


def topic(seed, count, dimensions=96, rank=10):
    """Clusters in a subspace of the seed's own, with a little noise in every direction."""
    rng = np.random.default_rng(seed)
    basis, centres = rng.standard_normal((rank, dimensions)), rng.standard_normal((12, rank))
    points = rng.choice(centres, count) + rng.standard_normal((count, rank))
    noise = 0.05 * rng.standard_normal((count, dimensions))
    return (points @ basis / np.sqrt(rank) + noise).astype(np.float32)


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
