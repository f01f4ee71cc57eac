import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.common.scoring import COSINE, LARGEST_VALUE, prepare_query, score_four
from tests.kernels.naive import alone, as_items, metrics, naive_scores, seeds, spare


def scored(items, query, rows=range(4)):
    prepared, scores = spare(query) + 1, np.empty(4, np.float32)
    assert alone(prepare_query)(items.metric, len(query), query, prepared)
    alone(score_four)(items, np.array(rows, np.int32), prepared, scores)
    return scores


@given(metrics, st.integers(1, 70), st.sampled_from(["float32", "float16", "int8"]), seeds)
def test_a_pair_has_one_score_in_any_of_the_four_places(metric, dimensions, store, seed):
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((4, dimensions), np.float32) * np.float32(
        [[1], [0], [1e-5], [99]]
    )
    vectors[2, 0] = 1e-3  # the rest are subnormal as float16
    items, vectors = as_items(metric, vectors, np.arange(4), store)
    query = rng.standard_normal(dimensions, np.float32)
    scores, expected = scored(items, query), naive_scores(metric, query[None], vectors)[0]
    sizes = np.abs(vectors) @ np.abs(query) if metric == 0 else 1
    assert (np.abs(scores - expected) <= 1e-6 * (sizes + np.abs(expected))).all()
    assert (scored(items, query, [1, 2, 3, 0]) == np.roll(scores, -1)).all()


@given(st.sampled_from([3, 100, 3072]), st.sampled_from([1.0, 1e-25]), seeds)
def test_a_cosine_reaches_one_with_itself_and_never_exceeds_it(dimensions, scale, seed):
    rng = np.random.default_rng(seed)
    vector = rng.standard_normal(dimensions, np.float32)
    vectors = np.float32([1, 3.3, -1, 1])[:, None] * vector
    vectors[3] += 1e-4 * rng.standard_normal(dimensions, np.float32)
    scores = scored(as_items(COSINE, vectors * scale, np.arange(4))[0], vector)
    assert scores[:3].tolist() == [1, 1, -1] and 0.9999 < scores[3] <= 1


@pytest.mark.parametrize("value", [0, -LARGEST_VALUE, 1.01 * LARGEST_VALUE, np.nan, -np.inf])
def test_a_query_out_of_range_is_noticed_in_its_own_coordinates_alone(value):
    for place in range(40):
        vector = np.ones(40, np.float32)
        vector[place] = value
        within = alone(prepare_query)(0, 37, vector, spare(vector))
        assert within == (abs(value) <= LARGEST_VALUE or place >= 37)
