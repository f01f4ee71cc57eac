"""Penalties on the lengths of A's columns, applied by exact proximal steps."""

from typing import NamedTuple

import numpy as np

from alsh.support.checks import Array

PENALTIES = (None, "l21", "l2inf")


class Penalty(NamedTuple):
    """`weight` times the sum of the lengths ("l21") or the square of the longest ("l2inf")."""

    kind: str | None
    weight: float
    cap: float  # no length may exceed this

    def shrink(self, lengths: Array, steps: Array) -> Array:
        """The new lengths n that minimise `penalty(n) + Σ (n - lengths)² / (2 * steps)`."""
        if self.kind == "l21":
            lengths = np.maximum(lengths - self.weight * steps, 0)
        elif self.kind == "l2inf" and self.weight:
            # The level r solves 2 * weight * r = Σ relu(lengths - r) / steps. A sum over only the
            # longest few columns gives at most r, and the right few give r itself.
            order = np.argsort(-lengths)
            pulls = 1 / steps[order]
            levels = np.cumsum(pulls * lengths[order]) / (2 * self.weight + np.cumsum(pulls))
            lengths = np.minimum(lengths, levels.max())
        return np.minimum(lengths, self.cap)
