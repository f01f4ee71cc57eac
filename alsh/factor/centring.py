"""The nuclear norm of a weighted matrix at every shift, from one decomposition.

For unit vectors a and b, since ∫ log(1 + s²/ω²) dω = πs over ω > 0,

    ‖D + δabᵀ‖* − ‖D‖* = (1/π) ∫ log((1 + δg)² + δ²h) dω,

where g = aᵀ(ω² + DDᵀ)⁻¹Db and h = ω² · aᵀ(ω² + DDᵀ)⁻¹a · bᵀ(ω² + DᵀD)⁻¹b. In log ω the integrand
is analytic within π/2 of the real line, so the trapezoid rule is exact to rounding.
"""

import numpy as np

from alsh.support.checks import Array

_STEP = 0.3
_NODES = np.exp(np.arange(-33, 33, _STEP))
_WIDTHS = _NODES * _STEP / np.pi


class Profile:
    """`‖D + δabᵀ‖*` as a function of δ, which is convex.

    `values` are the singular values of D, and `a` and `b` are given in the bases of its singular
    vectors. The left ones span a; `rest` is the squared length of b outside the right ones.
    """

    def __init__(self, values: Array, a: Array, b: Array, rest: float) -> None:
        self.norm = float(values.sum())
        values = values / self.norm
        inverse = 1 / (values**2 + _NODES[:, None] ** 2)
        self.g = inverse @ (a * b * values)
        self.h = (inverse @ a**2) * (rest + _NODES**2 * (inverse @ b**2))

    def rise(self, shift: float) -> float:
        """How much larger the norm is at `shift` than at 0."""
        shift /= self.norm
        # Far out the ratio is 1 to rounding, and its logarithm needs the difference itself.
        excess = shift * (2 * self.g + shift * (self.g**2 + self.h))
        near_one = np.log1p(np.maximum(excess, -0.5))
        logs = np.where(excess > -0.5, near_one, np.log(self._ratio(shift)))
        return self.norm * float(_WIDTHS @ logs)

    def best(self, stiffness: float = 0.0, anchor: float = 0.0) -> float:
        """The δ that minimises the norm plus `stiffness / 2 * (δ - anchor)²`."""

        def slope(shift: float) -> float:
            change = self.g * (1 + shift * self.g) + shift * self.h
            spring = stiffness * (self.norm * shift - anchor)
            return _WIDTHS @ (change / self._ratio(shift)) + spring

        from scipy.optimize import brentq  # which is slow to import

        reach = 3 + abs(anchor) / self.norm
        return self.norm * brentq(slope, -reach, reach, xtol=1e-14, disp=False)

    def _ratio(self, shift: float) -> Array:
        return np.maximum((1 + shift * self.g) ** 2 + shift**2 * self.h, 1e-300)
