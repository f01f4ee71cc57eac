"""Offering items back to those that they found, beside a twin in plain Python."""

import numpy as np
import pytest

from alsh.index.data.store import STORES
from alsh.index.search.exact import search_exactly
from alsh.kernels.common.scoring import COSINE, INNER_PRODUCT, L2
from alsh.kernels.search.joins import offer_back

COUNT = 40


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("name", ["float32", "float16", "int8"])
@pytest.mark.parametrize("metric", [INNER_PRODUCT, COSINE, L2])
def test_each_ranking_is_the_best_of_what_either_end_found(metric, name, k):
    rng = np.random.default_rng(k)
    vectors = rng.standard_normal((COUNT, 21), np.float32)
    vectors[:8] = vectors[0]  # whose ties go by id
    store, labels = STORES[name].incoming(metric, vectors, ""), 7 * rng.permutation(COUNT)
    items, places = store.items(labels), rng.permutation(COUNT)
    all_scores, all_ids = search_exactly(store, items, store.read(slice(None)), COUNT, 1)
    all_rows = np.argsort(labels)[all_ids // 7]

    def rankings(known):
        """The best k of the rows that each knows, with their scores and ids."""
        found = (
            np.full((COUNT, k), -1, np.int32),
            np.full((COUNT, k), np.inf if metric == L2 else -np.inf, np.float32),
            np.full((COUNT, k), -1),
        )
        for row in range(COUNT):
            best = [at for at, other in enumerate(all_rows[row]) if other in known[row]][:k]
            for array, source in zip(found, (all_rows, all_scores, all_ids), strict=True):
                array[row, : len(best)] = source[row, best]
        return found

    known = [set(rng.choice(COUNT, rng.integers(k + 1), False)) - {row} for row in range(COUNT)]
    others, given, given_ids = rankings(known)
    scores, ids = given[np.argsort(places)], given_ids[np.argsort(places)]
    for start, stop in (0, 15), (15, COUNT):
        offer_back(items, start, stop, k, others, given, places, scores, ids)
    mutual = [known[row] | set(np.nonzero(others == row)[0]) for row in range(COUNT)]
    _, expected_scores, expected_ids = rankings(mutual)
    assert (expected_ids != given_ids).any()
    np.testing.assert_array_equal(ids[places], expected_ids)
    np.testing.assert_array_equal(scores[places], expected_scores)
