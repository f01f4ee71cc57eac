import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import alsh
from alsh.codes.matrix import certificate, mixture
from alsh.strategies import check_alpha, cluster_matrices, similarity_matrices
from alsh.theory import dice
from tests.factor.matrices import PAPER, awkward_matrices
from tests.support.fuzzing import fuzz_loader

pytestmark = pytest.mark.filterwarnings("error")
roundings = pytest.mark.parametrize("rounding", ["tight", "krivine", "mixture"])


def assert_exact(sim, family):
    assert np.abs(family.expected() - sim).max() <= 2e-7 * family.alpha + 1e-15 * abs(family.theta)
    for vectors in (family.row_vectors, family.column_vectors):
        assert np.linalg.norm(vectors, axis=1) == approx(1, abs=1e-13)


def test_the_papers_matrix():
    assert 0.8125 <= alsh.hash_family(PAPER).alpha <= 0.97
    assert alsh.hash_family(PAPER, rounding="krivine").alpha == approx(1.7822 * 0.71279, rel=1e-3)


@given(similarity_matrices() | cluster_matrices(n_clusters=3), st.booleans())
def test_both_roundings_are_exact_and_tight_is_no_worse(sim, center):
    tight = alsh.hash_family(sim, center=center)
    krivine = alsh.hash_family(sim, center=center, rounding="krivine")
    for family in (tight, krivine):
        assert_exact(sim, family)
        assert center or family.theta == 0
    assert alsh.cluster_ratio(sim, center=center).alpha - 1e-7 <= tight.alpha <= krivine.alpha
    assert krivine.alpha == approx(1.782214 * alsh.factorize(sim, center=center).upper)


@given(similarity_matrices() | cluster_matrices(n_clusters=3), st.booleans())
def test_a_mixture_and_its_certificate_enclose_the_optimum(sim, center):
    family = alsh.hash_family(sim, center=center, rounding="mixture")
    tight, best = alsh.hash_family(sim, center=center), alsh.cluster_ratio(sim, center=center).alpha
    assert_exact(sim, family)
    assert center or family.theta == 0
    assert tight.lower <= family.lower <= best + 1e-7
    assert best - 1e-7 <= family.alpha <= min(tight.alpha, 1.01 * best + 1e-9)


@pytest.mark.parametrize("shape", [(24, 17), (5, 70)])
def test_a_mixture_is_near_its_certificate(shape):
    sim = np.random.default_rng(0).uniform(-1, 1, shape)
    family = alsh.hash_family(sim, rounding="mixture")
    assert_exact(sim, family)
    assert family.lower <= family.alpha <= 1.05 * family.lower


def test_a_mixture_that_stops_early_is_exact_all_the_same(monkeypatch):
    for name, value in {"MIN_ROUNDS": 12, "MAX_ROUNDS": 12, "CLOSING_ROUNDS": 0}.items():
        monkeypatch.setattr(mixture, name, value)
    sim = np.random.default_rng(0).uniform(-1, 1, (9, 8))
    family = alsh.hash_family(sim, rounding="mixture")
    assert_exact(sim, family)
    assert family.lower <= alsh.cluster_ratio(sim).alpha <= family.alpha
    assert family.cuts.weights.sum() < 0.99 * family.alpha  # so hyperplanes are drawn too
    codes = family.sample(200_000)
    claim = {"alpha": codes.alpha, "theta": codes.theta, "bits": codes.bits}
    assert check_alpha(sim, codes.row_codes, codes.column_codes, **claim) < 0.05


def test_a_matrix_too_large_to_enumerate_is_certified_by_a_part(monkeypatch):
    monkeypatch.setattr(certificate, "MAX_WORK", 6 << 5)
    monkeypatch.setattr(certificate, "PART_SIDE", 6)
    family = alsh.hash_family(PAPER, rounding="mixture")
    assert 1.05 * alsh.hash_family(PAPER).lower < family.lower <= 0.8125 + 1e-9


@pytest.mark.parametrize("shape", [(151, 150), (2, 1001)])
def test_a_large_mixture_is_refused(shape):
    with pytest.raises(ValueError, match="at most 22,500 entries and 1,000 rows or columns"):
        alsh.hash_family(np.eye(*shape), rounding="mixture")


