"""An upper bound on every labelling's agreement, from any guess at the dual solution.

With at most k labels, `K = t·G - (t - 1)` for `t = 2 - 2/k` and some `G ⪰ 0` with unit diagonal.
So for any symmetric C, any y and any positive d,

    ⟨W, K⟩ ≤ Σ|W - C| - (t - 1)·ΣC + t·(Σy + Σd·λmax((C - diag y) / √(d dᵀ))).

A poor guess makes the bound loose, never wrong.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from alsh.factor.algebra import EPSILON
from alsh.support.checks import Array

DENSE_NODES = 1500  # up to here, λmax comes from LAPACK
FAILURE = 1e-12  # beyond, the chance that its bound is wrong
LANCZOS_STEPS = 150
DEGREE = 600  # the bound on λmax is loose by about (18 / DEGREE)² of the spectrum's width


class Relaxed(NamedTuple):
    """A relaxation's answer: a vector for each node, and the dual guess."""

    vectors: Array
    C: Any
    y: Array


def certify(W: Any, relaxed: Relaxed, t: float, rng: np.random.Generator) -> float:
    """A number that `⟨W, K⟩` does not exceed for any labelling K."""
    C, y = relaxed.C, relaxed.y
    degrees = abs(W).sum(axis=1)
    d = degrees + 0.05 * degrees.mean()
    scaling = sparse.diags_array(d**-0.5)
    top = eigenvalue_bound(scaling @ (C - sparse.diags_array(y)) @ scaling, rng)
    bound = abs(W - C).sum() - (t - 1) * C.sum() + t * (y.sum() + d.sum() * top)
    rounding = 16 * len(y) * EPSILON * (d.sum() + abs(C).sum() + np.abs(y).sum())
    return float(bound + rounding)


def eigenvalue_bound(M: Any, rng: np.random.Generator) -> float:
    """At least the largest eigenvalue of a sparse symmetric matrix, but for `FAILURE`."""
    if M.shape[0] <= DENSE_NODES:
        return float(np.linalg.eigvalsh(M.toarray())[-1])
    low, high = _ritz_range(M, rng)
    return chebyshev_bound(M, low - 0.02 * (high - low) - 1e-9, high, rng)


def _ritz_range(M: Any, rng: np.random.Generator) -> tuple[float, float]:
    """Lanczos's estimates of the extreme eigenvalues. They err inwards, so they bound nothing."""
    vector, previous = rng.standard_normal(M.shape[0]), np.zeros(M.shape[0])
    vector /= np.linalg.norm(vector)
    diagonal, lengths = [], [0.0]
    for _ in range(LANCZOS_STEPS):
        following = M @ vector - lengths[-1] * previous
        diagonal.append(vector @ following)
        following -= diagonal[-1] * vector
        lengths.append(float(np.linalg.norm(following)))
        if lengths[-1] < 1e-10:
            break
        previous, vector = vector, following / lengths[-1]
    values = linalg.eigvalsh_tridiagonal(np.array(diagonal), np.array(lengths[1:-1]))
    return float(values[0]), float(values[-1])


def chebyshev_bound(M: Any, low: float, high: float, rng: np.random.Generator) -> float:
    """A bound on λmax for any `low < high`, and a close one if they enclose the spectrum.

    Let T be the Chebyshev polynomial of that interval, and x Gaussian. Then `|T(M)x|` is at least
    `|T(λmax)|` times x's part along the top eigenvector, which is below `FAILURE` with a chance
    below `FAILURE`. That limits T(λmax), and T only grows beyond `high`.
    """
    middle, half = (high + low) / 2, (high - low) / 2
    doubled = (M - middle * sparse.eye_array(M.shape[0])) * (2 / half)
    previous = rng.standard_normal(M.shape[0])
    vector, growth = doubled @ previous / 2, 0.0
    for _ in range(DEGREE - 1):
        previous, vector = vector, doubled @ vector - previous
        if (length := np.linalg.norm(vector)) > 1e50:
            previous, vector, growth = previous / length, vector / length, growth + np.log(length)
    growth += np.log(max(float(np.linalg.norm(vector)), FAILURE) * 2 / FAILURE)
    return float(middle + half * np.cosh(growth / DEGREE))
