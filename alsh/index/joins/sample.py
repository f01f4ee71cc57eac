"""Choosing a join's effort, by what it delivers to a random sample of the items that it is for.

A search's own calibration must hold for queries of every kind. A join knows its queries, and may
find a pair from either end, so it can usually ask the search for less than it promises.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alsh.calibration.calibrator import Outcomes, vouched_recalls
from alsh.index.data.filter import NO_FILTER
from alsh.index.search.efforts import MISSES, Calibration
from alsh.index.search.merging import Answers, higher_is_better
from alsh.index.state import State
from alsh.support.arrays import Flags, Ids, Rows, Scores
from alsh.support.checks import readonly

_ASKS = (1 - MISSES).tolist()  # the recalls that a join may ask of the search, ascending
_MIN_SIZE = 400  # bounds a recall@10 of 0.95 to about 0.01
_MIN_MISSES = 20  # items that would miss their nearest at the recall; fewer cannot vouch for it
_MAX_SHARE = 1 / 4  # of the items that are asked about, beyond which the sample costs too much
SPAN = 4096  # items whose vectors are read at a time


def best_others(state: State, rows: Rows, k: int, recall: float, threads: int) -> Answers:
    """The search for the best k + 1 of some rows' vectors, less each one's own item.

    That is not excluded, since its neighbour list is the best start for a walk.
    """
    queries = readonly(state.table.store.read(rows))
    scores, ids = state.searcher.best(queries, k + 1, recall, NO_FILTER, threads)
    kept = ids != state.table.ids[rows, None]
    kept[:, k] &= ~kept.all(axis=1)
    return scores[kept].reshape(-1, k), ids[kept].reshape(-1, k)


class Sample(NamedTuple):
    """Ascending `rows`, with the `scores` (highest first) and `ids` of their true best others."""

    state: State
    rows: Rows
    scores: Scores
    ids: Ids
    threads: int

    @classmethod
    def draw(
        cls, state: State, among: Rows, k: int, recall: float, threads: int, useful: float = 1.0
    ) -> "Sample | None":
        """From the ascending rows `among`, of which the share `useful` will show anything.

        None where nothing is to be measured: the search is exact or certified, or the rows are few.
        """
        if recall == 1 or not isinstance(state.calibration, Calibration):
            return None
        size = round(max(_MIN_SIZE, _MIN_MISSES / (1 - recall)) / useful)
        if size > _MAX_SHARE * len(among) or k >= len(state.table):
            return None
        if state.searcher.setting(k + 1, _ASKS[0]) is None:
            return None
        rows = np.sort(np.random.default_rng(state.settings.seed).choice(among, size, False))
        scores, ids = best_others(state, rows, k, 1.0, threads)
        return cls(state, rows, higher_is_better(state.table.metric, scores), ids, threads)

    def search(self, k: int, ask: float) -> tuple[Scores, Flags]:
        """The scores that the search finds, highest first, and the true answers that it misses."""
        scores, ids = best_others(self.state, self.rows, k, ask, self.threads)
        missed = [np.isin(*pair, invert=True) for pair in zip(self.ids, ids, strict=True)]
        return higher_is_better(self.state.table.metric, scores), np.array(missed)

    def found_from(self, marked: Flags, k: int, ask: float) -> Flags:
        """Which of the `marked` answers, when searched for, find the item whose answer they are."""
        table, found = self.state.table, marked.copy()
        distinct, places = np.unique(table.find(self.ids[marked]), return_inverse=True)
        owners = table.ids[self.rows[np.nonzero(marked)[0]]]
        ids = best_others(self.state, distinct, k, ask, self.threads)[1]
        found[marked] = (ids[places] == owners[:, None]).any(axis=1)
        return found


def least_ask(outcomes: Callable[[float], list[Outcomes]], recall: float) -> float:
    """The least recall to ask of the search, at which the `outcomes` vouch for the named one."""
    place = bisect_left(_ASKS, True, key=lambda ask: vouched_recalls(outcomes(ask))[0] >= recall)
    return _ASKS[place] if place < len(_ASKS) else 1.0
