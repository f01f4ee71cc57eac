import cvxpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.linalg import block_diag, hadamard

import alsh
from alsh.factor import ConvergenceWarning, ascent, factorize, weighted
from alsh.strategies import cluster_matrices, similarity_matrices
from tests.factor.matrices import CORNER, PAPER, assert_certified, awkward_matrices, clusters

pytestmark = pytest.mark.filterwarnings("error")
solvers = pytest.mark.parametrize("solver", ["auto", "cvxpy"])
centring = pytest.mark.parametrize("center", [False, True])


def solved(sim, center=False, tol=1e-3, solver="auto"):
    factors = factorize(sim, center=center, tol=tol, solver=solver)
    assert_certified(sim, factors, center=center)
    assert factors.gap <= tol
    return factors


def assert_same_norm(first, second, factor=1.0):
    assert factor * first.lower <= second.upper * (1 + 1e-9)
    assert second.lower <= factor * first.upper * (1 + 1e-9)


@solvers
@pytest.mark.parametrize(
    ("sim", "center", "norm"),
    [
        (PAPER, False, 1.04251),
        (PAPER, True, 0.71279),
        (CORNER, False, 2**0.5),
        (CORNER, True, 1.29904),
        *[(clusters(k), False, 3 - 4 / k) for k in (3, 8, 26)],
        *[(clusters(k), True, 2 - 2 / k) for k in (3, 8, 26)],
        *[(hadamard(n), False, n**0.5) for n in (4, 16)],
    ],
)
def test_reference_values(sim, center, norm, solver):
    factors = solved(sim, center, 1e-6, solver)
    assert (factors.lower, factors.upper) == approx((norm, norm), abs=1e-5)


@centring
@given(similarity_matrices(max_side=8) | cluster_matrices(max_side=8, n_clusters=4))
def test_small_matrices_converge(center, sim):
    solved(sim, center, 1e-5)


@centring
@pytest.mark.parametrize("kind", ["binary", "ternary", "blocks", "low rank", "smooth", "graded"])
def test_larger_matrices_converge_in_few_steps(kind, center, monkeypatch):
    generator = np.random.default_rng(1)
    points = generator.normal(size=(60, 1))
    sim = {
        "binary": generator.integers(0, 2, (40, 55)),
        "ternary": generator.integers(-1, 2, (55, 40)),
        "blocks": block_diag(*(np.ones(shape) for shape in generator.integers(1, 9, (14, 2)))),
        "low rank": generator.normal(size=(60, 4)) @ generator.normal(size=(4, 50)),
        "smooth": np.exp(-((points - points.T) ** 2)),
        "graded": generator.normal(size=(40, 40)) * np.logspace(-12, 0, 40)[:, None],
    }[kind]
    monkeypatch.setattr(weighted, "MAX_STEPS", 60)
    monkeypatch.setattr(weighted, "SPRING_ROUNDS", 1)
    solved(sim, center)


def test_the_matrix_on_which_a_bolder_iteration_oscillates():
    assert solved(np.array([[1, 1, 0], [0, 0, 1]]), tol=1e-8).upper == approx(1)


def test_a_ridge_in_the_centred_dual_does_not_stall_the_ascent(monkeypatch):
    sim = np.outer([-0.9164, 1, 0.2592], [0.8665, -0.902, -0.1745, -0.919, -0.0525])
    solved(sim, center=True, tol=1e-5)
    monkeypatch.setattr(weighted, "SPRING_ROUNDS", 0)
    with pytest.warns(ConvergenceWarning):
        factorize(sim, center=True, tol=1e-5)


@centring
@pytest.mark.parametrize("shape", [(5, 9), (30, 18)])
def test_the_solvers_agree(shape, center):
    sim = np.random.default_rng(2).normal(size=shape)
    assert_same_norm(solved(sim, center), solved(sim, center, solver="cvxpy"))


@given(similarity_matrices(), st.booleans(), st.integers(0, 99))
def test_laws_of_the_norm(sim, center, seed):
    generator = np.random.default_rng(seed)
    rows, columns = (generator.permutation(count) for count in sim.shape)
    norm = factorize(sim, center=center)
    for same in (sim.T, sim[rows][:, columns], sim[[*rows, *rows[:2], rows[0]]], sim + 3 * center):
        assert_same_norm(norm, factorize(same, center=center))
    assert_same_norm(norm, factorize(-2.5 * sim, center=center), 2.5)
    other = generator.uniform(-1, 1, sim.shape)
    both = factorize(sim + other, center=center)
    assert both.lower <= norm.upper + factorize(other, center=center).upper + 1e-12
    assert norm.upper >= (np.ptp(sim) / 2 if center else np.abs(sim).max()) - 1e-12


