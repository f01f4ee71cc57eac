"""Matrices rounded and laid out for the kernels to multiply queries by."""

import numpy as np

from alsh.kernels.common.projection import LENGTH, NARROW, PANEL, WIDE, Projection, project_rows
from alsh.support.arrays import Cells, Matrix, Reals, Vectors
from alsh.support.buffers import aligned_zeros

_MIN_STEP = 1e-30  # a column that is shorter counts as zero, before float32 underflows
_MIN_TO_NARROW = 1 << 14  # entries. Fewer fit the first-level cache, where widening only costs.
# Eight bits must err by less than this share of the deviation of what the scan estimates from the
# products. The codes' own error is a third of that deviation or more.
_TOLERANCE = 0.05
_DTYPES = {NARROW: np.int8, WIDE: np.int16}


def panels_shape(dimensions: int, count: int, width: int) -> tuple[int, int, int]:
    """The shape of the panels for `count` columns. `width` is `NARROW` or `WIDE`."""
    return -(-count // PANEL), (dimensions + 1) // 2, width


def pack_projection(columns: Matrix, width: int = WIDE) -> Projection:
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
    return make_projection(panels, steps)


def make_projection(panels: Matrix, steps: Reals) -> Projection:
    return Projection(len(steps), panels.shape[1], panels.shape[2] == NARROW, panels, steps)


def narrowest_projection(
    columns: Matrix, queries: Vectors, deviations: Reals | float
) -> Projection:
    """In 8 bits, which halves what a lone query reads, unless the `queries` would notice.

    `deviations` are those of what is estimated from each column's products, or from all.
    """
    if columns.size >= _MIN_TO_NARROW:
        narrow = pack_projection(columns, NARROW)
        errors = projection_columns(narrow, np.arange(len(columns)), columns.shape[1]) - columns
        units = np.maximum(np.reshape(deviations, (-1, 1)), _MIN_STEP).astype(np.float64)
        if root_mean_product(queries, errors / units) <= _TOLERANCE:
            return narrow
    return pack_projection(columns)


def root_mean_product(queries: Vectors, rows: Matrix) -> float:
    """The root mean square of the queries' products with the rows."""
    return float(np.sqrt(np.mean(np.square(queries @ rows.T, dtype=np.float64))))


def projection_columns(projection: Projection, columns: Cells, dimensions: int) -> Matrix:
    """Some columns of a projection, as rows."""
    panels = projection.panels.view(_DTYPES[projection.panels.shape[2]])
    pairs = panels.reshape(*panels.shape[:2], PANEL, 2)[columns // PANEL, :, columns % PANEL]
    wholes = pairs.reshape(len(columns), 2 * panels.shape[1])[:, :dimensions]
    return wholes * projection.steps[columns, None]


def multiply(projection: Projection, rows: Vectors) -> Matrix:
    """The products of some rows with every column. The rows are rounded as queries are."""
    count, dimensions = rows.shape
    units = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None] / LENGTH
    rounded = np.zeros((count + -count % 4, 2 * projection.height), np.int16)
    rounded[:count, :dimensions] = np.rint(rows / np.where(units > 0, units, 1))
    products = np.empty((len(rounded), projection.columns), np.float32)
    project_rows(projection, rounded, len(rounded) // 4, products)
    return products[:count] * units.astype(np.float32)
