import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from alsh import bits_needed, hash_family
from tests.factor.matrices import PAPER


@given(st.floats(0.5, 3), st.floats(0.02, 0.5), st.floats(1e-6, 0.5), st.integers(1, 10**6))
def test_the_bits_are_enough_and_the_fewest_that_hoeffding_allows(alpha, error, failure, pairs):
    bits = bits_needed(alpha, error, failure=failure, pairs=pairs)
    agree, margin = np.linspace(0, 1, 21), error / alpha / 2
    tails = binom.sf(bits * (agree + margin), bits, agree)
    tails += binom.cdf(bits * (agree - margin), bits, agree)
    assert pairs * tails.max() <= failure
    assert 2 * pairs * np.exp(-(bits - 1) * (error / alpha) ** 2 / 2) > failure


def test_real_samples_keep_the_promise_and_a_tenth_of_the_bits_does_not():
    family = hash_family(PAPER)
    bits = bits_needed(family.alpha, 0.2, failure=0.1, pairs=PAPER.size)

    def failures(bits):
        estimates = np.array([family.sample(bits, seed=seed).estimate() for seed in range(100)])
        return (np.abs(estimates - PAPER).max(axis=(1, 2)) > 0.2).mean()

    assert failures(bits) <= 0.1 < failures(bits // 10)


def test_a_constant_needs_one_bit():
    assert bits_needed(0, 1e-9) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": -1},
        {"alpha": np.nan},
        {"error": 0},
        {"error": "1"},
        {"error": 1e-200},
        {"failure": 0},
        {"pairs": 0},
    ],
)
def test_bad_arguments(options):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(options))} is"):
        bits_needed(**{"alpha": 1, "error": 0.1} | options)
