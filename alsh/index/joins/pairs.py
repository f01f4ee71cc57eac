"""The pairs of items that reach a threshold.

A few big groups of duplicates can hold most of the pairs, and a sample can miss them all. So the
recall is kept for two kinds of pair apart. A short search finds the few partners of most items,
with an effort measured on a sample. Items that nearly fill its results are *crowded*. They and
their partners are then searched among themselves: exactly while they are few.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from alsh.calibration.calibrator import Outcomes
from alsh.index.data.filter import Filter, IdFilter
from alsh.index.data.table import Table
from alsh.index.joins.sample import SPAN, Sample, best_others, least_ask
from alsh.index.limits import max_range_results
from alsh.index.search.merging import higher_is_better
from alsh.index.search.run import reaching
from alsh.index.state import State
from alsh.support.arrays import Ids, Rows, Scores
from alsh.support.checks import readonly
from alsh.support.progress import Report, portion, progress

_SHORT_K = 9  # partners of the short search, which with the item itself make the least depth
_CROWDED = 7  # partners
_SAMPLE_K = 64  # so that the sample shows what is lost where a crowded item is taken for another
# The share of the sample that must have a partner. Where fewer do, items' nearest neighbours stand
# in. Those lie further off than partners, and so are no easier to find.
_MIN_PAIRED = 0.5
_SIDE = 1024  # items that are searched for at a time, of which each may have very many partners
_COUNTED = 2048  # items whose pairs are counted beforehand, to foresee too large an answer

Pairs = tuple[Rows, Rows, Scores]  # the rows that were searched for, their partners, and the scores


class _Found:
    """The pairs so far. A pair may come twice."""

    def __init__(self, table: Table, threshold: float) -> None:
        self._table, self._threshold, self.limit = table, threshold, max_range_results()
        self._by_id, self._ranks = np.argsort(table.ids), np.empty(len(table), np.int64)
        self._ranks[self._by_id] = np.arange(len(table))
        self._keys, self._scores, self._count = [np.empty(0, np.int64)], [np.empty(0, "f4")], 0

    def add(self, rows: Rows, others: Rows, scores: Scores) -> None:
        """A key has both ranks among the ids, and last whether the larger id was the query."""
        own, other = self._ranks[rows], self._ranks[others]
        self._keys.append(
            np.minimum(own, other) << 32 | np.maximum(own, other) << 1 | (own > other)
        )
        self._scores.append(scores)
        self._count += int(np.count_nonzero(own < other))
        self.require_fit(self._count)

    def require_fit(self, count: float) -> None:
        if count > self.limit:
            raise ValueError(
                f"threshold {self._threshold:g} admits more than {self.limit:,} pairs; expected at "
                "most that many, to fit in memory (choose a stricter one, or use neighbors)"
            )

    def in_order(self) -> tuple[Ids, Ids, Scores]:
        """Each pair once, by id. This empties the parts."""
        keys, self._keys = np.concatenate(self._keys), []
        scores, self._scores = np.concatenate(self._scores), []
        order = np.argsort(keys)
        keys, scores = keys[order] >> 1, scores[order]
        del order
        fresh, ids = np.diff(keys, prepend=-1) > 0, self._table.ids[self._by_id]
        keys = keys[fresh]
        return ids[keys >> 31], ids[keys & (1 << 31) - 1], scores[fresh]


def pairs_within(
    state: State, threshold: float, recall: float, threads: int
) -> tuple[Ids, Ids, Scores]:
    """The ids and scores of the pairs that reach `threshold`, the smaller id first."""
    table, found = state.table, _Found(state.table, threshold)
    floor, rows = float(higher_is_better(table.metric, np.array(threshold))), np.arange(len(table))
    with progress(f"pairs among {len(table):,} items") as report:
        report("measuring", 0.0)
        _foresee(state, rows, floor, threads, found)
        if sample := Sample.draw(state, rows, _SAMPLE_K, recall, threads, _MIN_PAIRED):
            ask = least_ask(partial(_outcomes, sample, floor), recall)
            if state.searcher.setting(_SHORT_K + 1, ask):
                rows = _search_briefly(state, floor, ask, threads, found, portion(report, 0, 0.8))
                report = portion(report, 0.8, 1)
                _foresee(state, rows, floor, threads, found)
            else:
                recall = 1.0
        for done, pairs in _pairs_among(state, rows, floor, recall, threads):
            found.add(*pairs)
            report("searching", done)
    return found.in_order()


def _outcomes(sample: Sample, floor: float, ask: float) -> list[Outcomes]:
    """What a short search finds from either end, for each paired item and for each pair."""
    wanted = sample.scores >= floor
    if len(nearest := sample.scores[~wanted[:, _CROWDED - 1], 0]):
        wanted[:, 0] |= sample.scores[:, 0] >= np.quantile(nearest, 1 - _MIN_PAIRED, method="lower")
    scores, missed = sample.search(_SHORT_K, ask)
    missed &= wanted & (scores[:, [_CROWDED - 1]] < floor)  # the crowded are searched again
    if missed.any():
        missed &= ~sample.found_from(missed, _SHORT_K, ask)
    paired = wanted[:, 0]
    shares = 1 - missed[paired].sum(axis=1) / wanted[paired].sum(axis=1)
    return [Outcomes(shares[None], 1), Outcomes(1.0 - missed[wanted][None], 1)]


def _search_briefly(
    state: State, floor: float, ask: float, threads: int, found: _Found, report: Report
) -> Rows:
    """Add the pairs that a short search finds. Returns the crowded rows and their partners."""
    table, parts = state.table, []
    for start in range(0, len(table), SPAN):
        report("searching", start / len(table))
        some = np.arange(start, min(start + SPAN, len(table)))
        scores, ids = best_others(state, some, _SHORT_K, ask, threads)
        reach = (ids >= 0) & (higher_is_better(table.metric, scores) >= floor)
        parts.append((np.repeat(some, reach.sum(axis=1)), table.find(ids[reach]), scores[reach]))
    rows, others, scores = map(np.concatenate, zip(*parts, strict=True))
    crowded = np.bincount(rows, minlength=len(table)) >= _CROWDED
    both, either = crowded[rows] & crowded[others], crowded[rows] | crowded[others]
    found.add(rows[~both], others[~both], scores[~both])
    return np.union1d(rows[either], others[either])


def _pairs_among(
    state: State, rows: Rows, floor: float, recall: float, threads: int
) -> Iterator[tuple[float, Pairs]]:
    """Parts of the pairs among some rows, by threshold searches, with the share that is done.

    An exact search needs only one end of each pair, and takes that of the smaller id.
    """
    table, searcher = state.table, state.searcher
    only = Filter(allow=IdFilter(table.ids[rows]))
    exact = searcher.setting(_SHORT_K, recall, searcher.resolve(only)[0].grade) is None
    if exact:
        rows, recall = rows[np.argsort(table.ids[rows])], 1.0
    for start in range(0, len(rows), side := _SIDE * threads):
        some = rows[start : start + side]
        only = Filter(allow=IdFilter(table.ids[rows[start:]])) if exact else only
        queries = readonly(table.store.read(some))
        for numbers, scores, ids in reaching(searcher, queries, floor, recall, only, threads):
            own = table.ids[some[numbers]]
            kept = own < ids if exact else own != ids
            yield start / len(rows), (some[numbers[kept]], table.find(ids[kept]), scores[kept])


def _foresee(state: State, rows: Rows, floor: float, threads: int, found: _Found) -> None:
    """Refuse at once if some of the `rows` show that all of them have too many pairs."""
    if (possible := math.comb(len(rows), 2)) <= found.limit:
        return
    some = np.random.default_rng(0).choice(rows, min(len(rows), _COUNTED), replace=False)
    parts = [pairs[0] for _, pairs in _pairs_among(state, some, floor, 1.0, threads)]
    count, paired = sum(map(len, parts)), len(np.unique(np.concatenate(parts)))
    # The pairs of one item come together, so the error goes by the items. Allow three deviations.
    surely = count * max(1 - 6 / np.sqrt(max(paired, 1)), 0)
    found.require_fit(surely * possible / math.comb(len(some), 2))
