"""Vectors whose hyperplane bits have exactly the expectation that a matrix asks for.

Unit vectors at cosine c give `E[K] = (2/π) arcsin c`. So an α-ALSH for Z needs the cosines
`sin(π (Z + θ) / 2α)`, with α ≥ max|Z + θ|, and such vectors exist when that matrix has a max-norm
of at most 1. Only upper bounds decide that here, so every answer is exact, however loose α is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from alsh.factor.algebra import EPSILON
from alsh.factor.ascent import ascend, uniform
from alsh.factor.weighted import SMALL, Factors, Weighted
from alsh.support.checks import Array

KRIVINE = float(np.pi / (2 * np.arcsinh(1)))  # 1.7822, which also bounds Grothendieck's constant
TOL = 1e-3
MAX_PROBES = 12  # values of α at one shift
MAX_SHIFTS = 8  # once the best is bracketed
ROUGH_STEPS = 4


class Rounding(NamedTuple):
    """`factors` multiply to `sin(π (Z + shift) / 2 alpha)`, and their upper bound is at most 1.

    No one-bit family for Z has an α below `lower`.
    """

    alpha: float
    shift: float
    factors: Factors
    lower: float


def krivine_rounding(Z: Array, center: bool) -> Rounding:
    """α = KRIVINE · ‖Z + θ‖max, for a matrix in standard units."""
    return _Search(Z, center).krivine()


def tight_rounding(Z: Array, center: bool) -> Rounding:
    """The least α that a search finds, over shifts too if centring. Z is in standard units."""
    search = _Search(Z, center)
    # No α is below the norm, or below 1. Where 1 is feasible, nothing is left to search for.
    if search.factors.upper < 1 + 2 * TOL and search.probe(1.0, 0.0) <= 1:
        return search.best
    shift = search.best_shift() if center else 0.0
    search.least_alpha(shift, search.probe)
    return search.best if search.best.alpha <= KRIVINE * search.factors.upper else search.krivine()


class _Search:
    """Tries pairs of α and θ, each from the weights of the last, and remembers the best."""

    def __init__(self, Z: Array, center: bool) -> None:
        self.Z = Z
        weighted = Weighted(Z, center=center, tol=TOL)
        self.p, self.q, self.factors = weighted.solve(uniform(Z.shape[0]), uniform(Z.shape[1]))
        self.lower = max(1.0, weighted.lower(self.p, self.q))  # the largest entry, or the norm
        self.best = Rounding(np.inf, 0.0, self.factors, self.lower)
        self.guess = self.factors.upper * 1.4

    def krivine(self) -> Rounding:
        """By the series of the sine, `‖sin(cX)‖max ≤ sinh(c) = 1` if ‖X‖max = 1 and c = asinh 1.

        Factorizing that matrix afresh takes memory linear in its entries, which the Gram matrix
        of all rows and columns in Krivine's proof would not.
        """
        alpha = KRIVINE * self.factors.upper
        while self.probe(alpha, self.factors.shift) > 1:  # only if the solver fell short
            alpha *= 1 + 10 * TOL
        return self.best

    def best_shift(self) -> float:
        """The shift with the least α, by Brent's method from that of the centred norm."""
        norm = self.probe if min(self.Z.shape) <= SMALL else self.estimate
        tried: dict[float, tuple[float, Array, Array]] = {}
        offset = 4 - self.factors.shift  # SciPy's tolerance is relative, so keep away from 0

        def alpha_at(place: float) -> float:
            alpha = self.least_alpha(place - offset, norm)
            tried[place - offset] = alpha, self.p, self.q
            return alpha

        minimize_scalar(alpha_at, bracket=(4, 4.02), tol=TOL / 2, options={"maxiter": MAX_SHIFTS})
        shift = min(tried, key=lambda shift: tried[shift][0])
        self.guess, self.p, self.q = tried[shift]
        return shift

    def estimate(self, alpha: float, shift: float) -> float:
        """The lower bound after a few steps. It settles long before the upper bound does."""
        weighted = self._cosines(alpha, shift)
        below, _ = ascend(weighted, self.p, self.q, tol=TOL, max_steps=ROUGH_STEPS)
        self.p, self.q = below.p, below.q
        return below.lower

    def probe(self, alpha: float, shift: float) -> float:
        """An upper bound on the norm of the cosines that this pair needs."""
        self.p, self.q, factors = self._cosines(alpha, shift).solve(self.p, self.q)
        norm = factors.upper
        if 1 < norm < 1 + 32 * EPSILON:
            norm = 1.0
        if norm <= 1 and alpha < self.best.alpha:
            self.best = Rounding(float(alpha), float(shift), factors, self.lower)
        return norm

    def _cosines(self, alpha: float, shift: float) -> Weighted:
        return Weighted(np.sin((self.Z + shift) * (np.pi / 2 / alpha)), center=False, tol=TOL)

    def least_alpha(self, shift: float, norm_at: Callable[[float, float], float]) -> float:
        """The least α with a norm of at most 1: secant steps in 1/α, kept within a bracket."""
        limit = 1 / max(self.Z.max() + shift, -self.Z.min() - shift)
        feasible, infeasible = 0.0, np.inf
        last, last_norm = 0.0, 0.0
        rate = min(1 / self.guess, limit)
        for _ in range(MAX_PROBES):
            norm = norm_at(1 / rate, shift)
            feasible, infeasible = (rate, infeasible) if norm <= 1 else (feasible, rate)
            # The norm grows about as the sine of the rate does: never faster than in proportion.
            slope = np.clip((norm - last_norm) / (rate - last), norm / rate / 50, norm / rate)
            last, last_norm = rate, norm
            root = min(rate + (1 - norm) / slope, limit)
            if min(root, infeasible) <= feasible * (1 + TOL):
                break
            rate = root if root == limit else root * (1 - TOL / 3)
            if not feasible < rate < infeasible:
                rate = (feasible + infeasible) / 2
        self.guess = 1 / (feasible or rate)
        return self.guess
