"""Which blocks a query visits next.

A large index has its cells in groups. A query rates the groups first, and then only the blocks of
those that it opens. Both kinds are `Candidates`, which are rated and taken in the same way.
"""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.lanes import (
    count_ones,
    first_lane,
    lane_numbers,
    lanes_at_least,
    largest,
    load,
    maximum,
    minimum,
    splat,
    store,
    store_marked,
    total,
    trailing_zeros,
    where_bits,
)
from alsh.kernels.common.projection import project
from alsh.kernels.common.scoring import Lanes
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Real, real
from alsh.kernels.jit import stage, step
from alsh.kernels.search.layout import Admitted, Layout, Level
from alsh.kernels.search.ordering import count_from, log_two, power_of_two, reals
from alsh.kernels.search.workspace import Candidates, Query, Workspace

CLOSED = -3e38  # the priority of a candidate that is taken, or has nothing to return
OPEN = -1e30  # every other priority is at least this
# The length of a query's weights is taken to be at least this, and this share of its largest base.
MIN_LENGTH, MIN_LENGTH_SHARE = 1e-20, 1e-6
# The fitted priority misleads a query that is unlike those of the fit. Its blocks go by their base
# plus so many deviations, and the odds double so many times for each usual deviation.
_DEVIATIONS, _DOUBLINGS = 2.0, 2.5
# Groups are opened until those left have this share of the odds of the blocks that are left. As a
# group costs as much as a few blocks, they are at most so many and one for so many blocks.
_GROUP_ODDS, _FIRST_GROUPS, _BLOCKS_A_GROUP = 0.3, 3, 1.5
# A filter that admits less than this share may cost a query so many halvings of the odds that a
# random one leaves. One more makes it wholly unlike.
_FILTERED, _HARMLESS_LOSS = 0.998, 0.6
_UNLIKE_GAIN = 0.15  # doublings of its odds, from crowded cells, that make it wholly unlike
# More than so many candidates are taken together, from those within this range of the best.
_MANY, _PRIORITY_RANGE, _BISECTIONS = 6, 8.0, 9
_HOLLOW = 0.35  # of the items that a filter usually leaves to a block


@step
def _clear(candidates: Candidates) -> None:
    candidates.count = candidates.open = candidates.taken = 0
    candidates.total = candidates.left = 0.0
    candidates.best_base = candidates.bound = CLOSED


@step
def _gather(level: Level, start: int, stop: int, products: FloatPtr, bases: FloatPtr) -> Real:
    """Copy the product with its centre for each of a run. Returns the largest."""
    cells, highs = level.cells[start:], reals(CLOSED)
    for index in range(stop - start):
        bases[index] = products[cells[index]]
    for at in range(0, stop - start, 16):
        highs = maximum(load(bases, at, 16), highs)
    return largest(highs)


@stage
def _rate(
    level: Level, fills: FloatPtr, start: int, stop: int, query: Query, candidates: Candidates
) -> None:
    """Add a run to the candidates, which have its bases already."""
    best, unlike = candidates.best_base, query.unlikeness
    length = max(query.length, MIN_LENGTH_SHARE * abs(best), MIN_LENGTH)
    inverse, pull = reals((1 - unlike) / length), reals((1 - unlike) * best / length)
    sharpness = reals(unlike * _DOUBLINGS / (query.spread * level.typical))
    offset, spreads = reals(-best), reals(_DEVIATIONS * query.spread)
    bases, priorities, peaks = candidates.bases, candidates.priorities, candidates.peaks
    slopes, pulls, biases, names = level.slopes, level.pulls, level.biases, candidates.names
    radius = query.radius if level.bounded else real(unlike * query.spread)
    # A query that is only partly unlike heeds only the blocks that are well above its threshold.
    margin = 0 if level.bounded else (1 - unlike) * query.spread * level.typical
    place, opened = candidates.count, 0
    for at in range(start, stop, 16):
        some, fill = load(bases, place, 16), load(fills, at, 16)
        values = load(slopes, at, 16) * some * inverse + load(pulls, at, 16) * pull
        values = values + load(biases, at, 16) * reals(1 - unlike) + log_two(fill)
        if unlike:
            values = values + (some + offset + load(level.scales, at, 16) * spreads) * sharpness
        empty = lanes_at_least(reals(0), fill)
        values = where_bits(
            empty, reals(CLOSED), minimum(maximum(values, reals(OPEN)), reals(-OPEN))
        )
        store(priorities, place, values)
        store(names, place, load(level.names, at, 16))
        peaks[place >> 4] = largest(values)
        if level.bounded or unlike:
            bounds = some + load(level.radii, at, 16) * reals(radius) - reals(margin)
            store(candidates.bounds, place, where_bits(empty, reals(CLOSED), bounds))
            candidates.bound = np.inf
        place, opened = place + 16, opened + 16 - count_ones(empty)
    store(peaks, place >> 4, reals(CLOSED))
    candidates.count, candidates.open = place, candidates.open + opened


