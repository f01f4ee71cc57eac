"""From a recall that the caller names to the effort that delivers it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array

KS = (1, 10, 100)
# A ladder's columns. `BOUND` is a lower confidence bound on the recall, and rises with each row.
BOUND, RECALL, BLOCKS, ROWS, PROBE_THRESHOLD, BOUND_SLACK, RERANK_SLACK = range(7)
COLUMNS = 7
EVERY_BLOCK = 1e9  # as a breadth


class OperatingPoint(NamedTuple):
    """An effort, the recall measured with it, and what a query then reads."""

    params: SearchParams
    recall: float
    blocks: float
    rows: float
    suffices: bool


@dataclass(frozen=True)
class RecallCurves:
    """Measured efforts for each of `KS`, and the `wary` ones.

    The former rely on where the best items usually are. A filter can void that, so wary efforts
    visit by a bound on each block instead, and were measured with the best items excluded.
    """

    plain: tuple[Array, ...]
    filtered: Array
    _known: dict[tuple[int, float, bool, float], OperatingPoint] = field(
        default_factory=dict, init=False
    )

    def point(self, k: int, recall: float, filtered: bool, churn: float) -> OperatingPoint:
        """The least effort that was shown to deliver `recall`, or else the greatest.

        `upset` is the share of the answers that have changed since the ladders were measured.
        """
        point = self._known.get((k, recall, filtered, churn))
        if point is None:
            if len(self._known) > 256:
                self._known.clear()
            point = self._interpolate(k, recall, filtered)
            if churn and not filtered:
                raised = self._interpolate(k, _with_allowance(recall, churn), False)
                routed = raised.suffices and raised.params.probe_threshold < EVERY_BLOCK
                if routed:
                    point = raised._replace(recall=point.recall)
                else:
                    point = self._interpolate(k, recall, True)
            self._known[k, recall, filtered, churn] = point
        return point

    def _interpolate(self, k: int, recall: float, filtered: bool) -> OperatingPoint:
        points = np.array([_climb(curve, recall) for curve in self.plain])
        if k >= KS[-1] or k in KS:
            row = points[KS.index(min(k, KS[-1]))]
        else:
            above = np.searchsorted(KS, k)
            low, high = points[above - 1], points[above]
            share = np.log(k / KS[above - 1]) / np.log(KS[above] / KS[above - 1])
            # Lean towards the greater effort, since nothing was measured in between.
            lean = np.sqrt(np.where(high > low, share, 1 - share))
            row = np.minimum(low, high) + lean * np.abs(high - low)
            row[:BLOCKS] = np.minimum(low, high)[:BLOCKS]
        if filtered or k > KS[-1]:
            other = _climb(self.filtered, recall)
            row = np.concatenate([np.minimum(row, other)[:BLOCKS], np.maximum(row, other)[BLOCKS:]])
        bound, measured, blocks, rows, *params = row.tolist()
        return OperatingPoint(
            SearchParams(*params), measured, blocks, max(rows, k), bound >= recall - 1e-9
        )


def _with_allowance(recall: float, churn: float) -> float:
    """The recall to aim at, so that `recall` is left once the changed answers are counted.

    New items need not lie where the rule expects answers. When they drift away from the old ones,
    an effort that misses a share m of the old answers misses about √m of the new. Halving the
    misses at most keeps the highest recalls affordable, where that is too gloomy.
    """
    misses = 1 - recall
    root = 2 * misses / (churn + np.sqrt(churn**2 + 4 * (1 - churn) * misses))
    return float(1 - max(root**2, misses / 2))


def _climb(curve: Array, recall: float) -> Array:
    above = int(np.searchsorted(curve[:, BOUND], recall))
    if above in (0, len(curve)) or curve[above, PROBE_THRESHOLD] >= EVERY_BLOCK:
        return curve[min(above, len(curve) - 1)]
    low, high = curve[above - 1], curve[above]
    return low + (high - low) * (recall - low[BOUND]) / (high[BOUND] - low[BOUND])
