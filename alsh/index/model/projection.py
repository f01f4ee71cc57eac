"""Matrices rounded and laid out for the kernels to multiply queries by."""

import numpy as np

from alsh.kernels.common.projection import LENGTH, PANEL, Projection
from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array

_MIN_STEP = 1e-30  # a column that is shorter counts as zero, before float32 underflows


def panels_shape(dimensions: int, count: int) -> tuple[int, int, int]:
    """The shape of the panels for `count` columns."""
    return -(-count // PANEL), (dimensions + 1) // 2, PANEL


def pack_projection(columns: Array) -> Projection:
    """The projection whose columns are the rows of this matrix."""
    count, dimensions = columns.shape
    panels = aligned_zeros(panels_shape(dimensions, count), np.int32)
    wholes = np.zeros((len(panels) * PANEL, 2 * panels.shape[1]), np.int16)
    steps = np.zeros(len(wholes), np.float32)
    exact = np.sqrt(np.einsum("ij,ij->i", columns, columns, dtype=np.float64)) / LENGTH
    steps[:count] = np.where(exact > _MIN_STEP, exact, 0)
    wholes[:count, :dimensions] = np.rint(
        columns / np.where(steps > 0, steps, np.inf)[:count, None]
    )
    panels[:] = wholes.view(np.int32).reshape(len(panels), PANEL, -1).transpose(0, 2, 1)
    return Projection(panels, steps)


def projection_columns(projection: Projection, columns: Array, dimensions: int) -> Array:
    """Some columns of a projection, as rows."""
    pairs = np.ascontiguousarray(projection.panels[columns // PANEL, :, columns % PANEL])
    return pairs.view(np.int16)[:, :dimensions] * projection.steps[columns, None]