@step
def top_priority(candidates: Candidates) -> Real:
    highs = reals(CLOSED)
    for at in range(0, candidates.count >> 4, 16):
        highs = maximum(load(candidates.peaks, at, 16), highs)
    return largest(highs)


@stage
def _add_odds(candidates: Candidates, first: int) -> None:
    """Count in the candidates from `first` on, which are new."""
    if not candidates.total:
        candidates.reference = top_priority(candidates)
    sums, reference = reals(0), reals(candidates.reference)
    for at in range(first, candidates.count if candidates.open else 0, 16):
        sums = sums + power_of_two(load(candidates.priorities, at, 16) - reference)
    candidates.total, candidates.left = (
        candidates.total + total(sums),
        candidates.left + total(sums),
    )


@step
def odds_of(candidates: Candidates, priority: Real) -> Real:
    return first_lane(power_of_two(reals(priority - candidates.reference)))


@stage
def take(candidates: Candidates, wanted: int, bar: Real, order: Int32Ptr) -> int:
    """Close the `wanted` best candidates, and any whose bound is above `bar`.

    Their places go to `order`, the best first if none was taken before. Returns how many they are.
    """
    priorities, peaks, taken = candidates.priorities, candidates.peaks, min(wanted, candidates.open)
    together = _take_most(candidates, taken, order) if candidates.taken and taken > _MANY else 0
    for index in range(together, taken):
        top, chunk = top_priority(candidates), 0
        while not lanes_at_least(load(peaks, chunk, 16), reals(top)):
            chunk += 16
        chunk += trailing_zeros(lanes_at_least(load(peaks, chunk, 16), reals(top)))
        values = load(priorities, 16 * chunk, 16)
        lane = trailing_zeros(lanes_at_least(values, reals(top)))
        values = where_bits(1 << lane, reals(CLOSED), values)
        store(priorities, 16 * chunk, values)
        # Written as a whole word, which the next load can then take straight from the store.
        others = load(peaks, chunk & -16, 16)
        store(peaks, chunk & -16, where_bits(1 << (chunk & 15), reals(largest(values)), others))
        order[index], candidates.left = (
            16 * chunk + lane,
            candidates.left - odds_of(candidates, top),
        )
    if candidates.bound > CLOSED:
        taken += _take_bounded(candidates, bar, order[taken:])
    candidates.taken, candidates.open = candidates.taken + taken, candidates.open - taken
    return taken


@step
def _take_most(candidates: Candidates, wanted: int, order: Int32Ptr) -> int:
    """Close nearly all of the `wanted` best, by bisecting for their priority."""
    high = top_priority(candidates)
    low, bar = high - real(_PRIORITY_RANGE), real(np.inf)
    for _ in range(_BISECTIONS):
        middle = (low + high) * real(0.5)
        count = count_from(candidates.priorities, candidates.count, middle)
        if count > wanted:
            low = middle
        else:
            high = bar = middle
            if count >= wanted - 2:
                break
    taken, odds = 0, reals(0)
    for at in range(0, candidates.count, 16):
        if candidates.peaks[at >> 4] >= bar:
            marks = lanes_at_least(load(candidates.priorities, at, 16), reals(bar))
            odds = odds + _close(candidates, at, marks, order[taken:])
            taken += count_ones(marks)
    candidates.left -= total(odds)
    return taken


@step
def _close(candidates: Candidates, at: int, marks: int, order: Int32Ptr) -> Lanes:
    """Close those of 16 candidates that are marked, and list them. Returns their odds."""
    values = load(candidates.priorities, at, 16)
    store_marked(order, 0, lane_numbers(16) + splat(np.int32(at), 16), marks)
    left = where_bits(marks, reals(CLOSED), values)
    store(candidates.priorities, at, left)
    candidates.peaks[at >> 4] = largest(left)
    return where_bits(marks, power_of_two(values - reals(candidates.reference)), reals(0))


@step
def _take_bounded(candidates: Candidates, bar: Real, order: Int32Ptr) -> int:
    taken, highs, odds = 0, reals(CLOSED), reals(0)
    for at in range(0, candidates.count, 16):
        bounds = load(candidates.bounds, at, 16)
        is_open = lanes_at_least(load(candidates.priorities, at, 16), reals(OPEN))
        above = is_open & ~lanes_at_least(reals(bar), bounds)
        highs = where_bits(is_open & ~above, maximum(bounds, highs), highs)
        if above:
            odds = odds + _close(candidates, at, above, order[taken:])
            taken += count_ones(above)
    candidates.bound, candidates.left = largest(highs), candidates.left - total(odds)
    return taken


