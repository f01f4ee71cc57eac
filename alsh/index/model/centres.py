"""The centres of the cells."""

from dataclasses import dataclass

import numpy as np

from alsh.index.model.projection import pack_projection, projection_columns
from alsh.kernels.common.projection import Projection, Space, project_queries
from alsh.kernels.common.scoring import INNER_PRODUCT
from alsh.support.checks import Array, readonly


def centre_lengths(centres: Array, *metrics: Array) -> Array:
    """A row for each centre: its plain length, then its length in each metric."""
    squares = [np.einsum("ij,ij->i", centres @ metric, centres) for metric in metrics]
    return np.sqrt(np.maximum(np.column_stack([np.sum(centres**2, axis=1), *squares]), 0))


@dataclass(frozen=True)
class Centres:
    """The columns of a projection, so that items and queries see the same rounded centres.

    An item belongs to the centre that is nearest in the metric `affinity`. `lengths` has each
    centre's plain length, and those in the code's metric and in `affinity`.
    """

    affinity: Array
    projection: Projection
    lengths: Array

    @classmethod
    def of(cls, centres: Array, code_metric: Array, affinity: Array) -> "Centres":
        lengths = centre_lengths(centres, code_metric, affinity)
        return cls(affinity, pack_projection(centres), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.projection, self.lengths))

    def nearest(self, places: Array) -> Array:
        """The cell of each place."""
        dimensions = places.shape[1]
        plain = Space(INNER_PRODUCT, np.zeros(dimensions), np.ones(dimensions))
        products, units = project_queries(plain, self.projection, readonly(places @ self.affinity))
        products = products[:, : len(self)] * units[:, 1:].astype(np.float32)
        return np.argmax(products - self.lengths[:, 2] ** 2 / 2, axis=1)

    def residuals(self, places: Array, cells: Array) -> Array:
        """Each place less the centre of its cell."""
        distinct, each = np.unique(cells, return_inverse=True)
        return places - projection_columns(self.projection, distinct, places.shape[1])[each]
