import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from pytest import approx

from alsh.factor import ConvergenceWarning, factorize, factorize_product, product
from alsh.factor.product import product_maps
from alsh.strategies import low_rank_pairs
from tests.factor.matrices import assert_certified

pytestmark = pytest.mark.filterwarnings("error")


def pair(count=40, other=60, width=6, seed=0):
    generator = np.random.default_rng(seed)
    queries = generator.normal(size=(count, width)) * np.linspace(0.2, 2, width)
    return queries, generator.normal(size=(other, width)) + 0.5


def solved(queries, items, tol=1e-3):
    factors = factorize_product(queries, items, tol=tol)
    assert_certified(queries @ items.T, factors)
    assert factors.gap <= tol
    for rows, linear, mapped in (
        (queries, factors.query_map, factors.U),
        (items, factors.item_map, factors.V),
    ):
        assert np.abs(rows @ linear - mapped).max() <= 1e-9 * factors.upper**0.5
    return factors


@given(low_rank_pairs())
def test_pairs_of_any_rank(sides):
    factors = solved(*sides)
    assert factors.U.shape[1] == max(1, np.linalg.matrix_rank(sides[0] @ sides[1].T))


@pytest.mark.parametrize("shape", [(5, 7, 3), (9, 4, 6), (12, 12, 2)])
def test_it_agrees_with_cvxpy(shape):
    queries, items = pair(*shape)
    exact = factorize(queries @ items.T, solver="cvxpy", tol=1e-6)
    assert solved(queries, items, 1e-6).upper == approx(exact.upper, rel=3e-6)


def test_a_working_set_that_grows_proves_the_same(monkeypatch):
    queries, items = pair(300, 500, 8)
    whole = solved(queries, items)
    grown = []
    grow = product._WorkingSet.grow
    monkeypatch.setattr(product, "WORKING_ROWS", 1)
    monkeypatch.setattr(product._WorkingSet, "grow", lambda *args: grown.append(grow(*args)))
    assert solved(queries, items).upper == approx(whole.upper, rel=1e-3)
    solved(*(rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (queries, items)))
    assert grown


def test_the_maps_serve_unseen_vectors_and_lead_with_the_weightiest_direction():
    factors = solved(*pair(), tol=1e-6)
    queries, items = pair(seed=1)
    assert queries @ factors.query_map @ (items @ factors.item_map).T == approx(queries @ items.T)
    assert (np.diff(factors.row_weights @ factors.U**2) < 0).all()


@pytest.mark.parametrize("scale", [1e-12, 1e12, 1e100])
def test_bad_scales(scale):
    queries, items = pair()
    norm = solved(queries, items).upper
    assert solved(queries * scale, items * scale).upper / scale**2 == approx(norm, rel=1e-3)
    columns = np.array([scale, 1, 1 / scale, 1, scale, 0.1])
    assert solved(queries * columns, items / columns).upper == approx(norm, rel=1e-3)
    solved(queries * columns, items)
    queries[3] *= scale
    solved(queries, items)


@pytest.mark.parametrize("queries", [np.zeros((3, 2)), np.ones((3, 2)), np.eye(3, 2) * 0 + 1e-9])
def test_a_product_of_zero(queries):
    items = np.array([[1.0, -1], [-2, 2]])
    factors = solved(queries, items)
    assert factors.upper == 0
    for linear in (factors.query_map, *product_maps(queries, items, tol=0.1, max_steps=3)):
        assert linear.tolist() == [[0], [0]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.int64, np.longdouble])
def test_other_types(dtype):
    queries, items = (np.round(4 * rows) for rows in pair())
    factors = factorize_product(queries.astype(dtype), np.asfortranarray(items, dtype))
    assert factors.upper == approx(factorize_product(queries.tolist(), items).upper, rel=1e-3)


def test_long_input_is_never_widened_as_a_whole():
    queries, items = (rows.astype(np.float32) for rows in pair(50, 200_000, 32))
    tracemalloc.start()
    factors = factorize_product(queries, items, tol=0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert factors.V.dtype == np.float32
    assert peak < 1.7 * items.nbytes  # of which V takes 1
    assert factors.gap <= 0.01


def test_stopping_short_warns_and_keeps_true_bounds(monkeypatch):
    monkeypatch.setattr(product, "MAX_STEPS", 2)
    queries, items = pair()
    with pytest.warns(ConvergenceWarning):
        assert_certified(queries @ items.T, factorize_product(queries, items))


def test_the_lower_bound_does_not_rest_on_the_solvers_word(monkeypatch):
    ascend = product.ascend

    def boastful(*arguments, **options):
        below, above = ascend(*arguments, **options | {"max_steps": 2})
        return replace(below, lower=2 * above.upper, p=3 * below.p), above

    monkeypatch.setattr(product, "ascend", boastful)
    queries, items = pair()
    with pytest.warns(ConvergenceWarning):
        assert_certified(queries @ items.T, factorize_product(queries, items))


@pytest.mark.parametrize("factor", [0.5, 1.0001, np.nan])
def test_maps_that_lose_the_product_are_not_passed_off_as_a_proof(factor, monkeypatch):
    maps = product._Basis.maps
    monkeypatch.setattr(product._Basis, "maps", lambda self, a, b: maps(self, factor * a, b))
    with pytest.raises(RuntimeError, match="proves nothing"):
        factorize_product(*pair())


@pytest.mark.parametrize("size", [1e-8, 1e-13, 1e-15, 0])
def test_inner_products_that_cancel_are_bounded_to_their_rounding(size):
    queries, items = pair()
    norm = solved(queries[:, :3], items[:, :3]).upper
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    queries[:, 3:], items[:, :3] = 0, size * items[:, :3]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        factors = factorize_product(queries @ turn, items @ turn)  # rounding may exceed `tol`
    assert (factors.lower, factors.upper) == approx((size * norm,) * 2, rel=2e-3, abs=1e-13)


@pytest.mark.parametrize("rank", [3, 12])
@pytest.mark.parametrize("steps", [1, 50])
def test_quick_maps_keep_the_product_and_near_the_norm(rank, steps):
    queries, items = (rows.astype(np.float32) for rows in pair(200, 300, 12))
    queries = queries[:, :rank] @ queries[:rank]
    query_map, item_map = product_maps(queries, items, tol=0.03, max_steps=steps)
    U, V = queries @ query_map, items @ item_map
    lower = factorize_product(queries, items).lower
    assert U.shape[1] == rank
    assert np.abs(U @ V.T - queries @ items.T).max() < 1e-5 * lower
    upper = np.linalg.norm(U, axis=1).max() * np.linalg.norm(V, axis=1).max()
    assert (upper < 1.035 * lower) == (steps > 1)


@pytest.mark.parametrize(
    ("queries", "items", "message"),
    [
        ([[1, 2]], [[1, 2, 3]], "items has rows of width 3; expected 2"),
        ([[1, 2], [np.inf, 0]], [[1, 2]], "queries has inf in row 1"),
        ([1, 2], [[1, 2]], "queries has shape"),
        ([[1, 2]], np.zeros((0, 2)), "items is empty"),
        ([[1e200]], [[1e200]], "rescale"),
    ],
)
def test_bad_input(queries, items, message):
    with pytest.raises(ValueError, match=message):
        factorize_product(queries, items)
