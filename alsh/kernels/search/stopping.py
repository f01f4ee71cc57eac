"""The stopping rule, for a query that calibration says nothing about; and how such a query is told.

The query measures on itself how widely its scores spread, and how well the codes estimate them. It
then visits the blocks most likely to beat its k-th true score, a few at a time, until both hold:

- **Patience.** Hardly any result came from the later part of the blocks that it has visited.
- **Little is left.** Few items above that score are expected in the other blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.lanes import (
    lanes_at_least,
    largest,
    load,
    maximum,
    minimum,
    peek,
    splat,
    store,
    total,
    where_bits,
)
from alsh.kernels.common.projection import LENGTH, PANEL, Projection, project_columns
from alsh.kernels.jit import step
from alsh.kernels.search.routing import CLOSED, MIN_LENGTH, OPEN, count_from, extremes, power_of_two
from alsh.kernels.search.weights import ROUNDING
from alsh.support.checks import Array

GAUGES = 64  # pairs, which give a deviation to 9%
ROUNDS = 96  # enough for any number of blocks
_GROWTH, _MIN_ROUND = 0.3, 2  # a round adds this share to the blocks visited, or so many
# The share of a block's items that lie z deviations above its base is taken to be 2**(-_TAIL * z).
# That is far above a normal tail, since a query's answers point its way more than chance has it.
_TAIL = 2.5
_ORDER = 2.0  # blocks go by their base plus so many deviations; 1 to 3 did about as well
_GRACE = 6  # blocks added to the earlier part, since a quiet few at the start show nothing
_MIN_SLOPE = 0.02  # of estimates on true products; under it the codes say nothing to this query
_FLOOR_DEVIATIONS = 4  # below its ceiling's distance: no floor may lift the threshold by chance
_LATE_SHARE = 1 / 8  # of the results: so many, or more, from the later blocks keep a query going
# Chance puts few results above their ceilings. So many and this share show too small a slack.
_UNDERRATED, _UNDERRATED_SHARE, _WIDENING = 2, 1 / 16, 1.5
_BISECTIONS = 40


class Gauges(NamedTuple):
    """Columns by whose products a query measures itself.

    `likeness` has a panel of the validation queries' mean, and then random directions in which
    they have unit variance about the `offsets`. `limits` has the least and the most that they
    reach along the first; the least, the most and the utmost of their sum of squares along the
    others; and the most doubt that the router has for them: -log2 of its rating of their best
    block, or group.

    Many validation queries may be near-copies of each other, beyond those limits. Then `likeness`
    has a second panel with these modes, and `offsets` the least product of a query in each.

    `errors` has random mixtures of residuals in units of their scale, and then the same mixtures of
    what their codes decode to.
    """

    likeness: Projection
    offsets: Array
    limits: Array
    errors: Projection


class Stopping(NamedTuple):
    """The rule's strictness. With a `patience` of 0 a search follows its `SearchParams` instead.

    The later part is all but about the first `1 / patience` of the blocks. `leftover` is the share
    of k that may be expected elsewhere. An item is reranked if its estimate is within so many
    `deviations` of the codes' error from the k-th score.
    """

    patience: float = 0.0
    leftover: float = 0.0
    deviations: float = 0.0


@step
def is_like(gauges: Gauges, pairs: Array, leeway: float, products: Array) -> bool:
    """Whether a rounded query lies where the validation queries do. `products` is scratch.

    The range along the mean grows by the share `leeway`, half on each side. The least sum of
    squares moves by a factor of `2**leeway`, and the most becomes the utmost.
    """
    project_columns(gauges.likeness, pairs, (0, PANEL), products)
    along, squares = products[0] / LENGTH, 0.0
    for column in range(1, PANEL):
        squares += (peek(products, column) / LENGTH - peek(gauges.offsets, column)) ** 2
    limits, factor = gauges.limits, 2**leeway if leeway else 1.0
    margin = leeway * (limits[1] - limits[0]) / 2
    if limits[0] - margin <= along <= limits[1] + margin and (
        limits[2] / factor <= squares <= limits[4 if leeway else 3]
    ):
        return True
    project_columns(gauges.likeness, pairs, (PANEL, len(gauges.offsets)), products)
    in_mode = False
    for column in range(PANEL, len(gauges.offsets)):
        in_mode |= peek(products, column) / LENGTH >= peek(gauges.offsets, column)
    return in_mode


@step
def is_routable(gauges: Gauges, doubt: float, leeway: float) -> bool:
    """Whether the router doubts a query at most `leeway` more than the validation queries."""
    return doubt <= gauges.limits[5] + leeway


@step
def gauge(
    gauges: Gauges, stopping: Stopping, pairs: Array, plan: Any, state: Any, products: Array
) -> float:
    """Set a query's slacks, and return the deviation of its product with a residual of scale 1.

    Codes fitted to other queries shrink this one's products, so its estimates are scaled back up.
    """
    project_columns(gauges.errors, pairs, (0, 2 * GAUGES), products)
    true = cross = estimated = 0.0
    for column in range(GAUGES):
        value, estimate = np.float64(products[column]), np.float64(products[GAUGES + column])
        true, cross, estimated = true + value**2, cross + value * estimate, estimated + estimate**2
    slope = cross / true if true > 0 else 1.0
    variance = max(estimated - slope * cross, 0.0) / (GAUGES - 1) + ROUNDING * plan.length**2
    spread = np.sqrt(true / GAUGES)
    if slope > _MIN_SLOPE:
        plan.unit, noise = plan.unit / slope, np.sqrt(variance) / slope
    else:
        noise = (spread + plan.length) / _MIN_SLOPE
    state.rerank_slack = stopping.deviations * noise
    state.floor_slack = state.rerank_slack + _FLOOR_DEVIATIONS * noise * (stopping.deviations > 0)
    return spread


@step
def order_blocks(
    count: int, spread: float, bases: Array, scales: Array, fills: Array, priorities: Array
) -> None:
    """Write the score that each block's best are likely to have, or `CLOSED` if it is empty."""
    zero, closed = splat(np.float32(0), 16), splat(np.float32(CLOSED), 16)
    for at in range(0, count, 16):
        likely = load(bases, at, 16) + load(scales, at, 16) * splat(np.float32(_ORDER * spread), 16)
        store(priorities, at, where_bits(lanes_at_least(zero, load(fills, at, 16)), closed, likely))