@solvers
@centring
@pytest.mark.parametrize("name", awkward_matrices())
def test_awkward_matrices(name, center, solver):
    sim = awkward_matrices()[name]
    factors = solved(sim, center, solver=solver)
    if center and min(sim.shape) == 1 or center and name in ("zero", "constant"):
        assert factors.upper == approx(np.ptp(sim) / 2, rel=2e-3)
    elif not center and name != "duplicates":
        assert factors.upper == approx(np.abs(sim).max(), rel=2e-3)


@solvers
@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1e12, 1e200])
def test_scales(scale, solver):
    for center, norm in ((False, 1.04251), (True, 0.71279)):
        assert solved(scale * PAPER, center, solver=solver).upper / scale == approx(norm, rel=2e-3)


def test_a_large_offset_does_not_drown_the_centred_norm():
    assert factorize(clusters(3) + 1e12, center=True).upper == approx(4 / 3, rel=2e-3)


def test_stopping_short_warns_and_keeps_true_bounds(monkeypatch):
    monkeypatch.setattr(weighted, "MAX_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="short of tol=0.001") as caught:
        factors = factorize(PAPER)
    assert caught[0].filename == __file__
    assert_certified(PAPER, factors)
    assert factors.lower < 1.04251 < factors.upper


@pytest.mark.parametrize("fault", ["weights", "factors"])
def test_a_false_proof_is_an_error_and_not_a_gap_of_zero(fault, monkeypatch):
    solve = weighted.Weighted.solve

    def falsely(self, p, q):
        p, q, factors = solve(self, p, q)
        if fault == "weights":
            return 1.01 * p, q, factors
        return p, q, factors._replace(U=0.99999 * factors.U)

    monkeypatch.setattr(weighted.Weighted, "solve", falsely)
    with pytest.raises(RuntimeError, match="proves nothing"):
        factorize(PAPER)


def test_an_unreachable_tolerance_ends(monkeypatch):
    monkeypatch.setattr(ascent, "PATIENCE", 20)
    with pytest.warns(ConvergenceWarning):
        factors = factorize(PAPER, tol=1e-300)
    assert_certified(PAPER, factors)
    assert factors.gap < 1e-8


@centring
@pytest.mark.parametrize("fault", ["inaccurate", "failed"])
def test_bounds_hold_when_cvxpy_does_badly(fault, center, monkeypatch):
    solve = cvxpy.Problem.solve

    def badly(problem, **options):
        if fault == "failed":
            raise cvxpy.SolverError
        solve(problem, solver="SCS", max_iters=8)

    monkeypatch.setattr(cvxpy.Problem, "solve", badly)
    with pytest.warns(ConvergenceWarning):
        factors = factorize(PAPER, center=center, solver="cvxpy")
    assert_certified(PAPER, factors, center=center)
    assert factors.lower <= (0.71279 if center else 1.04251) <= factors.upper


@pytest.mark.parametrize(
    "call",
    [
        alsh.factorize,
        alsh.hash_family,
        lambda sim: alsh.embed(sim, 8),
        alsh.alpha_bounds,
        alsh.cluster_ratio,
        alsh.symmetric_lsh,
    ],
)
@pytest.mark.parametrize(
    ("sim", "message"),
    [
        ([[1, 0], [0, np.inf]], "sim has inf in row 1, column 1"),
        ([[1, 0], [np.nan, np.nan]], "sim has (nan in row 1, column 0|only NaN in row 1)"),
        ([[1, 0], [1e305, 1]], "sim has 1e.305 in row 1, column 0"),
        ([[]], "sim is empty"),
        ([], "sim has shape"),
        ([[1, 2], [3]], "sim is ragged: row 1"),
    ],
)
def test_bad_matrices(call, sim, message):
    with pytest.raises(ValueError, match=message):
        call(sim)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": 0}, "tol is 0"),
        ({"solver": "scs"}, "solver is 'scs'"),
        ({"center": "no"}, "center is 'no'"),
        ({"solver": "cvxpy"}, "at most 500 rows and columns together; solver='auto'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        factorize(np.eye(251), **options)
