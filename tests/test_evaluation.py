import numpy as np
import pytest

from alsh.evaluation import (
    ExactSearch,
    Truth,
    Workload,
    best_time,
    latencies,
    true_scores,
)
from alsh.support.checks import METRICS
from alsh.synthetic import synthetic_workload


def plain_scores(items, queries, metric):
    items, queries = items.astype(np.float64), queries.astype(np.float64)
    if metric == "l2":
        return -((queries[:, None] - items) ** 2).sum(axis=2)
    scores = queries @ items.T
    if metric == "cosine":
        scores /= np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(items, axis=1))
    return scores


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("count", "k"), [(1, 3), (31, 40), (33, 5), (2000, 1), (17_001, 10), (9000, 70)]
)
def test_exact_search_and_truth_agree_with_a_full_sort(metric, count, k):
    rng = np.random.default_rng(count)
    items, queries = (rng.standard_normal((n, 6), dtype=np.float32) for n in (count, 9))
    scores = plain_scores(items, queries, metric)
    best = np.argsort(-scores, axis=1)[:, :k]
    np.testing.assert_array_equal(ExactSearch(items, metric).search(queries, k, threads=2), best)
    truth = Truth(Workload("", items, queries, metric=metric), k)
    np.testing.assert_array_equal(truth.neighbors, best)
    np.testing.assert_allclose(truth.scores, np.take_along_axis(scores, best, axis=1))


def test_exact_search_when_each_tile_beats_the_last_or_k_exceeds_a_tile():
    items = np.arange(7000, dtype=np.float32)[:, None]
    for k in (3, 2500):
        found = ExactSearch(items).search([[1], [-1]], k)
        np.testing.assert_array_equal(found, [6999 - np.arange(k), np.arange(k)])


def test_l2_is_right_far_from_the_origin():
    rng = np.random.default_rng(0)
    items, queries = (rng.standard_normal((n, 8), dtype=np.float32) + 1e4 for n in (500, 20))
    nearest = plain_scores(items, queries, "l2").argmax(axis=1)
    np.testing.assert_array_equal(ExactSearch(items, "l2").search(queries, 1)[:, 0], nearest)


@pytest.mark.parametrize(
    ("found", "recall"),
    [
        ([0, 1], 1.0),
        ([3, 0], 1.0),  # 3 ties the second best
        ([0, 4], 0.5),  # 4 only comes close
        ([0, 0], 0.5),
        ([2, 2], 0.5),
        ([-1, 0], 0.5),
        ([-1, 99], 0.0),
    ],
)
def test_recall_counts_ties_but_not_repeats_or_gaps(found, recall):
    items = np.float32([[3], [2], [2], [2], [1.9999], [0]])
    assert Truth(Workload("", items, np.float32([[1]])), 2).recall([found]) == recall


def test_recall_of_more_places_than_items():
    truth = Truth(Workload("", np.float32([[1], [2]]), np.float32([[1]])), 4)
    assert truth.recall([[1, 0, -1, -1]]) == 1.0


def test_recall_refuses_results_deeper_than_the_truth():
    truth = Truth(Workload("", np.eye(5, dtype=np.float32), np.ones((1, 5), np.float32)), 2)
    with pytest.raises(ValueError, match=r"found has shape \(1, 3\)"):
        truth.recall([[0, 1, 2]])


def test_stored_neighbours_that_are_too_few_are_recomputed():
    items = np.float32([[1], [2], [3]])
    workload = Workload("", items, np.float32([[1]]), neighbors=np.array([[2]]))
    assert Truth(workload, 3).neighbors.tolist() == [[2, 1, 0]]


def test_a_zero_vector_has_cosine_zero():
    scores = true_scores(np.float32([[0, 0]]), np.float32([[1, 0]]), np.array([[0]]), "cosine")
    assert scores.tolist() == [[0]]


def test_timers():
    ticks = iter([0, 5, 10, 12, 20, 29])
    assert best_time(lambda: None, clock=lambda: next(ticks)) == 2
    seen = []
    assert latencies(seen.append, np.eye(3)).shape == (3,)
    np.testing.assert_array_equal(seen, np.eye(3))


def test_synthetic_queries_depend_on_the_seed_and_not_on_the_items():
    small, large = (synthetic_workload(n, 8, queries=5, sample=7) for n in (10, 40_000))
    assert (large.items.shape, large.sample.shape) == ((40_000, 8), (7, 8))
    np.testing.assert_array_equal(small.queries, large.queries)
    other = synthetic_workload(10, 8, queries=5, sample=7, seed=1)
    assert not np.array_equal(small.queries, other.queries)