@step
def add_tails(layout: Layout, count: int, work: Workspace) -> int:
    """Follow so many `visits` with those to their blocks' tails. Returns how many they then are."""
    visits, end = work.visits, count
    for index in range(count):
        visits[end] = visits[index] + 1
        end += layout.routes.tails[work.blocks.names[visits[index]]]
    return end


@step
def is_hollow(admitted: Admitted, block: int) -> bool:
    """Whether a block has only a few strays to return, as those of a topic that is gone have."""
    items = 0
    for word in range(block * WORDS, (block + 1) * WORDS):
        items += count_ones(admitted.mask[word])
    return items < _HOLLOW * BLOCK * admitted.share


@stage
def restart_odds(candidates: Candidates) -> None:
    """Count the odds as if the candidates that were taken had never been there."""
    candidates.total = candidates.left = 0.0
    _add_odds(candidates, 0)


@step
def share_left(candidates: Candidates) -> Real:
    """The share of the odds that is still open."""
    return real(max(candidates.left, 0.0) / candidates.total if candidates.open else 0)


@step
def _rate_all(level: Level, fills: FloatPtr, query: Query, candidates: Candidates) -> Real:
    """Rate a level afresh, whose bases are there. Returns log2 of the sum of its odds."""
    candidates.count = candidates.open = 0
    _rate(level, fills, 0, level.count, query, candidates)
    restart_odds(candidates)
    return candidates.reference + first_lane(log_two(reals(candidates.total)))


@stage
def rate_top(layout: Layout, admitted: Admitted, tops: FloatPtr, work: Workspace) -> None:
    """Rate the groups, or if there are none the blocks, from the products with their centres.

    The router was fitted without filters, and on cells of one size. So a query becomes unlike the
    reference if its filter bars far more of its odds than of the items, or if it has odds in
    crowded cells, which have taken in a topic that lies off their centres.
    """
    routes, query = layout.routes, work.query
    _clear(work.groups)
    _clear(work.blocks)
    level, fills, candidates = routes.blocks, admitted.blocks, work.blocks
    if routes.group_cells:
        level, fills, candidates = routes.groups, admitted.groups, work.groups
    candidates.best_base = _gather(level, 0, level.count, tops, candidates.bases)
    query.centres, expected = routes.top.columns, real(np.nan)
    if (admitted.share < _FILTERED or routes.crowded) and query.unlikeness < 1:
        expected = _rate_all(level, level.fills, query, candidates)
        expected += first_lane(log_two(reals(admitted.share)))
    gain = _rate_all(level, fills, query, candidates) - expected
    surprise = gain / _UNLIKE_GAIN if gain > 0 and routes.crowded else -gain - _HARMLESS_LOSS
    if surprise > query.unlikeness and not layout.proof.certified:
        query.unlikeness = min(surprise, 1.0)
        _rate_all(level, fills, query, candidates)


@stage
def open_groups(
    layout: Layout, admitted: Admitted, wanted: int, bar: Real, work: Workspace
) -> None:
    """Rate the blocks of as many more groups as the `wanted` next blocks call for, and of any whose
    bound is above `bar`."""
    routes, groups, blocks, opened = layout.routes, work.groups, work.blocks, work.visits
    most = _FIRST_GROUPS + int((blocks.taken + wanted) / _BLOCKS_A_GROUP)
    while groups.open:
        odds = _GROUP_ODDS * (share_left(blocks) if blocks.taken else 1)
        enough = groups.taken >= most or share_left(groups) <= odds
        if enough and blocks.open >= wanted and groups.bound <= bar:
            break
        count = take(groups, max(groups.taken // 3, 1), bar, opened)
        first = end = blocks.count
        for index in range(count):
            group = opened[index] = groups.names[opened[index]]
            cells = group * routes.group_cells, (group + 1) * routes.group_cells
            project(routes.centres, work.query.rounded, cells[0], cells[1], work.centres)
            start, stop = routes.starts[group], routes.starts[group + 1]
            best = _gather(routes.blocks, start, stop, work.centres, blocks.bases[end:])
            blocks.best_base = blocks.best_base if first else max(blocks.best_base, best)
            end += stop - start
        for index in range(count):
            start, stop = routes.starts[opened[index]], routes.starts[opened[index] + 1]
            _rate(routes.blocks, admitted.blocks, start, stop, work.query, blocks)
        work.query.centres += count * routes.group_cells
        _add_odds(blocks, first)
