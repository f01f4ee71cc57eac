import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from alsh.factor.centring import Profile
from alsh.strategies import similarity_matrices


@given(similarity_matrices().filter(np.any), st.floats(-2, 2), st.integers(0, 99))
def test_the_profile_is_the_nuclear_norm_at_every_shift(D, shift, seed):
    D = D.T if len(D) > D.shape[1] else D
    generator = np.random.default_rng(seed)
    a, b = (np.sqrt(generator.dirichlet(np.ones(count))) for count in D.shape)
    W, values, Yt = np.linalg.svd(D, full_matrices=False)
    profile = Profile(values, a @ W, Yt @ b, np.sum((b - Yt @ b @ Yt) ** 2))

    def norm(shift):
        return np.linalg.svdvals(D + shift * np.outer(a, b)).sum()

    assert profile.norm + profile.rise(shift) == approx(norm(shift), abs=1e-9)
    best = profile.best()
    assert norm(best) <= min(norm(best - 1e-5), norm(best + 1e-5)) + 1e-11
