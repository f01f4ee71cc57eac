"""Coordinates in which each metric ranks by inner product, with items of about unit length."""

from dataclasses import dataclass

import numpy as np

from alsh.codes.vector.exact import lengths
from alsh.support.checks import Array
from alsh.support.metrics import unit_rows

_FARTHEST = 1e15  # a vector beyond this is drawn in, so that squares of lengths stay finite


@dataclass(frozen=True)
class Frame:
    """With `y = (x - origin) / scale`, an item stands at y, and a query at its own direction.

    Cosine scales items to unit length first. L2 has two more coordinates: with
    `h = (1 - |y|²) / 2`, an item is `[y, h, 0]` and a query is along `[y, 1, h]`. The last changes
    no product; it lets a construction treat queries just as it treats items.
    """

    metric: str
    origin: Array
    scale: float

    @classmethod
    def around(cls, items: Array, metric: str) -> "Frame":
        rows = items.astype(np.float64)
        if metric == "cosine":
            rows = unit_rows(rows)
        origin = rows.mean(axis=0)
        spread = lengths(rows - origin)
        return cls(metric, origin, float(np.median(spread[spread > 0])) if spread.any() else 1.0)

    @property
    def size(self) -> int:
        return len(self.origin) + 2 * (self.metric == "l2")

    @property
    def scoring(self) -> slice:
        """The coordinates that make up a product."""
        return slice(len(self.origin) + (self.metric == "l2"))

    def place_items(self, vectors: Array) -> Array:
        if self.metric == "cosine":
            vectors = unit_rows(vectors.astype(np.float64))
        y = self._shifted(vectors)
        if self.metric != "l2":
            return y
        return np.hstack([y, (1 - lengths(y) ** 2) / 2, np.zeros((len(y), 1))])

    def place_queries(self, vectors: Array) -> Array:
        if self.metric != "l2":
            return unit_rows(vectors.astype(np.float64))
        y = self._shifted(vectors)
        squares = lengths(y) ** 2
        return np.hstack([y, np.ones((len(y), 1)), (1 - squares) / 2]) / np.sqrt(1 + squares)

    def _shifted(self, vectors: Array) -> Array:
        y = vectors - self.origin
        y /= np.maximum(self.scale, lengths(y) / _FARTHEST)
        return y
