"""Rough nanoseconds for each part of a lone query, on one core. `python -m bench profile` has them.

The build compares designs by these, and never by a clock, so that a seed always gives one index.
"""

from typing import TypeVar

import numpy as np

from alsh.index.model.sketcher import sketch_shape
from alsh.support.arrays import Reals

Count = TypeVar("Count", float, Reals)

_CACHED_BITS = 1 << 26  # 8 MiB, a core's share of a last-level cache
_LIST = 100  # following one neighbour list, mostly the wait for its sketches
_RATING = 2  # the blocks of one centre
ROUND = 300  # choosing a round's blocks, and asking the rule


def columns(dimensions: int, count: Count) -> Count:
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
    return columns(dimensions, float(bits)) + bits


def block(bits: int, items: int) -> float:
    """Scanning one block of an index, whose codes may be too many to stay in cache."""
    return 100 + bits * (0.6 if items * bits <= _CACHED_BITS else 1.4)


def sketch(dimensions: int) -> float:
    """Scoring one sketch, with the shortlisting of those around it that are then ruled out."""
    bits, width = sketch_shape(dimensions)
    return 15 + 0.085 * width * bits / 8


def row(dimensions: int) -> float:
    """Scoring one vector, likewise."""
    return 30 + 0.2 * dimensions


def search(dimensions: int, bits: int, items: int, counts: Reals) -> Reals:
    """Searches that read so many centres, blocks, sketches, lists and rows, along the last axis."""
    prices = columns(dimensions, 1.0) + _RATING, block(bits, items), sketch(dimensions), _LIST
    return weights(dimensions, bits) + counts @ np.array([*prices, row(dimensions)])


def ranking(k: int) -> float:
    """Keeping k results in order, which only matters when there are thousands."""
    return k * k / 100


def exact(dimensions: int, count: int) -> float:
    """Scoring `count` rows by a matrix product, in a batch."""
    return 1000 + count * (0.5 + 0.02 * dimensions)
