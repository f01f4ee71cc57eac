"""Matrices rounded and laid out for the kernels to multiply queries by."""

import numpy as np

from alsh.kernels.common.projection import (
    COARSE,
    LENGTH,
    MIDDLE,
    NARROW,
    PANEL,
    WIDE,
    Projection,
    project_rows,
)
from alsh.support.arrays import Cells, Matrix, Reals, Vectors
from alsh.support.buffers import aligned_zeros

_MIN_STEP = 1e-30  # a column that is shorter counts as zero, before float32 underflows
# For the narrow widths: the fewest entries that repay them, and the error that is allowed, as a
# share of the deviation of what the scan estimates from the products. The codes' own error is a
# third of that deviation or more.
_TOLERANCES = {COARSE: (1 << 15, 0.16), NARROW: (1 << 14, 0.05)}
_MIN_COARSE_DIMENSIONS = 192  # shorter queries take longer to round again than that saves
_COARSE_STEPS = (
    0.3,
    0.36,
    0.44,
    0.55,
    0.7,
    1.0,
)  # that are tried, in root mean squares of a column
_DTYPES = {NARROW: np.int8, WIDE: np.int16}


def panels_shape(dimensions: int, count: int, width: int) -> tuple[int, int, int]:
    """The shape of the panels for `count` columns. `width` is `COARSE`, `NARROW` or `WIDE`."""
    return (
        -(-count // PANEL),
        (dimensions + -dimensions % (8 if width == COARSE else 2)) // 2,
        width,
    )


def pack_projection(columns: Matrix, width: int = WIDE) -> Projection:
    """The projection whose columns are the rows of this matrix."""
    count, dimensions = columns.shape
    panels = aligned_zeros(panels_shape(dimensions, count, width), np.int8)
    wholes = np.zeros((len(panels) * PANEL, 2 * panels.shape[1]), _DTYPES.get(width, np.uint8))
    steps, exact = np.zeros(len(wholes), np.float32), _steps(columns, width)
    steps[:count] = np.where(exact > _MIN_STEP, exact, 0)
    scaled = columns / np.where(steps > 0, steps, np.inf)[:count, None]
    wholes[:count, :dimensions] = _levels(scaled) if width == COARSE else np.rint(scaled)
    if width == COARSE:
        halves = wholes.reshape(len(panels), PANEL, -1, 2, 4)
        pieces = halves[:, :, :, 0] | halves[:, :, :, 1] << 4
    else:
        pieces = wholes.reshape(len(panels), PANEL, panels.shape[1], 2)
    pieces = pieces.transpose(0, 2, 1, 3)
    panels.view(wholes.dtype).reshape(pieces.shape)[:] = pieces
    return make_projection(panels, steps)


def _levels(scaled: Matrix) -> Matrix:
    return np.clip(np.rint(scaled + MIDDLE), 0, 2 * MIDDLE)


def _steps(columns: Matrix, width: int) -> Reals:
    lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns, dtype=np.float64))
    if width == WIDE:
        return lengths / LENGTH
    if width == NARROW:
        return np.abs(columns).max(axis=1) / np.iinfo(np.int8).max
    typical = lengths / columns.shape[1] ** 0.5
    scaled = (columns / np.maximum(typical, _MIN_STEP)[:, None]).astype(np.float32)
    errors = [
        np.square((_levels(scaled / step) - MIDDLE) * step - scaled).sum(axis=1)
        for step in _COARSE_STEPS
    ]
    return typical * np.take(_COARSE_STEPS, np.argmin(errors, axis=0))


def make_projection(panels: Matrix, steps: Reals) -> Projection:
    return Projection(len(steps), panels.shape[1], panels.shape[2], panels, steps)


def narrowest_projection(
    columns: Matrix, queries: Vectors, deviations: Reals | float
) -> Projection:
    """In 4 or 8 bits, so that a lone query reads less, unless the `queries` would notice.

    `deviations` are those of what is estimated from each column's products, or from all.
    """
    units = np.maximum(np.ravel(deviations), _MIN_STEP).astype(np.float64)
    for width, (fewest, tolerance) in _TOLERANCES.items():
        if columns.size >= fewest and (
            width > COARSE or columns.shape[1] >= _MIN_COARSE_DIMENSIONS
        ):
            narrow = pack_projection(columns, width)
            errors = multiply(narrow, queries)[:, : len(columns)] - queries @ columns.T
            if np.mean(np.square(errors / units)) <= tolerance**2:
                return narrow
    return pack_projection(columns)


def root_mean_product(queries: Vectors, rows: Matrix) -> float:
    """The root mean square of the queries' products with the rows."""
    return float(np.sqrt(np.mean(np.square(queries @ rows.T, dtype=np.float64))))


def projection_columns(projection: Projection, columns: Cells, dimensions: int) -> Matrix:
    """Some columns of a projection, as rows."""
    panels, homes = projection.panels, (columns // PANEL, slice(None), columns % PANEL)
    if projection.width == COARSE:
        packed = panels.view(np.uint8).reshape(len(panels), -1, PANEL, 4)[homes]
        pieces = np.concatenate([packed & 15, packed >> 4], axis=2) - np.float32(MIDDLE)
    else:
        pieces = panels.view(_DTYPES[projection.width]).reshape(*panels.shape[:2], PANEL, 2)[homes]
    wholes = pieces.reshape(len(columns), 2 * projection.height)[:, :dimensions]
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
