"""Bring a similarity matrix to a standard size, so that every tolerance can be absolute."""

from typing import Any, NamedTuple

import numpy as np

from alsh.support.checks import Array, as_flag, as_matrix

LARGEST = 1e300  # a norm or an α may be some thousand times the largest entry


class Units(NamedTuple):
    """`sim == scale * matrix + middle`. The largest entry of `matrix` is ±1, or else all are 0."""

    matrix: Array
    scale: float
    middle: float

    def theta(self, shift: float) -> float:
        """The shift of `sim` that matches a shift of `matrix`."""
        return float(self.scale * shift - self.middle) + 0.0  # never -0.0


def in_units(sim: Any, center: Any) -> Units:
    """Check a caller's `sim` and `center`, and take out the scale and, if centring, the middle."""
    center = as_flag(center, "center")
    sim = as_matrix(sim, "sim", dtype=np.float64)
    least, most = float(sim.min()), float(sim.max())
    if max(-least, most) > LARGEST:
        row, column = np.argwhere(np.abs(sim) > LARGEST)[0]
        raise ValueError(
            f"sim has {sim[row, column]} in row {row}, column {column}; "
            f"expected magnitudes up to {LARGEST}"
        )
    middle = (least + most) / 2 if center else 0.0
    scale = max(middle - least, most - middle)
    return Units((sim - middle) / (scale or 1), scale, middle)
