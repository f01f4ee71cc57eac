import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.fitting.descent import column_squares, descend


@given(st.integers(1, 9), st.integers(1, 70), st.integers(0, 99))
def test_a_step_matches_numpy(rows, columns, seed):
    rng = np.random.default_rng(seed)
    weights, velocity, gradient = rng.standard_normal((3, rows, columns), np.float32)
    steps = rng.random(columns)
    speeds = 0.9 * velocity + 0.1 * gradient
    moved = weights - steps * speeds
    squares = descend(weights, velocity, gradient, 0.9, steps)
    np.testing.assert_allclose(velocity, speeds, atol=1e-6)
    np.testing.assert_allclose(weights, moved, atol=1e-6)
    np.testing.assert_allclose(squares, (weights.astype(np.float64) ** 2).sum(axis=0))
    np.testing.assert_allclose(column_squares(weights), squares)


def test_squares_do_not_overflow_and_speeds_do_not_turn_subnormal():
    np.testing.assert_allclose(column_squares(np.full((2, 1), 1e30, np.float32)), 2e60, rtol=1e-6)
    weights, velocity, gradient = np.float32([[[1]], [[1.2e-38]], [[0]]])
    descend(weights, velocity, gradient, 0.9, np.ones(1))
    assert velocity[0, 0] == 0
