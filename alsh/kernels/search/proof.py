"""What a certified search allows for chance and for rounding. docs/certified.md has the proof."""

import numpy as np

from alsh.kernels.common.lanes import convert, load, load_first, maximum, splat, total
from alsh.kernels.common.projection import Space
from alsh.kernels.common.scoring import COSINE, L2
from alsh.kernels.common.structs import Real, real
from alsh.kernels.jit import stage, step
from alsh.kernels.search.layout import Effort, Layout
from alsh.kernels.search.workspace import Planes, Query

SCALE_EXCESS = 1 / 120  # the most by which a stored scale is too large, as a share of the exact one
LOST_ESTIMATE, LOST_SCORE = 1e-12, 1e-33  # more than either can lose where float32 underflows


@step
def _size_at_origin(space: Space, query: Query) -> float:
    """The sum of the sizes of a score's terms, for an item at the origin of the space."""
    if space.metric == COSINE:
        return 1.0
    if space.metric == L2:
        return abs(query.shift)
    sizes = splat(0.0, 16)
    for column in range(0, space.dimensions, 16):
        origin = load_first(space.origin, column, space.dimensions - column, np.float64)
        terms = convert(load(query.vector, column, 16), np.float64) * origin
        sizes = sizes + maximum(terms, splat(0.0, 16) - terms)
    return total(sizes)


@stage
def prove(layout: Layout, effort: Effort, planes: Planes, query: Query) -> None:
    """Set a query's slacks. With no floors, only true scores can raise its cutoff."""
    proof = layout.proof
    query.spread = query.noise = query.radius = length = query.length + proof.length
    query.slack, query.floor_slack = effort.like.slack * length, np.inf
    query.unlikeness, query.limit = 1, effort.like.limit
    dropped = planes.unit / 2 * (1 - 1 / (1 << planes.lowest))  # with a count's lowest digits
    query.padding = proof.padding + dropped
    rounding = proof.score * _size_at_origin(layout.space, query)
    query.shift += rounding + LOST_ESTIMATE * query.factor + LOST_SCORE


@step
def proven_base(layout: Layout, block: int, base: Real, bound: Real, query: Query) -> Real:
    """A block's base, raised by what rounding could take from the estimate of an answer in it.

    Scales are rounded up, which only harms an item that scores under its centre. An answer does so
    by no more than the cutoff does, or than the block's `bound` is above the centre.
    """
    if bound == np.inf:
        return bound
    shortfall = min(max(base - query.cutoff, real(0)), bound - base)
    centre = layout.codes.extremes[4 * block + 3]
    return base + layout.proof.base * centre + real(SCALE_EXCESS) * shortfall