@step
def expected_left(state: Any, spread: float, bases: Array, scales: Array, fills: Array) -> float:
    """The items that are expected above the threshold in the blocks that have a fill."""
    sums = zero = splat(np.float32(0), 16)
    units, least = splat(np.float32(spread / _TAIL), 16), splat(np.float32(MIN_LENGTH), 16)
    for at in range(0, state.candidates, 16):
        gaps = minimum(load(bases, at, 16) - splat(state.threshold, 16), zero)
        shares = power_of_two(gaps / maximum(load(scales, at, 16) * units, least))
        sums = sums + load(fills, at, 16) * shares
    return BLOCK * total(sums)


@step
def round_cut(priorities: Array, count: int, visited: int) -> Any:
    """The priority from which blocks are in the next round. It is always above `CLOSED`."""
    wanted, high = (
        max(int(_GROWTH * visited), _MIN_ROUND * (visited > 0), 1),
        extremes(priorities, count)[0],
    )
    if wanted == 1 or count_from(priorities, count, np.float32(OPEN)) <= wanted:
        return max(high, OPEN) if wanted == 1 else OPEN
    lows = splat(np.float32(CLOSED), 16)
    for at in range(0, count, 16):
        values = load(priorities, at, 16)
        is_open = lanes_at_least(values, splat(np.float32(OPEN), 16))
        lows = maximum(where_bits(is_open, splat(np.float32(0), 16) - values, lows), lows)
    low, high = -largest(lows), np.float32(high)
    for _ in range(_BISECTIONS):
        middle = low / np.float32(2) + high / np.float32(2)
        reached = count_from(priorities, count, middle)
        low, high = (middle, high) if reached >= wanted else (low, middle)
        if wanted <= reached <= wanted + wanted // 3:
            break
    return low


@step
def widened(state: Any, taken: int) -> bool:
    """Widen the slacks if the codes underrated too many of a round's results, as they do items
    unlike those that the gauges saw. Returns whether it did, and so the round must be repeated."""
    if not taken or state.underrated < _UNDERRATED + _UNDERRATED_SHARE * taken:
        return False
    state.rerank_slack, state.floor_slack = (
        _WIDENING * state.rerank_slack,
        _WIDENING * state.floor_slack,
    )
    return True


@step
def is_patient(stopping: Stopping, history: Array, rounds: int, k: int) -> bool:
    """Whether the later blocks gave few results. `history` has the blocks visited and the results
    taken before the first round and after each."""
    early = rounds
    while early >= 0 and (history[early, 0] + _GRACE) * stopping.patience > history[rounds, 0]:
        early -= 1
    return early >= 0 and history[rounds, 1] - history[early, 1] < max(int(_LATE_SHARE * k), 1)
