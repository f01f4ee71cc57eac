import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from alsh.learn.cluster import certificate
from alsh.learn.cluster.certificate import Relaxed, certify, chebyshev_bound, eigenvalue_bound


@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from([0, 0.01, 1]))
def test_any_dual_guess_gives_a_bound(seed, k, noise):
    rng = np.random.default_rng(seed)
    W, error = (np.triu(m, 1) + np.triu(m, 1).T for m in rng.standard_normal((2, 5, 5)))
    guess = Relaxed(None, sparse.csr_array(W + noise * error), noise * rng.standard_normal(5))
    labels = np.array(list(itertools.product(range(k), repeat=5)))
    best = np.where(labels[:, None] == labels[:, :, None], W, -W).sum(axis=(1, 2)).max()
    assert certify(sparse.csr_array(W), guess, 2 - 2 / k, rng) >= best


@pytest.mark.parametrize(
    "spectrum",
    [
        np.linspace(-1, 0.3, 2000),
        np.r_[np.linspace(-1, 0, 1999), 0.01],
        np.r_[np.zeros(1000), np.ones(1000)],
        np.zeros(2000),
    ],
)
def test_the_sparse_eigenvalue_bound_is_close_and_above(spectrum):
    assert len(spectrum) > certificate.DENSE_NODES
    bound = eigenvalue_bound(sparse.diags_array(spectrum).tocsr(), np.random.default_rng(0))
    assert spectrum.max() <= bound <= spectrum.max() + 2e-3


@pytest.mark.parametrize(("low", "high"), [(-1, 0.2), (0.5, 0.9), (-1e-3, 1e-3), (-9, 5)])
def test_a_wrong_estimate_of_the_spectrum_still_gives_a_bound(low, high):
    M = sparse.diags_array(np.r_[np.linspace(-1, 0, 500), 1]).tocsr()
    assert 1 <= chebyshev_bound(M, low, high, np.random.default_rng(0)) < 10
