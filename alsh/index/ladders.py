"""From a recall that the caller names to the effort that delivers it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from alsh.kernels.batch import Effort
from alsh.support.checks import Array

KS = (1, 10, 100)
# A ladder's columns. `BOUND` is a lower confidence bound on the recall, and rises with each row.
BOUND, RECALL, BLOCKS, ROWS, BREADTH, REACH, MARGIN = range(7)
COLUMNS = 7
EVERY_BLOCK = 1e9  # as a breadth


class Rung(NamedTuple):
    """An effort, the recall measured with it, and what a query then reads."""

    effort: Effort
    recall: float
    blocks: float
    rows: float
    suffices: bool


@dataclass(frozen=True)
class Ladders:
    """Measured efforts for each of `KS`, and the `wary` ones.

    The former rely on where the best items usually are. A filter can void that, so wary efforts
    visit by a bound on each block instead, and were measured with the best items excluded.
    """

    plain: tuple[Array, ...]
    wary: Array
    _known: dict[tuple[int, float, bool], Rung] = field(default_factory=dict, init=False)

    def rung(self, k: int, recall: float, wary: bool) -> Rung:
        """The least effort that was shown to deliver `recall`, or else the greatest."""
        rung = self._known.get((k, recall, wary))
        if rung is None:
            if len(self._known) > 256:
                self._known.clear()
            rung = self._known[k, recall, wary] = self._interpolate(k, recall, wary)
        return rung

    def _interpolate(self, k: int, recall: float, wary: bool) -> Rung:
        rungs = np.array([_climb(ladder, recall) for ladder in self.plain])
        if k >= KS[-1] or k in KS:
            row = rungs[KS.index(min(k, KS[-1]))]
        else:
            above = np.searchsorted(KS, k)
            low, high = rungs[above - 1], rungs[above]
            share = np.log(k / KS[above - 1]) / np.log(KS[above] / KS[above - 1])
            # Lean towards the greater effort, since nothing was measured in between.
            lean = np.sqrt(np.where(high > low, share, 1 - share))
            row = np.minimum(low, high) + lean * np.abs(high - low)
            row[:BLOCKS] = np.minimum(low, high)[:BLOCKS]
        if wary or k > KS[-1]:
            other = _climb(self.wary, recall)
            row = np.concatenate([np.minimum(row, other)[:BLOCKS], np.maximum(row, other)[BLOCKS:]])
        bound, measured, blocks, rows, *effort = row.tolist()
        return Rung(Effort(*effort), measured, blocks, max(rows, k), bound >= recall - 1e-9)


def _climb(ladder: Array, recall: float) -> Array:
    above = int(np.searchsorted(ladder[:, BOUND], recall))
    if above in (0, len(ladder)) or ladder[above, BREADTH] >= EVERY_BLOCK:
        return ladder[min(above, len(ladder) - 1)]
    low, high = ladder[above - 1], ladder[above]
    return low + (high - low) * (recall - low[BOUND]) / (high[BOUND] - low[BOUND])
