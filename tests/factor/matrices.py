"""Matrices with known norms, and a check of a factorization that is independent of the solvers."""

import numpy as np
from pytest import approx
from scipy.optimize import minimize_scalar

# The example of Neyshabur, Makarychev and Srebro (2014), in tenths.
PAPER = (
    np.array(
        [
            [10, 9, -2, -2, -2, -1, 0],
            [9, 10, -1, -1, -2, -1, 0],
            [-2, -1, 10, 9, 5, 6, 3],
            [-2, -1, 9, 10, 5, 3, 4],
            [-2, -2, 5, 5, 10, 7, 7],
            [-1, -1, 6, 4, 7, 10, 9],
            [0, 0, 3, 4, 7, 9, 10],
        ]
    )
    / 10
)
CORNER = np.array([[1.0, 1], [1, -1]])


def clusters(count):
    return 2 * np.eye(count) - 1


def awkward_matrices():
    generator = np.random.default_rng(0)
    return {
        "zero": np.zeros((3, 4)),
        "constant": np.full((3, 4), -2.5),
        "single": np.array([[3.0]]),
        "row": np.array([[1.0, -2, 7, 0]]),
        "column": np.array([[1.0], [-2], [7]]),
        "rank one": np.outer([1, -2, 0.5], [3, 0, -1, 2]),
        "duplicates": generator.normal(size=(3, 3))[[0, 1, 0, 2, 1]][:, [0, 0, 1, 2]],
    }


def assert_certified(sim, factors, *, center=False):
    """The factors give `sim` and `upper`, and the weights give `lower`."""
    size = np.abs(sim).max() or 1.0
    assert np.abs(factors.U @ factors.V.T - factors.theta - sim).max() <= 1e-9 * size
    longest = [np.linalg.norm(side, axis=1).max() for side in (factors.U, factors.V)]
    assert factors.upper == approx(np.prod(longest), abs=1e-12 * size)
    p, q = factors.row_weights, factors.column_weights
    assert min(p.min(), q.min()) >= 0
    assert (p.sum(), q.sum()) == approx((1, 1), abs=1e-12)

    def dual(shift):
        return np.linalg.svdvals(np.sqrt(np.outer(p, q)) * (sim / size + shift)).sum()

    if center:
        least = minimize_scalar(lambda x: dual(x - 9), (8, 10), method="golden", tol=1e-12).fun
    else:
        least = dual(0)
        assert factors.theta == 0
    assert factors.lower == approx(size * least, abs=1e-9 * size)
