import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.model.projection import pack_projection, projection_columns
from alsh.kernels.common.projection import NARROW, Space, lift_items, project_queries
from alsh.support.checks import readonly
from tests.kernels.naive import naive_scores

metrics, sizes, seeds = st.integers(0, 2), st.integers(1, 70), st.integers(0, 2**32)


def random_space(rng, metric, dimensions):
    size = dimensions + (metric == 2)
    return Space(metric, rng.standard_normal(size), rng.uniform(0.5, 2, size))


@given(metrics, sizes, seeds)
def test_lift_items(metric, dimensions, seed):
    rng = np.random.default_rng(seed)
    space, vectors = (
        random_space(rng, metric, dimensions),
        rng.standard_normal((9, dimensions), np.float32),
    )
    expected = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) if metric == 1 else 1)
    if metric == 2:
        expected = np.column_stack([vectors, -((vectors - space.origin[:-1]) ** 2).sum(1) / 2])
    expected = (expected - space.origin) * space.gains
    np.testing.assert_allclose(lift_items(space, readonly(vectors)), expected, 1e-5, 1e-5)


@given(metrics, sizes, sizes, sizes, seeds)
def test_products_with_lifted_items_lead_back_to_their_scores(
    metric, dimensions, count, columns, seed
):
    rng = np.random.default_rng(seed)
    space = random_space(rng, metric, dimensions)
    vectors, queries = (
        readonly(rng.standard_normal((n, dimensions), "f4")) for n in (columns, count)
    )
    places = lift_items(space, vectors)
    projection = pack_projection(places)
    products, units = project_queries(space, projection, queries)
    scores = units[:, :1] + units[:, 1:] * products[:, :columns]
    sizes = 32000 * units[:, 1:] * np.linalg.norm(places, axis=1)
    assert (np.abs(scores - naive_scores(metric, queries, vectors)) <= 3e-4 * sizes + 1e-6).all()
    assert not products[:, columns:].any()
    assert (project_queries(space, projection, queries[-1:])[0] == products[-1]).all()
    unpacked = projection_columns(projection, np.arange(columns), places.shape[1])
    np.testing.assert_allclose(unpacked, places, atol=2e-4 * np.abs(places).max())


@given(sizes, sizes, sizes, seeds)
def test_a_matrix_of_8_bits_gives_the_products_with_its_rounded_columns(
    dimensions, count, columns, seed
):
    rng = np.random.default_rng(seed)
    matrix, queries = (rng.standard_normal((n, dimensions), "f4") for n in (columns, count))
    projection, space = (
        pack_projection(matrix, NARROW),
        Space(0, np.zeros(dimensions), np.ones(dimensions)),
    )
    rounded = projection_columns(projection, np.arange(columns), dimensions)
    assert (np.abs(rounded - matrix) <= np.abs(matrix).max(axis=1, keepdims=True) / 253).all()
    products, units = project_queries(space, projection, readonly(queries))
    wholes = np.rint(queries / units[:, 1:])
    np.testing.assert_allclose(products[:, :columns], wholes @ rounded.T, rtol=1e-5, atol=0.2)
    assert (project_queries(space, projection, readonly(queries[:1]))[0] == products[0]).all()
