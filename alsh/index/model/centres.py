"""The centres of the cells, and of their groups."""

from dataclasses import dataclass

import numpy as np

from alsh.index.model.projection import projection_columns
from alsh.index.model.subspace import Subspace
from alsh.kernels.common.projection import Projection, Space, project_queries
from alsh.kernels.common.scoring import INNER_PRODUCT
from alsh.support.checks import Array, readonly

UNUSED = 1e18  # the lengths of a centre that only fills up its group, so that it is never nearest


def centre_lengths(centres: Array, *metrics: Array) -> Array:
    """A row for each centre: its plain length, then its length in each metric."""
    squares = [np.einsum("ij,ij->i", centres @ metric, centres) for metric in metrics]
    return np.sqrt(np.maximum(np.column_stack([np.sum(centres**2, axis=1), *squares]), 0))


@dataclass(frozen=True)
class Centres:
    """The columns of a projection, so that items and queries see the same rounded centres.

    An item belongs to the centre that is nearest in the metric `affinity` on the subspace.
    `lengths` has each centre's plain length there, and those in the code's metric and `affinity`.
    If there are `groups`, those are the centres of equally many consecutive cells.
    """

    affinity: Array
    projection: Projection
    lengths: Array
    groups: "Centres | None" = None

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def group_cells(self) -> int:
        """The cells in each group, or 0."""
        return len(self) // len(self.groups) if self.groups else 0

    @property
    def nbytes(self) -> int:
        own = sum(array.nbytes for array in (*self.projection, self.lengths))
        return own + (self.groups.nbytes if self.groups else 0)

    def nearest(self, places: Array, subspace: Subspace) -> Array:
        """The cell of each place."""
        dimensions = places.shape[1]
        plain = Space(INNER_PRODUCT, np.zeros(dimensions), np.ones(dimensions))
        pulls = subspace.expand(subspace.reduce(places) @ self.affinity)
        products, units = project_queries(plain, self.projection, readonly(pulls))
        products = products[:, : len(self)] * units[:, 1:].astype(np.float32)
        return np.argmax(products - self.lengths[:, 2] ** 2 / 2, axis=1)

    def rows(self, cells: Array, dimensions: int) -> Array:
        """The centre of each of some cells."""
        distinct, each = np.unique(cells, return_inverse=True)
        return projection_columns(self.projection, distinct, dimensions)[each]
