"""Recall curves: the search parameters that were measured to deliver each recall."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array

KS: tuple[int, ...] = (1, 10, 100)
# A curve has a row for each operating point, and these columns followed by the `SearchParams`.
# `BOUND` is a lower confidence bound on the recall, and rises with each row.
BOUND, RECALL, BLOCKS, ROWS, PARAMS = range(5)
COLUMNS = PARAMS + len(SearchParams._fields)
EVERY_BLOCK = 1e9  # as a probe threshold
SWEEP = SearchParams(EVERY_BLOCK, 0.0, 0.0, EVERY_BLOCK, reach=0.0)
# Two points are far apart beyond this factor in their misses, or this difference in their recall.
_MAX_STEP, _MAX_GAP = 2.4, 0.1
_ROUNDING = 1e-9  # of an interpolated bound


class OperatingPoint(NamedTuple):
    """Search parameters, the recall measured with them, and what a query then reads."""

    params: SearchParams
    recall: float
    blocks: float
    rows: float
    suffices: bool


def nearest_ks(k: float) -> slice:
    """The places in `KS` of k itself, or of the nearest on either side."""
    above = min(int(np.searchsorted(KS, k)), len(KS) - 1)
    return slice(above - (k < KS[above]), above + 1)


@dataclass(frozen=True)
class RecallCurves:
    """A curve for each of `KS`."""

    each: tuple[Array, ...]

    def point(self, k: float, recall: float, cautious: bool = True) -> OperatingPoint:
        """The cheapest point that was shown to deliver `recall`, or else the last.

        Nothing was measured between two of `KS`. There a `cautious` point leans towards the
        greater parameters.
        """
        row, *above = (_row_at(curve, recall) for curve in self.each[nearest_ks(k)])
        if above:
            (high,), (first, second) = above, KS[nearest_ks(k)]
            share = np.log(k / first) / np.log(second / first)
            lean = np.where(high > row, share, 1 - share) ** (0.5 if cautious else 1)
            lean[:BLOCKS] = 0
            row = np.minimum(row, high) + lean * np.abs(high - row)
        bound, measured, blocks, rows, *params = row.tolist()
        suffices = bound >= recall - _ROUNDING
        return OperatingPoint(SearchParams(*params), measured, blocks, max(rows, k), suffices)


def far_apart(low: Array, high: Array) -> bool:
    """Whether nothing can be inferred between two rows: the recall may jump anywhere on the way."""
    before, after = 1 - low[BOUND], 1 - high[BOUND]
    return bool(before > min(_MAX_STEP * after, after + _MAX_GAP))


def _row_at(curve: Array, recall: float) -> Array:
    above = int(np.searchsorted(curve[:, BOUND], recall))
    if above in (0, len(curve)) or curve[above, PARAMS] >= EVERY_BLOCK:
        return curve[min(above, len(curve) - 1)]
    low, high = curve[above - 1], curve[above]
    # From a probe threshold of 0, too, the recall stays flat for much of the way.
    if far_apart(low, high) or low[PARAMS] == 0 < high[PARAMS]:
        return high
    # The misses fall by about the same factor for each equal step of the parameters.
    (first, second), wanted = (
        np.log(1 + _ROUNDING - curve[[above - 1, above], :BLOCKS]),
        np.log(1 + _ROUNDING - recall),
    )
    share = (wanted - first[BOUND]) / (second[BOUND] - first[BOUND])
    row = low + share * (high - low)
    row[:BLOCKS] = recall, max(1 - np.exp(first[RECALL] + share * (second - first)[RECALL]), recall)
    return row
