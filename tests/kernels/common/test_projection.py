import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.model.projection import pack_projection, projection_columns
from alsh.index.model.space import item_places, make_space
from alsh.kernels.common.projection import (
    COARSE,
    LENGTH,
    NARROW,
    WIDE,
    project,
    project_rows,
    round_query,
)
from tests.kernels.naive import alone, metrics, naive_scores, seeds, spare

sizes = st.integers(1, 70)


def random_space(rng, metric, dimensions):
    size = dimensions + (metric == 2)
    return make_space(metric, rng.standard_normal(size), rng.uniform(0.5, 2, size))


@given(metrics, sizes, seeds)
def test_lift_items(metric, dimensions, seed):
    rng = np.random.default_rng(seed)
    space = random_space(rng, metric, dimensions)
    vectors = rng.standard_normal((9, dimensions), np.float32)
    expected = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) if metric == 1 else 1)
    if metric == 2:
        expected = np.column_stack([vectors, -((vectors - space.origin[:-1]) ** 2).sum(1) / 2])
    expected = (expected - space.origin) * space.gains
    np.testing.assert_allclose(item_places(space, vectors), expected, 1e-5, 1e-5)


@given(metrics, sizes, seeds)
def test_a_rounded_query_gives_scores_to_within_half_a_unit_a_coordinate(metric, dimensions, seed):
    rng = np.random.default_rng(seed)
    space = random_space(rng, metric, dimensions)
    vectors = rng.standard_normal((20, dimensions), np.float32)
    query, rounded = vectors[0] / np.linalg.norm(vectors[0]), np.full(96, 7, np.int16)
    shift, factor = alone(round_query)(space, spare(query), rounded)
    whole, places = rounded[: space.size].astype(float), item_places(space, vectors)
    assert not rounded[space.size : space.size + -space.size % 16].any()
    assert abs(np.linalg.norm(whole) - LENGTH) <= np.sqrt(space.size) / 2
    errors = shift + factor * (places @ whole) - naive_scores(metric, query[None], vectors)[0]
    assert (np.abs(errors) <= 0.51 * factor * np.abs(places).sum(axis=1) + 1e-6).all()


@given(sizes | st.just(3000), sizes, st.sampled_from([NARROW, WIDE]), seeds)
def test_products_are_exact_alone_and_in_fours(dimensions, columns, width, seed):
    rng = np.random.default_rng(seed)
    matrix, queries = (rng.standard_normal((n, dimensions), "f4") for n in (columns, 8))
    queries[0] = matrix[0]  # the largest sum that there can be
    projection = pack_projection(matrix, width)
    kept = projection_columns(projection, np.arange(columns), dimensions)
    steps = projection.steps[:columns]
    assert (np.abs(kept - matrix) <= 0.51 * steps[:, None]).all()
    rounded = np.rint(LENGTH * queries / np.linalg.norm(queries, axis=1, keepdims=True))
    expected = (rounded.astype(float) @ np.rint(kept.T / steps)).astype(np.float32) * steps
    rounded = np.pad(rounded.astype(np.int16), [(0, 0), (0, dimensions % 2)])
    products = np.ones((9, projection.columns), np.float32)
    project_rows(projection, rounded, 2, products)
    alone(project)(projection, rounded[0], 0, projection.columns, products[8])
    assert (products[:8, :columns] == expected).all() and not products[:, columns:].any()
    assert (products[8] == products[0]).all()


@given(sizes | st.just(3000), sizes, seeds)
def test_coarse_products_are_those_of_a_query_in_eight_bits(dimensions, columns, seed):
    rng = np.random.default_rng(seed)
    matrix, queries = (rng.standard_normal((n, dimensions), "f4") for n in (columns, 4))
    projection = pack_projection(matrix, COARSE)
    kept = projection_columns(projection, np.arange(columns), dimensions)
    assert np.linalg.norm(kept - matrix) <= 0.16 * np.linalg.norm(matrix)
    rounded = np.rint(LENGTH * queries / np.linalg.norm(queries, axis=1, keepdims=True))
    units = 2**16 / (127 * 2**16 // np.abs(rounded).max(axis=1, keepdims=True))
    expected = (np.floor(rounded / units + 0.5) * units) @ kept.T
    rounded = np.pad(rounded.astype(np.int16), [(0, 0), (0, -dimensions % 8)])
    products = np.ones((5, projection.columns), np.float32)
    project_rows(projection, rounded, 1, products)
    alone(project)(projection, rounded[0], 0, projection.columns, products[4])
    np.testing.assert_allclose(products[:4, :columns], expected, atol=1e-6 * LENGTH * dimensions)
    assert (products[4] == products[0]).all() and not products[:, columns:].any()
