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


def low_rank(rows, columns):
    left, right = np.split(np.random.default_rng(0).standard_normal((rows + columns, 3)), [rows])
    return left @ right.T


def hiding(sim, share):
    return np.where(np.random.default_rng(1).random(sim.shape) < share, np.nan, sim)


def test_unknown_entries_are_inferred_and_not_taken_for_a_value():
    sim = low_rank(70, 60) + 10
    partly = hiding(sim, 0.4)
    filled = np.nan_to_num(partly, nan=np.nanmean(partly))
    assert error(alsh.embed(partly, 16), sim) < 0.7 * error(alsh.embed(filled, 16), sim)


@pytest.mark.parametrize("symmetric", [False, True])
def test_no_single_flip_fits_the_known_entries_better(symmetric):
    sim = hiding(PAPER, 0.3)
    codes, known = alsh.embed(sim, 9, symmetric=symmetric), ~np.isnan(sim)
    rows, columns = signs(codes.row_codes, 9), signs(codes.column_codes, 9)
    assert np.array_equal(rows, columns) or not symmetric
    columns = rows if symmetric else columns
    line = np.polyfit((rows @ columns.T)[known] / 9, sim[known], 1)
    assert (codes.alpha, -codes.theta) == approx(line, abs=1e-5)
    least = np.nansum((codes.estimate() - sim) ** 2)
    for side in (rows, columns):
        for place in np.ndindex(side.shape):
            side[place] *= -1
            flipped = codes.alpha * rows @ columns.T / 9 - codes.theta
            assert np.nansum((flipped - sim) ** 2) >= least - 1e-6
            side[place] *= -1


@pytest.mark.parametrize("bits", [45, 150])
def test_unseen_rows_find_their_columns_from_a_few_similarities(bits):
    seen, unseen = np.split(low_rank(110, 90), [80])
    codes = alsh.embed(seen, bits)
    index = alsh.HammingIndex(codes.column_codes, bits=bits)
    for given in (unseen, hiding(unseen, 0.8)):
        ids = index.search(codes.encode_rows(given))[1]
        found = np.take_along_axis(unseen, ids, axis=1)
        assert (found >= np.sort(unseen, axis=1)[:, -10, None]).mean() > 0.75
    assert codes.encode_rows(unseen[0]).shape == codes.row_codes[0].shape
    assert codes.encode_rows(unseen[:0]).shape == codes.row_codes[:0].shape


@pytest.mark.parametrize("name", awkward_matrices())
def test_sampled_codes_of_awkward_matrices_take_unseen_rows(name):
    sim = awkward_matrices()[name]
    codes = alsh.hash_family(sim).sample(500)
    products = signs(codes.encode_rows(sim), 500) @ signs(codes.column_codes, 500).T
    fitted = codes.alpha * products / 500 - codes.theta
    assert np.sqrt(np.mean((fitted - sim) ** 2)) <= error(codes, sim) + 0.01 * codes.alpha
    first_only = np.where(np.arange(sim.shape[1]), np.nan, 1e300)
    assert codes.encode_rows(first_only).shape == (63,)


@pytest.mark.parametrize(
    ("similarities", "message"),
    [
        (PAPER[:, :6], "rows of width 6; expected 7"),
        ([PAPER[0], [np.nan] * 7], "only NaN in row 1"),
        ([np.inf] * 7, "inf in row 0, column 0"),
        (PAPER[None], "expected 2 dimensions"),
    ],
)
def test_bad_unseen_rows(similarities, message):
    with pytest.raises(ValueError, match=message):
        alsh.hash_family(PAPER).sample(8).encode_rows(similarities)


def test_bad_options():
    with pytest.raises(ValueError, match="only NaN in column 1"):
        alsh.embed([[1, np.nan], [2, np.nan]], 8)
    with pytest.raises(ValueError, match="65,537 bits; expected at most 65,536"):
        alsh.hash_family(PAPER).sample(65_537).encode_rows(PAPER)
    with pytest.raises(ValueError, match="expected a square matrix"):
        alsh.embed(PAPER[:3], 8, symmetric=True)
    with pytest.raises(TypeError, match="bits is 8.5"):
        alsh.embed(PAPER, 8.5)