def test_a_matrix_large_enough_for_the_rough_search():
    sim = dice(np.random.default_rng(0).random((50, 30)) < np.linspace(0.05, 0.6, 30))
    family = alsh.hash_family(sim)
    assert_exact(sim, family)
    assert family.alpha < 0.8 * alsh.hash_family(sim, rounding="krivine").alpha


@roundings
@settings(max_examples=15)
@given(similarity_matrices(), st.integers(0, 99))
def test_samples_are_unbiased(rounding, sim, seed):
    codes = alsh.hash_family(sim, rounding=rounding).sample(30_001, seed=seed)
    claim = {"alpha": codes.alpha, "theta": codes.theta, "bits": codes.bits}
    assert check_alpha(sim, codes.row_codes, codes.column_codes, **claim) <= 0.07 * codes.alpha


@roundings
@settings(max_examples=8)
@given(similarity_matrices())
def test_the_variance_is_that_of_independent_bits(rounding, sim):
    family, bits = alsh.hash_family(sim, rounding=rounding), 21
    errors = np.array([family.sample(bits, seed=seed).estimate() - sim for seed in range(500)])
    variance = (family.alpha**2 - (sim + family.theta) ** 2) / bits  # at most α² / bits
    assert (errors**2).mean(axis=0) == approx(
        variance, rel=0.3, abs=0.03 * family.alpha**2 / bits + 1e-20
    )


def test_codes_go_straight_into_an_index():
    codes = alsh.hash_family(PAPER[:4]).sample(77)
    distances, ids = alsh.HammingIndex(codes.column_codes).search(codes.row_codes, k=7)
    estimates = codes.alpha * (1 - 2 * distances.astype(float) / 77) - codes.theta
    assert estimates == approx(np.take_along_axis(codes.estimate(), ids, axis=1))


def test_the_seed_decides_the_codes():
    first, again, other = (alsh.hash_family(PAPER).sample(64, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.row_codes, again.row_codes)
    assert not np.array_equal(first.row_codes, other.row_codes)


@roundings
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("name", awkward_matrices())
def test_awkward_matrices(name, center, rounding):
    sim = awkward_matrices()[name]
    family = alsh.hash_family(sim, center=center, rounding=rounding)
    assert_exact(sim, family)
    assert np.abs(family.sample(4096).estimate() - sim).max() <= 0.08 * family.alpha
    if rounding == "tight" and (min(sim.shape) == 1 or not np.ptp(sim)):
        assert family.alpha == approx(np.ptp(sim) / 2 if center else np.abs(sim).max())


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scales(scale):
    family = alsh.hash_family(scale * PAPER)
    assert_exact(scale * PAPER, family)
    assert 0.96 < family.alpha / scale < 0.97
    family = alsh.hash_family(scale * PAPER, rounding="mixture")
    assert_exact(scale * PAPER, family)
    assert (family.lower / scale, family.alpha / scale) == approx((0.8125, 0.8125), rel=5e-3)


def test_bad_options():
    with pytest.raises(ValueError, match="rounding is 'plain'"):
        alsh.hash_family(PAPER, rounding="plain")
    with pytest.raises(ValueError, match="bits is 0"):
        alsh.hash_family(PAPER).sample(0)


@pytest.mark.parametrize("rounding", ["tight", "mixture"])
def test_a_saved_family_samples_the_same_codes(tmp_path, rounding):
    family, path = alsh.hash_family(PAPER, rounding=rounding), tmp_path / "family.alsh"
    family.save(path)
    assert (family.cuts is None) == (rounding == "tight")
    for loaded in alsh.HashFamily.load(path), alsh.HashFamily.load(path, mmap=True):
        assert (loaded.alpha, loaded.theta, loaded.lower) == (
            family.alpha,
            family.theta,
            family.lower,
        )
        np.testing.assert_array_equal(loaded.expected(), family.expected())
        np.testing.assert_array_equal(loaded.sample(99).row_codes, family.sample(99).row_codes)
    fuzz_loader(path, alsh.HashFamily.load, lambda one: one.sample(9), rounds=100)
