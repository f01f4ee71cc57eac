"""Oversized calls are refused early, and calls within the limits never."""

import numpy as np
import pytest

import alsh
from alsh.index import limits
from tests.index.helpers import assert_same, gaussian

QUERIES, LIMIT = 10_000, 10**6
SHAPES = {
    "even": np.ones(QUERIES),
    "half": 2.0 * (np.arange(QUERIES) % 2),
    "a tenth, at the end": 10.0 * (np.arange(QUERIES) >= 0.9 * QUERIES),
}


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESULTS", LIMIT)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_trial_passes_a_call_at_the_limit_and_refuses_one_far_beyond(shape):
    counts, rng = shape * LIMIT / QUERIES, np.random.default_rng(0)
    for _ in range(100):
        limits.foresee_range(rng.permutation(counts).take, QUERIES, 10**6, "radius 3")
    with pytest.raises(ValueError, match="radius 3 admits more than 1,000,000"):
        limits.foresee_range((20 * counts).take, QUERIES, 10**6, "radius 3")


def test_a_range_search_is_refused_after_a_few_of_its_queries():
    index, queries = alsh.Index.build(gaussian(3000)), gaussian(QUERIES, seed=1)
    with pytest.raises(ValueError, match="threshold 0.0 admits more than") as caught:
        index.search_within(queries, 0.0)
    assert "foresee_range" in [entry.name for entry in caught.traceback]


def test_a_trial_obeys_each_querys_filters():
    index, queries = alsh.Index.build(gaussian(3000)), gaussian(2000, seed=1)
    allow = [index.filter(range(10)), index.filter(range(5, 25))] * 1000
    exclude = np.arange(2000)[:, None] % 25
    _, _, ids = index.search_within(queries, -np.inf, allow=allow, exclude=exclude)
    _, best = index.search(queries, 20, allow=allow, exclude=exclude)
    assert_same([ids], [best[best >= 0]])


def test_results_must_fit_in_memory(monkeypatch):
    monkeypatch.setattr(limits, "usable_memory", lambda: 10**6)
    index, queries = alsh.Index.build(gaussian(1000)), gaussian(100, seed=1)
    with pytest.raises(ValueError, match="at most 83,333 results"):
        index.search(queries, 1000)
    with pytest.raises(ValueError, match="more than 15,625 results"):
        index.search_within(queries, 0.0)


def test_a_k_somewhat_above_the_items_is_padded():
    _, ids = alsh.Index.build(gaussian(3)).search(gaussian(5, seed=1), 1000)
    assert (np.sort(ids[:, :3]) == [0, 1, 2]).all() and (ids[:, 3:] == -1).all()
