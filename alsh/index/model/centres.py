"""The centres of the cells, and of their groups."""

from dataclasses import dataclass

import numpy as np

from alsh.index.model.projection import multiply, projection_columns
from alsh.index.model.subspace import Subspace
from alsh.kernels.common.projection import Projection
from alsh.support.arrays import Cells, Matrix, Vectors

UNUSED = 1e18  # the lengths of a centre that only fills up its group, so that it is never nearest


def centre_lengths(centres: Vectors, *metrics: Matrix) -> Matrix:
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

    affinity: Matrix
    projection: Projection
    lengths: Matrix
    groups: "Centres | None" = None

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def group_cells(self) -> int:
        """The cells in each group, or 0."""
        return len(self) // len(self.groups) if self.groups else 0

    @property
    def nbytes(self) -> int:
        own = self.projection.panels.nbytes + self.projection.steps.nbytes + self.lengths.nbytes
        return own + (self.groups.nbytes if self.groups else 0)

    def nearest(self, places: Vectors, subspace: Subspace) -> Cells:
        """The cell of each place."""
        pulls = subspace.expand(subspace.reduce(places) @ self.affinity)
        products = multiply(self.projection, pulls)[:, : len(self)]
        return np.argmax(products - self.lengths[:, 2] ** 2 / 2, axis=1)

    def rows(self, cells: Cells, dimensions: int) -> Vectors:
        """The centre of each of some cells."""
        distinct, each = np.unique(cells, return_inverse=True)
        return projection_columns(self.projection, distinct, dimensions)[each]
