import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.fitting.settling import settle_signs
from alsh.support.checks import readonly


def naive_settle(code, target, couplings, sweeps):
    """Try every flip in turn, and keep those that raise the objective."""

    def objective(signs):
        return signs @ target - signs @ couplings @ signs / 2

    for bit in list(range(len(code))) * sweeps:
        other = code.copy()
        other[bit] *= -1
        code = other if objective(other) > objective(code) else code
    return code


@given(st.integers(1, 3), st.integers(1, 70), st.integers(0, 5), st.integers(0, 2**32))
def test_settle_signs(count, bits, sweeps, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.integers(-3, 4, (bits, bits)), 1).astype(np.float32)
    couplings, targets = upper + upper.T, rng.integers(-9, 10, (count, bits)).astype(np.float32)
    signs = rng.choice(np.float32([-1, 1]), (count, bits))
    expected = [naive_settle(*row, couplings, sweeps) for row in zip(signs, targets, strict=True)]
    fields = targets - signs @ couplings
    settle_signs(signs, fields, readonly(couplings), sweeps)
    np.testing.assert_array_equal(signs, expected)
    np.testing.assert_array_equal(fields, targets - signs @ couplings)
