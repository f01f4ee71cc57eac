"""From a shortlist to true scores."""

import numpy as np

from alsh.kernels.common.beam import count_reaching, insert
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.fingerprints import home
from alsh.kernels.common.heaps import is_worse
from alsh.kernels.common.scoring import COSINE, L2, fetch_row, score_four
from alsh.kernels.common.sketches import square_and_peak
from alsh.kernels.common.structs import Int64Ptr, Real, on_stack, real
from alsh.kernels.jit import stage, step
from alsh.kernels.search.exact import is_listed
from alsh.kernels.search.layout import Admitted, Layout
from alsh.kernels.search.ordering import select
from alsh.kernels.search.workspace import Query, Results, Shortlist, Workspace, mark_seen

_TIE = 1e-6  # an item that beats the last by this share, or less, is no progress
_MAX_ESTIMATE = 1e30  # so that no threshold rules out a block whose bound is infinite
_ROUNDING = 1e-5  # the share by which copies that were embedded apart fall short of the best score
_NEAR_COPIES_MISSING = -4.0  # log2 of the share, before any quiet round
_MIN_LENGTH = 1e-12  # under this, a query's length has lost its precision
_AHEAD = 8  # rows that are on their way from memory


@step
def as_estimate(query: Query, score: Real) -> Real:
    return real(min((score - query.shift) / query.factor, _MAX_ESTIMATE))


@step
def _is_better(results: Results, score: Real, label: int) -> bool:
    return is_worse(results.scores[results.size - 1], results.ids[results.size - 1], score, label)


@step
def _enter(results: Results, score: Real, label: int) -> None:
    """Take in one that is better than the last. Equal scores go to the smaller id."""
    scores, ids, kept = results.scores, results.ids, min(results.filled, results.size - 1)
    scores[kept] = -np.inf
    place = count_reaching(scores, kept, score)
    while place and scores[place - 1] == score and ids[place - 1] > label:
        place -= 1
    insert(scores, ids, kept, place, score, label)
    results.filled = kept + 1


@stage
def most_missing(layout: Layout, quiet: int, work: Workspace) -> Real:
    """A ceiling over the rule's prediction, where the results are copies of the query.

    If they tie with the highest score that any item could have, nothing is missing. If they fall
    short by a little more, each `quiet` round halves what may be.
    """
    items, last = layout.items, work.results.scores[work.results.size - 1]
    if layout.proof.certified or not items.itemsize:
        return real(np.inf)
    if items.metric == L2:
        return real(-np.inf if last >= 0 else np.inf)
    length = np.sqrt(square_and_peak(work.query.vector, items.dimensions)[0])
    highest = length * (1.0 if items.metric == COSINE else layout.longest)
    shortfall = abs(last / highest - 1) if length > _MIN_LENGTH else 1.0
    near = _NEAR_COPIES_MISSING - quiet if shortfall <= _ROUNDING else np.inf
    return real(-np.inf if shortfall <= _TIE else near)


@stage
def rerank(layout: Layout, shortlist: Shortlist, sketched: bool, work: Workspace) -> None:
    """Empty a shortlist into the results, the most promising first.

    An entry is scored if its ceiling reaches the last result so far. Without vectors, ceilings
    stand in for true scores.
    """
    items, query, results, order = layout.items, work.query, work.results, work.order
    ceilings, rows, last = shortlist.ceilings, work.sorting, results.scores[results.size - 1 :]
    count = select(ceilings, shortlist.size, query.cutoff, order, work.sorting)
    for index in range(count):
        rows[index] = layout.codes.rows[shortlist.slots[order[index]]]
    waiting, entries = on_stack(np.int32, 4), on_stack(np.int32, 4)
    values, shift, factor = on_stack(np.float32, 4), query.shift, query.factor
    fetched = index = entered = scored = 0
    best = real(-np.inf)
    while index < count:
        while fetched < min(count, index + _AHEAD):
            if real(shift + factor * ceilings[order[fetched]]) >= last[0]:
                fetch_row(items, rows[fetched])
            fetched += 1
        taken = 0
        while taken < 4 and index < count:
            waiting[taken], entries[taken] = rows[index], order[index]
            values[taken] = shift + factor * ceilings[order[index]]
            taken, index = taken + (values[taken] >= last[0]), index + 1
        if items.itemsize and taken:
            for spare in range(taken, 4):
                waiting[spare] = waiting[0]
            score_four(items, waiting, query.vector, values)
            scored += taken
        for place in range(taken):
            value, label = values[place], items.ids[waiting[place]]
            if not sketched:
                mark_seen(work.seen, shortlist.slots[entries[place]])
            if value >= results.goal:
                results.found[shortlist.rounds[entries[place]] if sketched else query.round] += 1
            if _is_better(results, value, label):
                entered, best = entered + (value - last[0] > _TIE * abs(value)), max(best, value)
                _enter(results, value, label)
    shortlist.size = shortlist.rising = 0
    query.rows, query.bettered = query.rows + scored, query.bettered + entered
    if not sketched:
        query.taken = query.bettered
        query.best = max(query.best, as_estimate(query, best))
        query.cutoff = query.threshold = as_estimate(query, last[0])


@stage
def offer_equals(
    layout: Layout, admitted: Admitted, key: int, barred: Int64Ptr, count: int, work: Workspace
) -> None:
    """Score the admitted items whose fingerprint is the query's `key`, but for `count` barred
    ids."""
    table, size, results = layout.fingerprints, layout.fingerprint_count, work.results
    rows, values, place = on_stack(np.int32, 4), on_stack(np.float32, 4), home(size, key)
    for _ in range(size):
        entry, place = table[place], place + 1 if place + 1 < size else 0
        slot = entry & 0xFFFFFFFF
        if entry < 0:
            break
        if entry >> 32 != key or slot >= layout.codes.blocks * BLOCK:
            continue
        if admitted.mask[slot >> 6] >> (slot & 63) & 1:
            rows[0] = rows[1] = rows[2] = rows[3] = layout.codes.rows[slot]
            score_four(layout.items, rows, work.query.vector, values)
            label = layout.items.ids[rows[0]]
            known = is_listed(results.ids, results.size, label) or is_listed(barred, count, label)
            if not known and _is_better(results, values[0], label):
                _enter(results, values[0], label)
