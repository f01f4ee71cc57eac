"""From vectors to their factors, and from factors to the sides of hyperplanes.

Every sum runs in one order, so a row gets the same result in any batch and on any machine.
"""

import numpy as np

from alsh.kernels.common.lanes import lanes_at_least, load, peek, splat, store
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

CUTS, COLUMNS = 16, 8  # in a panel of float32 hyperplanes, and in one of a float64 matrix
_TILE = 64  # rows that meet each panel while it is in the cache


def in_panels(matrix: Array, width: int) -> Array:
    """A matrix as (panels, rows, `width`), filled up with columns of zeros."""
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % width)))
    return np.ascontiguousarray(padded.reshape(len(matrix), -1, width).transpose(1, 0, 2))


def plane_panels(planes: Array) -> Array:
    """Panels of hyperplanes, with each eight reversed, since a byte's first bit is its highest."""
    panels = in_panels(planes, CUTS)
    return np.ascontiguousarray(panels[..., np.arange(CUTS) ^ 7])


@kernel
def map_rows(rows: Array, panels: Array, products: Array) -> None:
    """`products = rows @ matrix` in float64, with `COLUMNS` columns for each of its panels."""
    size, width, last = rows.shape[1], products.shape[1], len(rows) - 1
    for tile in range(0, len(rows), _TILE):
        for panel in range(len(panels)):
            for row in range(tile, min(tile + _TILE, len(rows)), 4):
                four = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
                a = b = c = d = splat(0.0, COLUMNS)
                for term in range(size):
                    values = load(panels, (panel * size + term) * COLUMNS, COLUMNS)
                    a = a + values * splat(peek(rows, four[0] * size + term), COLUMNS)
                    b = b + values * splat(peek(rows, four[1] * size + term), COLUMNS)
                    c = c + values * splat(peek(rows, four[2] * size + term), COLUMNS)
                    d = d + values * splat(peek(rows, four[3] * size + term), COLUMNS)
                for place, sums in enumerate((a, b, c, d)):
                    store(products, four[place] * width + panel * COLUMNS, sums)


@kernel
def cut_rows(rows: Array, radius: float, panels: Array, codes: Array) -> None:
    """Write the packed codes of float32 rows, each padded to the length `radius`.

    The hyperplanes, from `plane_panels`, have one more coordinate than the rows: the padding's.
    """
    size, last = rows.shape[1], len(rows) - 1
    paddings = np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        square = 0.0
        for term in range(size):
            square += np.float64(peek(rows, row * size + term)) ** 2
        paddings[row] = np.sqrt(max(radius * radius - square, 0.0))
    for tile in range(0, len(rows), _TILE):
        for panel in range(len(panels)):
            start = panel * (size + 1) * CUTS
            for row in range(tile, min(tile + _TILE, len(rows)), 4):
                four = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
                values = load(panels, start + size * CUTS, CUTS)
                a = values * splat(peek(paddings, four[0]), CUTS)
                b = values * splat(peek(paddings, four[1]), CUTS)
                c = values * splat(peek(paddings, four[2]), CUTS)
                d = values * splat(peek(paddings, four[3]), CUTS)
                for term in range(size):
                    values = load(panels, start + term * CUTS, CUTS)
                    a = a + values * splat(peek(rows, four[0] * size + term), CUTS)
                    b = b + values * splat(peek(rows, four[1] * size + term), CUTS)
                    c = c + values * splat(peek(rows, four[2] * size + term), CUTS)
                    d = d + values * splat(peek(rows, four[3] * size + term), CUTS)
                for place, sums in enumerate((a, b, c, d)):
                    signs = ~lanes_at_least(splat(np.float32(0), CUTS), sums)
                    _write_bytes(codes, four[place], panel * (CUTS // 8), signs)


@step
def _write_bytes(codes: Array, row: int, first: int, signs: int) -> None:
    for byte in range(min(CUTS // 8, codes.shape[1] - first)):
        codes[row, first + byte] = signs >> 8 * byte & 255
