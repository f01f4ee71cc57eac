"""Rough nanoseconds for each part of a lone query, on one core. `bench.profile` measures them.

The build compares designs by these, and never by a clock, so that a seed always gives one index.
"""

from typing import Any

import numpy as np

_CACHED_BITS = 1 << 26  # 8 MiB, a core's share of a last-level cache
_LIST = 100  # following one neighbour list, mostly the wait for its sketches
_RATING = 4  # the blocks of one centre


def columns(dimensions: int, count: Any) -> Any:
    """Multiplying a query by so many centres, or columns of the decoder."""
    return count * (1 + 0.012 * dimensions)


def rated_centres(cells: int, visits: float) -> float:
    """The centres that a query multiplies where cells are in groups: all of the groups', and those
    of about as many groups as it visits blocks."""
    each = max((cells / 6) ** 0.5, 32)
    return min(cells / each + each * (3 + visits / 2), cells)


def usual_bits(dimensions: int) -> int:
    """A length of code that is seldom far from the best."""
    return int(np.clip(dimensions, 128, 384))


def weights(dimensions: int, bits: int) -> float:
    """Projecting a query, and rounding its weights."""
    return columns(dimensions, bits) + bits


def block(bits: int, items: int) -> float:
    """Scanning one block of an index, whose codes may be too many to stay in cache."""
    return 100 + bits * (0.6 if items * bits <= _CACHED_BITS else 1.4)


def sketch(dimensions: int) -> float:
    """Scoring one sketch, with the shortlisting of those around it that are then ruled out."""
    return 22 + 0.045 * dimensions


def row(dimensions: int) -> float:
    """Scoring one vector, likewise."""
    return 30 + 0.2 * dimensions


def search(dimensions: int, bits: int, items: int, counts: Any) -> Any:
    """A search that reads the `COUNTS` of the kernel, less what every search costs."""
    centres, blocks, sketches, lists, rows = counts
    reading = sketches * sketch(dimensions) + lists * _LIST + rows * row(dimensions)
    return columns(dimensions, centres) + _RATING * centres + blocks * block(bits, items) + reading


def shares(dimensions: int, rows: float) -> tuple[float, float, float]:
    """A sketch, a list and a row, each as a share of so many rows."""
    whole = float(max(rows, 1) * row(dimensions))
    return sketch(dimensions) / whole, _LIST / whole, row(dimensions) / whole


def ranking(k: int) -> float:
    """Keeping k results in order, which only matters when there are thousands."""
    return k * k / 20


def exact(dimensions: int, count: int) -> float:
    """Scoring `count` rows by a matrix product, in a batch."""
    return 1000 + count * (0.5 + 0.025 * dimensions)
