"""When a search stops: once its calls pass `patience * last ** POWER`, where call `last` was the
latest to change its best k. Hard queries thus get more calls than easy ones.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from alsh.calibration.calibrator import Outcomes, cheapest, vouched_recalls
from alsh.similarity.model import best_first
from alsh.support.arrays import Matrix, Reals, Rows

POWER = 0.7  # 0 is a fixed budget, which took up to 1.6 times the calls for the same recall
MAX_K = 100  # calibrated; beyond it, calls are taken to grow in proportion to k
LEVELS = 200  # recalls are calibrated in steps of 1 / LEVELS
DEFAULT_K, DEFAULT_RECALL = 10, 0.95
_TRIED = np.linspace(0, 1, 2 * LEVELS + 1)  # shares of all answers, whose patience is measured


class Patience(NamedTuple):
    """`table[k - 1, level - 1]` gave a recall of `level / LEVELS` among `items` items."""

    table: Matrix
    items: int
    distinct: int  # queries of the sample, with repeats counted once
    default_calls: int  # what a search with the default k and recall took on average

    def needed(self, k: int, recall: float, items: int) -> float:
        """The patience for a search, now that there are `items` items. That many scores all."""
        level, depth = max(1, math.ceil(recall * LEVELS - 1e-9)), min(k, len(self.table))
        growth = (k / depth) ** (1 - POWER) * (items / self.items)
        return float(self.table[depth - 1, level - 1]) * growth


def allowed_calls(patience: float, k: int, met: Reals) -> int:
    """The calls that a search may make in all, having `met` these scores in this order."""
    if len(met) < k:
        return k
    return _limit(patience, best_first(met, k).max() + 1)


def _limit(patience: float, last: int) -> int:
    return int(patience * last**POWER + 1e-6)


class Trace:
    """The calls of one search that changed its best `depth`, until it had the true ones."""

    def __init__(self, met: Reals, depth: int) -> None:
        calls, ranks = [], []
        best: list[float] = []  # negated, so that they ascend
        for call, score in enumerate((-met).tolist(), 1):
            if len(best) < depth or score < best[-1]:
                calls.append(call)
                ranks.append(bisect_right(best, score))
                best.insert(ranks[-1], score)
                del best[depth:]
        self._calls, self._ranks, self._best = np.array(calls), np.array(ranks), -np.array(best)
        self._scores = met[self._calls - 1]

    def _changes(self, k: int) -> tuple[Rows, Reals]:
        """The calls that changed the best k, and the least patience that reaches each."""
        calls = self._calls[self._ranks < k]
        waits = calls[k:] / calls[k - 1 : -1] ** POWER
        return calls, np.append(np.zeros(k), np.maximum.accumulate(waits))

    def patience_for_hits(self, k: int) -> Reals:
        """The least patience that finds 1, 2, ... k items as good as the true k-th best."""
        return self._changes(k)[1][self._scores[self._ranks < k] >= self._best[k - 1]][:k]

    def calls(self, k: int, patience: float) -> int:
        calls, needed = self._changes(k)
        return max(k, _limit(patience, calls[needed <= patience][-1]))


def fit_patience(traces: list[Trace], depth: int, items: int, distinct: int) -> Patience:
    """The least patience that the calibrator vouches for, at each k and each level of recall."""
    table, levels = np.empty((depth, LEVELS)), np.arange(1, LEVELS + 1) / LEVELS
    for k in range(1, depth + 1):
        needed = [trace.patience_for_hits(k) for trace in traces]
        tried = np.unique(np.quantile(needed, _TRIED, method="higher"))
        shares = np.column_stack([np.searchsorted(one, tried, "right") for one in needed]) / k
        chosen = cheapest(vouched_recalls([Outcomes(shares, k)]), levels)
        table[k - 1] = np.where(chosen >= 0, tried[chosen], items)
    k, untimed = min(DEFAULT_K, depth), Patience(table, items, distinct, 0)
    patience = untimed.needed(k, DEFAULT_RECALL, items)
    calls = np.mean([min(trace.calls(k, patience), items) for trace in traces])
    return untimed._replace(default_calls=round(float(calls)))
