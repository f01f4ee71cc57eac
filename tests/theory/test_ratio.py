from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linprog

from alsh import alpha_bounds, cluster_ratio, factorize
from alsh.strategies import check_alpha, cluster_matrices, similarity_matrices
from alsh.theory import bounds, dice
from tests.factor.matrices import CORNER, PAPER, awkward_matrices, clusters

pytestmark = pytest.mark.filterwarnings("error")
GROTHENDIECK = 1.7823


def solved(sim, n_clusters=2, center=True):
    ratio = cluster_ratio(sim, n_clusters=n_clusters, center=center)
    assert np.abs(ratio.expected() - sim).max() <= 1e-8 * np.abs(sim).max()
    assert ratio.weights.min() > 0
    assert ratio.weights.sum() == approx(1)
    assert max(ratio.row_labels.max(), ratio.column_labels.max()) < (n_clusters or np.inf)
    assert center or ratio.theta == 0
    return ratio


def assert_rising(*values):
    assert (np.diff(values) >= -1e-7).all(), values


@pytest.mark.parametrize(
    ("sim", "n_clusters", "center", "alpha"),
    [
        (PAPER, 2, False, 1.1),
        (PAPER, 2, True, 0.8125),
        (CORNER, 2, False, 2),
        (CORNER, 2, True, 1.5),
        (clusters(3), 2, False, 2),
        (clusters(3), 2, True, 1.5),
        (clusters(3), 3, False, 1),
    ],
)
def test_reference_values(sim, n_clusters, center, alpha):
    assert solved(sim, n_clusters, center).alpha == approx(alpha)


@settings(max_examples=25)
@given(similarity_matrices(max_side=3), st.sampled_from([2, 3, None]), st.booleans())
def test_it_matches_the_programme_written_out_in_full(sim, n_clusters, center):
    labels = np.array(list(product(range(n_clusters or 4), repeat=sum(sim.shape))))
    together = labels[:, : len(sim), None] == labels[:, None, len(sim) :]
    patterns = np.unique(2 * together.reshape(len(labels), -1) - 1, axis=0)
    full = linprog(
        [*np.ones(len(patterns)), 0],
        A_eq=np.column_stack([patterns.T, -np.ones(sim.size)]),
        b_eq=sim.ravel(),
        bounds=[(0, None)] * len(patterns) + [(None, None) if center else (0, 0)],
    )
    assert solved(sim, n_clusters, center).alpha == approx(full.fun, abs=1e-7)


@given(similarity_matrices(max_side=5) | cluster_matrices(max_side=5, n_clusters=5), st.booleans())
def test_both_chains_and_the_bounds_drawn_from_them(sim, center):
    norm = factorize(sim, center=center, tol=1e-6)
    two, three, unlimited = (solved(sim, k, center).alpha for k in (2, 3, None))
    start = (norm.lower / 2, two / 2) if center else (norm.lower / 3,)
    assert_rising(*start, unlimited, three, two, GROTHENDIECK * norm.upper)
    assert_rising(norm.lower, two)
    for n_clusters, exact in ((2, two), (3, three), (None, unlimited)):
        lower, upper = alpha_bounds(sim, n_clusters=n_clusters, center=center)
        assert_rising(0.998 * start[0], lower, exact, upper, 1.002 * GROTHENDIECK * norm.upper)


@given(st.integers(2, 4).flatmap(lambda k: st.tuples(st.just(k), cluster_matrices(n_clusters=k))))
@settings(max_examples=15)
def test_a_biclustering_is_its_own_best_family(case):
    assert solved(case[1], case[0], center=False).alpha == approx(1)


@pytest.mark.parametrize(("n_clusters", "factor"), [(2, 1), (3, 2), (None, 2)])
def test_samples_are_unbiased(n_clusters, factor):
    sim = PAPER[1:5, :5]
    ratio = solved(sim, n_clusters)
    codes = ratio.sample(100_003)
    assert codes.alpha == factor * ratio.alpha
    claim = {"alpha": codes.alpha, "theta": codes.theta, "bits": codes.bits}
    assert check_alpha(sim, codes.row_codes, codes.column_codes, **claim) < 0.05


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("name", awkward_matrices())
def test_awkward_matrices(name, center):
    sim = awkward_matrices()[name]
    ratio = solved(sim, center=center)
    assert np.abs(ratio.sample(4096).estimate() - sim).max() <= 0.08 * ratio.alpha
    if min(sim.shape) == 1 or not np.ptp(sim):
        assert ratio.alpha == approx(np.ptp(sim) / 2 if center else np.abs(sim).max())


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scales(scale):
    assert solved(scale * CORNER).alpha / scale == approx(1.5)
    assert np.divide(alpha_bounds(scale * CORNER), scale) == approx((1.5, 1.5), rel=2e-3)


def test_larger_matrices_are_bounded_by_the_norm_alone(monkeypatch):
    monkeypatch.setattr(bounds, "SMALL", 3)
    assert alpha_bounds(CORNER) == approx((1.299, 2.315), rel=2e-3)


def test_a_free_shift_does_not_look_unbounded():
    rng = np.random.default_rng(10)
    rng.normal(size=(2, 10, 5))
    assert solved(rng.uniform(-1, 1, (10, 10))).alpha == approx(1.96008, abs=1e-4)


def test_matrices_with_many_optimal_prices_are_solved():
    assert solved(np.eye(12)).alpha == approx(11 / 12)
    sim = dice(np.random.default_rng(0).random((11, 300)) < 0.05)
    assert_rising(alpha_bounds(sim)[0], solved(sim).alpha, alpha_bounds(sim)[1])


def test_the_simplex_method_finishes_what_the_steps_leave(monkeypatch):
    sim = np.random.default_rng(0).random((8, 8))
    alpha = solved(sim).alpha
    monkeypatch.setattr("alsh.theory.labellings.STEPS", (1e-3,))
    assert solved(sim).alpha == approx(alpha)


def test_repeats_do_not_count_towards_the_limit():
    assert solved(np.kron(CORNER, np.ones((40, 30)))).alpha == approx(1.5)


@pytest.mark.parametrize(("side", "n_clusters"), [(13, 2), (11, None), (500, 2)])
def test_a_large_matrix_is_refused(side, n_clusters):
    with pytest.raises(ValueError, match="at most 150 entries.*alpha_bounds"):
        cluster_ratio(np.eye(side), n_clusters=n_clusters)


def test_one_cluster_is_refused():
    with pytest.raises(ValueError, match="n_clusters is 1; expected at least 2"):
        cluster_ratio(CORNER, n_clusters=1)
