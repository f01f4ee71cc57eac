"""Rough nanoseconds for each part of a query, on one AVX2 core.

The build compares designs by these, and never by a clock, so that a seed always gives one index.
"""

from typing import Any


def block(bits: int) -> float:
    """Scanning one block."""
    return 90 + 0.5 * bits


def row(dimensions: int) -> float:
    """Rescoring one row, with the shortlisting of those around it that are then ruled out."""
    return 60 + 0.27 * dimensions


def setup(dimensions: int, bits: int, cells: int, blocks: int) -> float:
    """Projecting a query, rounding its weights and rating the blocks."""
    return 900 + 0.017 * dimensions * (bits + cells) + bits + 1.3 * blocks


def scan(dimensions: int, bits: int, blocks: Any, rows: Any) -> Any:
    """Scanning so many blocks and rescoring so many rows."""
    return blocks * block(bits) + rows * row(dimensions)


def ranking(k: int) -> float:
    """Keeping k results in order, which only matters when there are thousands."""
    return k * k / 20


def exact(dimensions: int, count: int) -> float:
    """Scoring `count` rows by a matrix product, in a batch."""
    return 1000 + count * (0.6 + 0.035 * dimensions)
