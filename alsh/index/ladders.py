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
    _known: dict[tuple[int, float, bool, float], Rung] = field(default_factory=dict, init=False)

    def rung(self, k: int, recall: float, wary: bool, upset: float) -> Rung:
        """The least effort that was shown to deliver `recall`, or else the greatest.

        `upset` is the share of the answers that have changed since the ladders were measured.
        """
        rung = self._known.get((k, recall, wary, upset))
        if rung is None:
            if len(self._known) > 256:
                self._known.clear()
            rung = self._interpolate(k, recall, wary)
            if upset and not wary:
                raised = self._interpolate(k, _with_allowance(recall, upset), False)
                routed = raised.suffices and raised.effort.breadth < EVERY_BLOCK
                if routed:
                    rung = raised._replace(recall=rung.recall)
                else:
                    rung = self._interpolate(k, recall, True)
            self._known[k, recall, wary, upset] = rung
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


def _with_allowance(recall: float, upset: float) -> float:
    """The recall to aim at, so that `recall` is left once the changed answers are counted.

    New items need not lie where the rule expects answers. When they drift away from the old ones,
    an effort that misses a share m of the old answers misses about √m of the new. Halving the
    misses at most keeps the highest recalls affordable, where that is too gloomy.
    """
    misses = 1 - recall
    root = 2 * misses / (upset + np.sqrt(upset**2 + 4 * (1 - upset) * misses))
    return float(1 - max(root**2, misses / 2))


def _climb(ladder: Array, recall: float) -> Array:
    above = int(np.searchsorted(ladder[:, BOUND], recall))
    if above in (0, len(ladder)) or ladder[above, BREADTH] >= EVERY_BLOCK:
        return ladder[min(above, len(ladder) - 1)]
    low, high = ladder[above - 1], ladder[above]
    return low + (high - low) * (recall - low[BOUND]) / (high[BOUND] - low[BOUND])
