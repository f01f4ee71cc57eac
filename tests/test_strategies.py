import numpy as np
import pytest
from hypothesis import given

import alsh
from alsh.strategies import check_alpha, cluster_matrices, low_rank_pairs, similarity_matrices
from alsh.theory import jaccard
from tests.factor.matrices import PAPER

SETS = [[0, 1, 2], [1, 2, 3], [4], [0, 4]]


def minhashes(draws, seed=0):
    ranks = np.random.default_rng(seed).random((5, draws))
    return np.array([np.take(members, ranks[members].argmin(axis=0)) for members in SETS])


def test_minhash_passes_and_a_slightly_wrong_claim_does_not():
    hashes = minhashes(50_000)
    assert check_alpha(jaccard(SETS), hashes, hashes, alpha=0.5, theta=-0.5) < 0.02
    for alpha, theta in ((0.51, -0.49), (0.49, -0.5), (0, -0.5)):
        with pytest.raises(AssertionError, match="not an ALSH"):
            check_alpha(jaccard(SETS), hashes, hashes, alpha=alpha, theta=theta)


def test_true_claims_are_rejected_no_more_often_than_stated():
    rejected = 0
    for seed in range(200):
        hashes = minhashes(200, seed)
        try:
            check_alpha(jaccard(SETS), hashes, hashes, alpha=0.5, theta=-0.5, failure=0.1)
        except AssertionError:
            rejected += 1
    assert rejected <= 20


NAMES = {
    "huge integers": lambda member: 2**63 + member if member else 0,
    "wider than 64 bits": lambda member: 2**130 + member,
    "fractions": lambda member: member / 7,
    "strings": lambda member: f"word {member}",
    "bytes": lambda member: b"\0" * member,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_hashes_are_any_values_that_can_be_equal(name):
    hashes, claim = minhashes(2000), {"alpha": 0.5, "theta": -0.5}
    named = [list(map(name, row)) for row in hashes.tolist()]
    bias = check_alpha(jaccard(SETS), hashes, hashes, **claim)
    assert check_alpha(jaccard(SETS), named, np.array(named, object), **claim) == bias


def test_hashes_of_two_dtypes_are_not_rounded_to_one():
    rows, columns = np.full((1, 99), 2**62 + 1), np.full((1, 99), 2.0**62)
    assert check_alpha([[-1]], rows, columns, alpha=1) < 1


def test_packed_codes_without_their_length_get_a_hint():
    codes = (family := alsh.hash_family(PAPER)).sample(8000)
    with pytest.raises(AssertionError, match="packed codes.*bits=8000"):
        check_alpha(
            PAPER, codes.row_codes, codes.column_codes, alpha=family.alpha, theta=family.theta
        )


def test_it_says_when_it_could_not_have_refuted_the_claim():
    coins = np.random.default_rng(0).integers(2, size=(8, 1000))
    with pytest.warns(UserWarning, match="1000 draws are too few to refute alpha=30"):
        check_alpha(jaccard(SETS), coins[:4], coins[4:], alpha=30)
    for draws in 4, 20:
        with pytest.warns(UserWarning, match="too few"):
            check_alpha([[1]], coins[:1, :draws], coins[:1, :draws], alpha=10)
    with pytest.warns(UserWarning, match="too few"):  # as would one rate of 0.8 for both
        check_alpha([[0.5, 0.7]], np.ones((1, 200)), np.tile(np.arange(200) < 160, (2, 1)), alpha=1)


def test_plain_hyperplane_rounding_fails():
    factors = alsh.factorize(PAPER, center=True)
    U, V = (side / np.sqrt(factors.upper) for side in (factors.U, factors.V))
    spare = [np.sqrt((1 - (side**2).sum(axis=1, keepdims=True)).clip(0)) for side in (U, V)]
    U, V = np.hstack([U, spare[0], 0 * spare[0]]), np.hstack([V, 0 * spare[1], spare[1]])
    assert np.allclose(factors.upper * U @ V.T - factors.theta, PAPER)
    planes = np.random.default_rng(0).normal(size=(U.shape[1], 30_000))
    for alpha in factors.upper * np.array([1, 1.2, 1.4, np.pi / 2, 1.7822]):
        with pytest.raises(AssertionError, match="entries are biased"):
            check_alpha(PAPER, U @ planes > 0, V @ planes > 0, alpha=alpha, theta=factors.theta)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_hashes": np.ones((3, 8), int)}, "row_hashes has shape"),
        ({"column_hashes": np.ones((2, 9), int)}, "column_hashes has 9 draws"),
        ({"row_hashes": np.full((2, 8), np.nan)}, "row_hashes has NaN in row 0"),
        ({"bits": 8}, "expected 1 uint8"),
        ({"alpha": np.nan}, "alpha is nan"),
        ({"alpha": -1}, "alpha is -1"),
    ],
)
def test_bad_arguments(options, message):
    good = {"row_hashes": np.ones((2, 8), int), "column_hashes": np.ones((2, 8), int), "alpha": 1}
    with pytest.raises((ValueError, TypeError), match=message):
        check_alpha(np.ones((2, 2)), **good | options)


@given(similarity_matrices(max_side=4, symmetric=True), cluster_matrices(), low_rank_pairs())
def test_the_strategies_draw_what_they_say(sim, K, pair):
    assert len(sim) <= 4 and np.abs(sim).max() == 1
    assert np.array_equal(sim, sim.T) and (sim.diagonal() == 1).all()
    assert (np.abs(K) == 1).all() and np.linalg.matrix_rank(K) == 1
    assert pair[0].shape[1] == pair[1].shape[1]
