"""The pairs of items that reach a threshold.

A few big groups of duplicates can hold most of the pairs, and a sample can miss them all. So the
recall is kept for two kinds of pair apart. A short search finds the few partners of most items,
with an effort measured on the sample. Items with more partners than it returns are *crowded*, and
their pairs with each other are found exactly, or by the stopping rule while that is quicker.
"""

import threading
from functools import partial

import numpy as np

from alsh.calibration.confidence import lower_bound
from alsh.index.data.table import Table
from alsh.index.joins.efforts import Scan, Walk, by_rule, least, rule_cost, scans, span_of, walks
from alsh.index.joins.exact import join_exactly
from alsh.index.joins.sample import Sample, can_vouch
from alsh.index.limits import MAX_RESULTS
from alsh.index.recall.validation import higher_is_better
from alsh.index.search import costs
from alsh.index.state import State
from alsh.support.checks import Array
from alsh.support.progress import progress
from alsh.support.resources import usable_memory
from alsh.support.threads import map_spans

_FIRST_K, _K_GROWTH = 32, 8  # results of the short search; each later one asks so many times more
_SAMPLE_K = 2 * _FIRST_K  # so that the sample shows when a search takes a crowded item for another
# The share of the sample that must have a partner. Where fewer do, items' nearest neighbours stand
# in, down to a looser floor. Those lie further off than partners, and so are no easier to find.
_MIN_PAIRED = 0.3
# Exact answers for the sample would take as long as the rest of the join. So a scan answers it, if
# that is quicker, and aims at this share of the misses that the join is allowed.
_REFERENCE_MISSES = 0.02
_REFERENCE_COST = 3  # of so strict a scan, over `rule_cost`, on three real sets
_MIN_SUSPECT = 8  # partners of an item that may be in a big group, though it met only part of it
_CROWDED = -2  # in place of a partner's row
_PEAK_BYTES = 64  # for each pair, while all are sorted
_COUNTED = 2048  # items whose pairs are counted beforehand, to foresee too large an answer


