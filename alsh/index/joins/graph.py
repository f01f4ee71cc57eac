"""Each item's best k other items."""

from collections.abc import Callable
from functools import partial

import numpy as np

from alsh.calibration.confidence import lower_bound
from alsh.index import answers
from alsh.index.data.filter import Filter
from alsh.index.joins.efforts import Scan, Walk, least, scans, span_of, walks
from alsh.index.joins.sample import Sample, can_vouch
from alsh.index.recall.validation import higher_is_better
from alsh.index.state import State
from alsh.kernels.common.scoring import finish_rankings
from alsh.kernels.search.joins import Lists, join_lists, offer_lists, score_lists, transpose
from alsh.support.checks import Array, readonly
from alsh.support.metrics import TIE
from alsh.support.progress import Report, progress
from alsh.support.threads import map_spans

# Sketches misplace a few neighbours, so a walk hands on so many times k, and so many more.
_KEPT_FACTOR, _KEPT_MORE = 1.4, 4
_MAX_RETRACED = 1 / 8  # of the items, that are searched to see whether they find the sample
_MAX_SHARE = 1 / 16  # of the items as k, beyond which a search reads most of them anyway


def neighbors(
    state: State, rows: Array, k: int, recall: float, threads: int
) -> tuple[Array, Array]:
    """The scores and ids of the best k other items, for each of some rows."""
    scores, ids = np.empty((len(rows), k), np.float32), np.full((len(rows), k), -1, np.int64)
    order = np.argsort(rows, kind="stable")

    def keep(span: slice, found: tuple[Array, Array]) -> None:
        scores[order[span]], ids[order[span]] = found

    with progress(f"neighbours of {len(rows):,} items") as report:
        if state.scanner and can_vouch(len(rows), recall) and k <= _MAX_SHARE * len(state.table):
            ascending = rows[order].astype(np.int64, copy=False)
            if not _join(state, ascending, k, recall, threads, keep, report):
                recall = 1.0
        # What is left: every row if there was no join, and else any that met too few others.
        left, step = order[ids[order, -1] < 0], threads * span_of(state, 0)
        for start in range(0, len(left), step):
            report("searching", start / len(left))
            some = left[start : start + step]
            queries = readonly(state.table.store.read(rows[some]))
            only = Filter(own=state.table.ids[rows[some]])
            scores[some], ids[some] = answers.best(state, queries, k, only, recall, threads)
    return scores, ids


def _join(
    state: State,
    rows: Array,
    k: int,
    recall: float,
    threads: int,
    keep: Callable[[slice, tuple[Array, Array]], None],
    report: Report,
) -> bool:
    """`keep` the results of spans of the ascending rows. False if only exact search will do."""
    report("measuring", 0.0)
    sample = Sample.draw(state, rows, k, recall, threads)
    whole = np.array_equal(rows, np.arange(len(state.table)))
    suffices = partial(_suffices, state, sample, whole, recall, threads)
    kept = int(_KEPT_FACTOR * k) + _KEPT_MORE
    effort: Walk | Scan | None = least(walks(state, k, recall, 1 + k // 4, kept), suffices)
    effort = effort or least(scans(state, k + 1, k), suffices)
    if effort is None:
        return False
    report("searching", 0.1)
    candidates = _candidates(state, effort, threads, rows)
    starts, listers = transpose(candidates) if whole else _unlisted(len(rows))

    def rank(start: int, stop: int) -> None:
        span, listed = slice(start, stop), (starts[start : stop + 1], listers)
        keep(span, _best_of(state, rows[span], k, candidates[span], listed))

    report("scoring", 0.8)
    map_spans(rank, len(rows), span_of(state, k), threads)
    return True


def _suffices(
    state: State, sample: Sample, whole: bool, recall: float, threads: int, effort: Walk | Scan
) -> bool:
    """Whether the sample gets the recall. In a `whole` graph, either end may find the other."""
    find, k = partial(_candidates, state, effort, threads), sample.scores.shape[1]
    candidates, last = find(sample.rows), sample.scores[:, -1:]
    scores = _best_of(state, sample.rows, k, candidates, _unlisted(len(last)))[0]
    right = (higher_is_better(state.table.metric, scores) >= last - TIE * np.abs(last)).sum(axis=1)
    missed = ~sample.among(candidates) & (right < k)[:, None]
    few = 0 < missed.sum() <= _MAX_RETRACED * len(state.table)
    if whole and few and lower_bound(right / k, k) < recall:
        missed[missed] = (sample.seen_from(missed, find) == sample.owners(missed)).any(axis=1)
        right = np.minimum(right + missed.sum(axis=1), k)
    return lower_bound(right / k, k) >= recall


def _candidates(state: State, effort: Walk | Scan, threads: int, rows: Array) -> Array:
    found = np.empty((len(rows), effort.k), np.int32)

    def fill(start: int, stop: int) -> None:
        found[start:stop] = effort.candidates(rows[start:stop])

    map_spans(fill, len(rows), min(span_of(state, effort.k), -(-len(rows) // threads)), threads)
    return found


def _unlisted(count: int) -> Lists:
    return np.zeros(count + 1, np.int64), np.empty(0, np.int32)


def _best_of(
    state: State, rows: Array, k: int, candidates: Array, listed: Lists
) -> tuple[Array, Array]:
    """The scores and ids of each row's best k, of its candidates and of those that list it."""
    table, shape = state.table, (len(rows), k)
    heaps = np.full(shape, -np.inf, np.float32), np.full(shape, -1, np.int64)
    lists = join_lists(rows, candidates, listed, len(table))
    values = score_lists(table.items, readonly(table.store.read(rows)), lists, -np.inf)
    offer_lists(lists, values, table.items.ids, *heaps)
    finish_rankings(table.metric, *heaps)
    return heaps
