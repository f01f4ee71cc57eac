import numpy as np
import pytest
from pytest import approx

import alsh
from alsh.codes.matrix import annealing
from alsh.theory import dice
from bench import movielens
from tests.factor.matrices import PAPER, awkward_matrices

pytestmark = pytest.mark.filterwarnings("error")


def error(codes, sim):
    return np.sqrt(np.mean((codes.estimate() - sim) ** 2))


def signs(packed, bits):
    return 2.0 * np.unpackbits(packed, axis=1, count=bits) - 1


def test_planted_codes_are_recovered():
    rows, columns = np.random.default_rng(0).choice([-1, 1], (2, 50, 7))
    sim = 3 * rows @ columns[:40].T + 5
    assert error(alsh.embed(sim, 7), sim) < 1e-4


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("block", [5, 128])
def test_no_single_flip_and_no_other_line_fits_better(symmetric, block, monkeypatch):
    monkeypatch.setattr(annealing, "BLOCK", block)
    codes = alsh.embed(PAPER, 13, symmetric=symmetric)
    rows, columns = signs(codes.row_codes, 13), signs(codes.column_codes, 13)
    assert np.array_equal(rows, columns) or not symmetric
    columns = rows if symmetric else columns
    line = np.polyfit((rows @ columns.T).ravel() / 13, PAPER.ravel(), 1)
    assert (codes.alpha, -codes.theta) == approx(line, abs=1e-5)
    for side in (rows, columns):
        for place in np.ndindex(side.shape):
            side[place] *= -1
            flipped = codes.alpha * rows @ columns.T / 13 - codes.theta
            assert np.sqrt(np.mean((flipped - PAPER) ** 2)) >= error(codes, PAPER) - 1e-6
            side[place] *= -1


@pytest.mark.parametrize("bits", [16, 150])
def test_asymmetric_never_loses_to_symmetric_and_both_beat_sampling(bits):
    sim = dice(np.random.default_rng(0).random((40, 25)) < 0.3)
    sampled = error(alsh.hash_family(sim).sample(bits), sim)
    symmetric = error(alsh.embed(sim, bits, symmetric=True), sim)
    assert error(alsh.embed(sim, bits), sim) <= symmetric < 0.6 * sampled


def test_asymmetry_wins_where_no_lsh_exists():
    sim = dice(["a", "b", "ab"])
    assert error(alsh.embed(sim, 64), sim) < error(alsh.embed(sim, 64, symmetric=True), sim) / 3


def test_real_similarities(real_data):
    sim = movielens.user_similarity(real_data)
    assert error(alsh.embed(sim, 32), sim) <= sim.std() / 2


@pytest.mark.parametrize("bits", [1, 32])
@pytest.mark.parametrize("name", awkward_matrices())
def test_awkward_matrices(name, bits):
    sim = awkward_matrices()[name]
    codes = alsh.embed(sim, bits)
    assert codes.alpha >= 0
    assert error(codes, sim) <= (0.9 if bits == 1 else 0.1) * sim.std()


def test_shared_codes_for_a_matrix_that_they_cannot_fit():
    for sim in (np.array([[0.0, 1], [-1, 0]]), 1 - np.eye(4)):
        assert error(alsh.embed(sim, 8, symmetric=True), sim) <= sim.std() + 1e-6


def test_the_seed_decides_the_codes_and_the_scale_does_not():
    codes = alsh.embed(PAPER, 16, seed=3)
    for scale in (1, 2.0**-40, 2.0**40):
        scaled = alsh.embed(scale * PAPER, 16, seed=3)
        assert np.array_equal(scaled.row_codes, codes.row_codes)
        assert scaled.estimate() / scale == approx(codes.estimate())


def test_bad_options():
    with pytest.raises(ValueError, match="expected a square matrix"):
        alsh.embed(PAPER[:3], 8, symmetric=True)
    with pytest.raises(TypeError, match="bits is 8.5"):
        alsh.embed(PAPER, 8.5)
