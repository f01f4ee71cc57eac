"""Matrices rounded and laid out for the kernels to multiply queries by."""

import numpy as np

from alsh.kernels.common.projection import LENGTH, NARROW, PANEL, WIDE, Projection
from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array

_MIN_STEP = 1e-30  # a column that is shorter counts as zero, before float32 underflows
_MIN_TO_NARROW = 1 << 14  # entries. Fewer fit the first-level cache, where widening only costs.
# Eight bits must err by less than this share of the deviation of what the scan estimates from the
# products. The codes' own error is a third of that deviation or more.
_TOLERANCE = 0.05
_DTYPES = {NARROW: np.int8, WIDE: np.int16}


def panels_shape(dimensions: int, count: int, width: int) -> tuple[int, int, int]:
    """The shape of the panels for `count` columns. `width` is `NARROW` or `WIDE`."""
    return -(-count // PANEL), (dimensions + 1) // 2, width


def pack_projection(columns: Array, width: int = WIDE) -> Projection:
    """The projection whose columns are the rows of this matrix."""
    count, dimensions = columns.shape
    panels = aligned_zeros(panels_shape(dimensions, count, width), np.int8)
    wholes = np.zeros((len(panels) * PANEL, 2 * panels.shape[1]), _DTYPES[width])
    steps = np.zeros(len(wholes), np.float32)
    if width == WIDE:
        exact = np.sqrt(np.einsum("ij,ij->i", columns, columns, dtype=np.float64)) / LENGTH
    else:
        exact = np.abs(columns).max(axis=1) / np.iinfo(np.int8).max
    steps[:count] = np.where(exact > _MIN_STEP, exact, 0)
    wholes[:count, :dimensions] = np.rint(
        columns / np.where(steps > 0, steps, np.inf)[:count, None]
    )
    pairs = wholes.reshape(len(panels), PANEL, panels.shape[1], 2).transpose(0, 2, 1, 3)
    panels.view(wholes.dtype).reshape(pairs.shape)[:] = pairs
    return Projection(panels, steps)


def narrowest_projection(columns: Array, queries: Array, deviation: float) -> Projection:
    """In 8 bits, which halves what a lone query reads, unless the `queries` would notice."""
    if columns.size >= _MIN_TO_NARROW:
        narrow = pack_projection(columns, NARROW)
        errors = projection_columns(narrow, np.arange(len(columns)), columns.shape[1]) - columns
        if root_mean_product(queries, errors) <= _TOLERANCE * deviation:
            return narrow
    return pack_projection(columns)


def root_mean_product(queries: Array, rows: Array) -> float:
    """The root mean square of the queries' products with the rows."""
    return float(np.sqrt(np.mean(np.square(queries @ rows.T, dtype=np.float64))))


def projection_columns(projection: Projection, columns: Array, dimensions: int) -> Array:
    """Some columns of a projection, as rows."""
    panels = projection.panels.view(_DTYPES[projection.panels.shape[2]])
    pairs = panels.reshape(*panels.shape[:2], PANEL, 2)[columns // PANEL, :, columns % PANEL]
    wholes = pairs.reshape(len(columns), 2 * panels.shape[1])[:, :dimensions]
    return wholes * projection.steps[columns, None]
