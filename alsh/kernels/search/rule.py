"""The stopping rule: from a query's own progress to the share of its answers that is missing."""

import numpy as np

from alsh.kernels.common.lanes import first_lane, load, maximum, minimum, store, total, where_bits
from alsh.kernels.common.structs import FloatPtr, Real, on_stack
from alsh.kernels.jit import stage, step
from alsh.kernels.search.gauges import lead_of
from alsh.kernels.search.layout import FEATURES, HIDDEN, Admitted, Layout, Rule
from alsh.kernels.search.ordering import log_two, reals
from alsh.kernels.search.routing import odds_of, share_left, top_priority
from alsh.kernels.search.workspace import Workspace

# The features. Each is log2 of a ratio, with a little added where that is often 0.
(
    ODDS_LEFT,  # the share of the router's odds that is in the blocks and groups not yet visited
    NEXT_ODDS,  # that of the best of those blocks
    TAKEN,  # the share of the best so far that entered in this round
    TAKEN_BEFORE,  # and in the round before
    WALKED,  # the share that entered by this round's walk
    QUIET_ROUNDS,  # in a row, up to this one
    BLOCKS,  # visited
    SHARE,  # of the items that the filter admits
    DEPTH,
    UNLIKENESS,
    LEAD,  # of the first of the best over the last, in the deviations of a block's scores
    HEIGHT,  # of the last over the best centre, likewise
    BEAM_DROP,  # from the first to beyond what the walk has expanded, likewise
    RELATIVE_LEAD,  # the lead over the size of the scores, which tells near-ties
    RELATIVE_SPREAD,  # the deviation over that size
    NOISE,  # the codes' error over the spread of scores
) = range(FEATURES)
QUIET_SHARE = 0.01  # of the depth: a round in which no more items enter is quiet
_TRUSTED_ODDS = 0.2  # of those that are left to an unlike query


@stage
def measure_progress(
    layout: Layout, admitted: Admitted, depth: int, width: int, quiet: int, work: Workspace
) -> None:
    """Write the `features` after a round."""
    query, blocks, features = work.query, work.blocks, work.features
    ratios, scores = on_stack(np.float32, 16), work.sketching.beam.scores
    lead, deviation = query.best - query.threshold, query.spread * layout.routes.blocks.typical
    size = abs(query.shift / query.factor + query.threshold) + 1e-12
    drop = scores[0] - scores[width + depth - 1] if layout.sketches.linked else deviation
    ratios[ODDS_LEFT] = share_left(blocks) + share_left(work.groups) + 1e-5
    ratios[NEXT_ODDS] = odds_of(blocks, top_priority(blocks)) / blocks.total + 1e-6
    ratios[TAKEN] = ratios[TAKEN_BEFORE] = query.taken / depth + 0.03
    ratios[WALKED] = query.walked / depth + 0.03
    ratios[QUIET_ROUNDS], ratios[BLOCKS], ratios[SHARE] = 1 + quiet, query.blocks, admitted.share
    ratios[DEPTH], ratios[UNLIKENESS] = depth, 1 + query.unlikeness
    ratios[LEAD] = lead_of(layout, query)
    ratios[HEIGHT] = max((query.threshold - blocks.best_base) / deviation + 4, 0.25)
    ratios[BEAM_DROP] = min(drop / deviation + 0.01, 100)
    ratios[RELATIVE_LEAD], ratios[RELATIVE_SPREAD] = lead / size + 1e-7, deviation / size + 1e-7
    ratios[NOISE], before = query.noise / query.spread, features[TAKEN]
    logarithms = log_two(load(ratios, 0, 16))
    store(features, 0, where_bits((query.round > 0) << TAKEN_BEFORE, reals(before), logarithms))


@step
def is_quiet(taken: int, depth: int) -> bool:
    return taken <= QUIET_SHARE * depth


@step
def least_missing(work: Workspace) -> Real:
    """A floor under the prediction, which no fit gave. The network may have seen nothing like an
    unlike query, and must not then overrule the router by much."""
    share = _TRUSTED_ODDS * work.query.unlikeness
    return first_lane(log_two(reals(share))) + work.features[ODDS_LEFT]


@stage
def predict(rule: Rule, features: FloatPtr) -> Real:
    """log2 of the share of the answers that is missing. `features` are clipped on the way."""
    clipped = on_stack(np.float32, FEATURES)
    values = minimum(
        maximum(load(features, 0, 16), load(rule.ranges, 0, 16)), load(rule.ranges, 16, 16)
    )
    store(clipped, 0, values)
    even, odd = load(rule.hidden, FEATURES * HIDDEN, HIDDEN), reals(0)
    for feature in range(FEATURES):
        even, odd = (
            odd,
            even + reals(clipped[feature]) * load(rule.hidden, feature * HIDDEN, HIDDEN),
        )
    sums = values * load(rule.output, 0, 16) + maximum(even + odd, reals(0)) * load(
        rule.output, FEATURES, HIDDEN
    )
    return total(sums) + rule.output[FEATURES + HIDDEN]