class _Found:
    """The pairs so far, by row. Threads may add to them at once, and a pair may come twice."""

    def __init__(self, table: Table, threshold: float) -> None:
        self.table, self.threshold = table, threshold
        self.limit = min(MAX_RESULTS, usable_memory() // _PEAK_BYTES)
        self._by_id, self._ranks = np.argsort(table.ids), np.empty(len(table), np.int64)
        self._ranks[self._by_id] = np.arange(len(table))
        self._keys, self._scores = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        self._count, self._lock = 0, threading.Lock()

    def add(self, rows: Array, others: Array, scores: Array) -> None:
        """A key has both ranks among the ids, and last whether the larger id was the query."""
        own, other = self._ranks[rows], self._ranks[others]
        keys = np.minimum(own, other) << 32 | np.maximum(own, other) << 1 | (own > other)
        with self._lock:
            self._keys.append(keys)
            self._scores.append(scores)
            self._count += int(np.count_nonzero(own < other))
        self.require_fit(self._count)

    def require_fit(self, count: float) -> None:
        if count > self.limit:
            raise ValueError(
                f"threshold {self.threshold:g} admits more than {self.limit:,} pairs; expected at "
                "most that many, to fit in memory (choose a stricter one, or use neighbors)"
            )

    def in_order(self) -> tuple[Array, Array, Array]:
        """Each pair once, by id, with its score in the caller's units. This empties the parts."""
        keys, self._keys = np.concatenate(self._keys), []
        scores, self._scores = np.concatenate(self._scores), []
        order = np.argsort(keys)
        keys, scores = keys[order] >> 1, scores[order]
        del order
        fresh, ids = np.diff(keys, prepend=-1) > 0, self.table.ids[self._by_id]
        keys, scores = keys[fresh], higher_is_better(self.table.metric, scores[fresh])
        return ids[keys >> 31], ids[keys & (1 << 31) - 1], scores + np.float32(0)  # no -0.0


def pairs_within(
    state: State, threshold: float, recall: float, threads: int
) -> tuple[Array, Array, Array]:
    """The ids and scores of the pairs that reach `threshold`, the smaller id first."""
    table, found = state.table, _Found(state.table, threshold)
    floor = float(higher_is_better(table.metric, np.array(threshold)))
    waiting = np.arange(len(table))
    _foresee(state, waiting, floor, threads, found)
    with progress(f"pairs among {len(table):,} items") as report:
        report("measuring", 0.0)
        if chosen := _short_search(state, floor, recall, threads):
            report("searching", 0.1)
            waiting = _crowded(*_search(*chosen, floor, waiting, threads, found))
            k = _FIRST_K * _K_GROWTH
            report("joining groups", 0.7)
            _foresee(state, waiting, floor, threads, found)
            while k < len(waiting) and (
                rule_cost(state, k, recall) < costs.exact(table.dimensions, len(waiting) // 2)
            ):
                scan = by_rule(state, k, recall)
                counts, _ = _search(scan, floor, floor, waiting, threads, found)
                waiting, k = waiting[counts == k], k * _K_GROWTH
        join_exactly(table, waiting, floor, threads, found.add)
    return found.in_order()


def _foresee(state: State, rows: Array, floor: float, threads: int, found: _Found) -> None:
    """Refuse at once if some of the `rows` show that all of them have too many pairs."""
    possible = len(rows) * (len(rows) - 1) // 2
    if possible <= found.limit:
        return
    some = np.random.default_rng(0).choice(rows, min(len(rows), _COUNTED), replace=False)
    parts: list[Array] = []
    join_exactly(state.table, some, floor, threads, lambda *part: parts.append(part[0]))
    count, paired = sum(map(len, parts)), len(np.unique(np.concatenate(parts)))
    # The pairs of one item come together, so the error goes by the items. Allow three deviations.
    surely = count * max(1 - 6 / np.sqrt(max(paired, 1)), 0)
    found.require_fit(surely * possible / (len(some) * (len(some) - 1) // 2))


def _short_search(
    state: State, floor: float, recall: float, threads: int
) -> tuple[Walk | Scan, float] | None:
    """The least search that gives the sample its recall, and the looser floor that it needs."""
    efforts = scans(state, _FIRST_K, 1)
    if not (efforts and can_vouch(len(state.table), recall)):
        return None
    count, strict, by = len(state.table), 1 - _REFERENCE_MISSES * (1 - recall), None
    cost = _REFERENCE_COST * rule_cost(state, _SAMPLE_K + 1, strict)
    priced = state.calibration and state.calibration.of_items  # else the cost is for other queries
    if priced and cost < costs.exact(state.table.dimensions, count):
        by = by_rule(state, _SAMPLE_K + 1, strict)
    sample = Sample.draw(state, np.arange(count), _SAMPLE_K, recall, threads, by)
    nearest, loose = sample.scores[sample.scores[:, _FIRST_K - 2] < floor, 0], floor
    if len(nearest):  # of the uncrowded items
        loose = min(floor, float(np.quantile(nearest, 1 - _MIN_PAIRED, method="lower")))
    suffices = partial(_suffices, sample, loose, floor, recall)
    effort: Walk | Scan | None = least(walks(state, _FIRST_K, recall, 1, _FIRST_K), suffices)
    effort = effort or least(efforts, suffices)
    return effort and (effort, loose)


def _suffices(
    sample: Sample, loose: float, floor: float, recall: float, effort: Walk | Scan
) -> bool:
    """Whether the items that the search finds uncrowded get the recall, from either end."""

    def find(rows: Array) -> Array:
        scores, found = effort.partners(rows, floor, loose)
        found[((found >= 0) & (scores >= floor)).all(axis=1)] = _CROWDED
        return found

    found = find(sample.rows)
    uncrowded = found[:, 0] != _CROWDED
    real = (sample.scores >= floor) & uncrowded[:, None]
    pairs = real.copy()
    pairs[:, 0] = (sample.scores[:, 0] >= loose) & uncrowded
    missed, lost = pairs & ~sample.among(found), np.zeros(pairs.shape)
    if missed.any():
        back = sample.seen_from(missed, find)
        lost[missed] = ~(back == sample.owners(missed)).any(axis=1)
        lost[missed] *= 1 + (back[:, 0] == _CROWDED)  # drawn from one end only, it stands for two
    if lost[real].sum() > (1 - recall) * real.sum() or lost.sum() > (1 - recall) * pairs.sum():
        return False
    # The promise is for all pairs, so its margin of safety counts those of crowded items too.
    pairs |= sample.scores >= floor
    paired = pairs.any(axis=1)
    mean = pairs.sum() / paired.sum()  # Losses are shares of this, so that each pair weighs alike.
    return lower_bound(1 - lost[paired].sum(axis=1) / mean, int(np.ceil(mean))) >= recall


def _search(
    effort: Walk | Scan, loose: float, floor: float, rows: Array, threads: int, found: _Found
) -> tuple[Array, Array]:
    """Add the pairs of the rows that the search has room for.

    Returns each row's count of results, and the row of its best partner if it has one.
    """

    def run(start: int, stop: int) -> tuple[Array, Array]:
        some = rows[start:stop]
        scores, others = effort.partners(some, floor, loose)
        reach = (others >= 0) & (scores >= floor)
        counts = reach.sum(axis=1)
        reach &= (counts < effort.k)[:, None] & (others != some[:, None])
        found.add(np.repeat(some, reach.sum(axis=1)), others[reach], scores[reach])
        return counts, others[np.arange(len(some)), reach.argmax(axis=1)]

    parts = map_spans(run, len(rows), span_of(effort.state, effort.k), threads)
    counts, best = map(np.concatenate, zip(*parts, strict=True))
    return counts, best


def _crowded(counts: Array, best: Array) -> Array:
    """The rows that filled their results in the short search, or that may belong with such rows.

    The lists of a big group of copies may all lead to the same few, so a walk can stop short.
    """
    full, suspects = counts == _FIRST_K, np.flatnonzero(counts >= _MIN_SUSPECT)
    hubs = full | (np.bincount(best[suspects], minlength=len(counts)) >= _FIRST_K)
    return np.union1d(np.flatnonzero(hubs), suspects[hubs[best[suspects]]])
