"""What a query measures on itself: how its scores spread, how well the codes estimate them, and
how unlike it is to the queries that the index was calibrated on."""

import numpy as np

from alsh.kernels.common.lanes import first_lane, load, splat, total, where_bits
from alsh.kernels.common.projection import LENGTH, PANEL
from alsh.kernels.common.structs import FloatPtr, Real, real
from alsh.kernels.jit import stage, step
from alsh.kernels.search.layout import Effort, Gauges, Layout
from alsh.kernels.search.ordering import log_two, reals
from alsh.kernels.search.proof import prove
from alsh.kernels.search.weights import ROUNDING
from alsh.kernels.search.workspace import Planes, Query

_MIN_SLOPE = 0.02  # of estimates on true products; under it the codes say nothing to this query
# For each doubling of an answer's usual lead, in errors, the slack falls by this share. For each
# halving it rises by so many deviations, down to the least lead. The first round, which knows no
# lead, allows for one halving.
_SLACK_A_DOUBLING, _SLACK_A_HALVING, _MIN_LEAD = 0.22, 0.4, 0.125
# The best of many estimates are mostly too high, so a floor is at least so many deviations below.
_FLOOR_SLACK = 1.75
_TINY = 1e-12  # in the units of estimates, where a query has length 32,000 and an item about 1


@step
def _log(value: Real) -> Real:
    return first_lane(log_two(reals(value)))


@step
def _dot(left: FloatPtr, right: FloatPtr) -> Real:
    return total(load(left, 0, PANEL) * load(right, 0, PANEL))


@step
def _unlikeness(gauges: Gauges, products: FloatPtr) -> Real:
    """1 at half the usual range beyond it along the mean, or at twice or half the usual squares."""
    first, second = (
        load(products, 0, 16) * reals(1 / LENGTH) - load(gauges.offsets, 0, 16),
        load(products, 16, 16) * reals(1 / LENGTH) - load(gauges.offsets, 16, 16),
    )
    squares = total(where_bits(1, reals(0), first * first) + second * second)
    along, across, ranges = products[0] / LENGTH, _log(squares), gauges.ranges
    beyond = max(ranges[0] - along, along - ranges[1]) / max((ranges[1] - ranges[0]) / 2, 1e-6)
    return min(max(beyond, ranges[2] - across, across - ranges[3], 0.0), 1.0)


@step
def _hold_to(effort: Effort, unlikeness: Real, query: Query) -> None:
    """Set a query's strictness."""
    like, unlike = effort.like, effort.unlike
    query.deviations = like.slack + unlikeness * (unlike.slack - like.slack)
    query.limit = like.limit + unlikeness * (unlike.limit - like.limit)


@stage
def gauge(layout: Layout, effort: Effort, products: FloatPtr, planes: Planes, query: Query) -> None:
    """Set a query's deviations and unlikeness, from its products with the gauges."""
    gauges, decoded = layout.gauges, products[PANEL:]
    if layout.proof.certified:  # nothing is fitted to its queries, and its errors are proven
        prove(layout, effort, planes, query)
        return
    true, cross = _dot(products, products), _dot(products, decoded)
    query.spread = max(np.sqrt(true / PANEL) * gauges.error_ratio, _TINY)
    query.unlikeness = _unlikeness(gauges, products[2 * PANEL :])
    # Codes fitted to other queries shrink an unlike one's products, so those are scaled back up.
    slope = min(max(cross / true, _MIN_SLOPE), 1.0) if true > 0 and layout.items.itemsize else 1.0
    slope = 1 + query.unlikeness * (slope - 1)
    errors = load(decoded, 0, PANEL) - load(products, 0, PANEL) * splat(real(slope), PANEL)
    rounding = ROUNDING * (query.length / gauges.error_ratio) ** 2
    query.noise = max(np.sqrt(total(errors * errors) / PANEL + rounding) / slope, _TINY)
    planes.unit /= slope
    query.padding = 0


@step
def first_slack(effort: Effort, query: Query) -> None:
    """Set the strictness and the slacks of a query that has been gauged and rated."""
    _hold_to(effort, query.unlikeness, query)
    query.slack = (query.deviations + _SLACK_A_HALVING * (query.deviations > 0)) * query.noise
    query.floor_slack = max(_FLOOR_SLACK, query.deviations) * query.noise * (query.slack > 0)


@step
def lead_of(layout: Layout, query: Query) -> Real:
    """That of the first of a query's best over the last, in the deviations of a block's scores."""
    return (query.best - query.threshold) / (query.spread * layout.routes.blocks.typical) + 0.01


@stage
def adapt(layout: Layout, effort: Effort, block: int, query: Query) -> None:
    """Set a query's strictness and slack, from its results so far and its best `block`.

    An answer is lost if its code errs by more than the slack and its own lead over the threshold.
    So the further the results stand apart, for the codes' error, the less slack loses the same
    share. Results that stand closer than the reference's do also make a query unlike those.
    """
    if query.threshold == -np.inf or layout.proof.certified:
        return
    closeness = min(effort.low_lead - _log(lead_of(layout, query)), 1.0)
    _hold_to(effort, closeness if closeness > query.unlikeness else query.unlikeness, query)
    error = query.noise * layout.gauges.error_ratio * layout.codes.extremes[4 * block + 1]
    lead = (query.best - query.threshold) / (error * _log(effort.depth))
    doublings = min(_log(lead + _MIN_LEAD), 3.0)
    fall = _SLACK_A_DOUBLING * query.deviations if doublings > 0 else _SLACK_A_HALVING
    query.slack = (query.deviations - fall * doublings) * query.noise * (query.deviations > 0)
