"""What a search writes. It allocates nothing: each thread keeps one `Workspace`."""

from alsh.kernels.common.beam import Beam
from alsh.kernels.common.lanes import ticks
from alsh.kernels.common.structs import (
    FloatPtr,
    Int8Ptr,
    Int16Ptr,
    Int32Ptr,
    Int64Ptr,
    Real,
    Struct,
)
from alsh.kernels.jit import step
from alsh.kernels.search.layout import STAGES, Trace

TILE = 16  # queries that are projected together
TRAIL = 1 << 13  # slots whose marks are cleared one by one; after more, all marks are
ROOM_A_RESULT, MIN_ROOM = 5, 768  # of a shortlist, which is refined early when it is full
MAX_WIDTH = 400  # of a walk, beyond its depth
PROJECT, ROUTE, SCAN, SKETCH, WALK, RERANK, _STARTED = range(len(STAGES) + 1)


class Query(Struct):
    """One query, and how its search stands.

    A true score is `shift + factor * estimate`, and all else here is in the units of estimates.
    """

    vector: FloatPtr  # prepared for scoring
    rounded: Int16Ptr  # its place in the space
    shift: float = 0.0
    factor: float = 0.0
    length: Real = 0.0  # of its weights
    spread: Real = 0.0  # the deviation of its product with a residual of scale 1
    noise: Real = 0.0  # that of an estimate, for a coding error of 1
    unlikeness: Real = 0.0  # from 0, for one like the reference queries, to 1
    deviations: Real = 0.0  # its `Strictness`
    limit: Real = 0.0
    slack: Real = 0.0  # above an estimate, for a coding error of 1
    floor_slack: Real = 0.0  # and below it
    padding: Real = 0.0  # above an estimate, for a scale of 1
    radius: Real = 0.0  # its greatest product with a residual of radius 1
    threshold: Real = 0.0  # the last of its best so far, or -inf while they are too few
    best: Real = 0.0  # the first of them
    cutoff: Real = 0.0  # the threshold, or a higher one that the shortlist suggests
    round: int = 0
    taken: int = 0  # items that entered its best in this round
    walked: int = 0  # those of them that a walk found
    bettered: int = 0  # items that entered its results in this round, by their true scores
    centres: int = 0  # read in all, as are the rest
    blocks: int = 0
    sketches: int = 0
    lists: int = 0
    rows: int = 0


class Planes(Struct):
    """A query's rounded weights, as lists of the planes to count.

    List `2 * level` is added and the next inverted, at the digit `level`. `starts` has their places
    in `offsets`, and `depths` the digits that a count may have after each level. Only the 8 digits
    from `lowest` on are kept, and a code's product with the weights is about `unit * (those -
    middle)`.
    """

    offsets: Int32Ptr
    starts: Int32Ptr
    depths: Int32Ptr
    whole: Int32Ptr
    levels: int = 0
    lowest: int = 0
    unit: Real = 0.0
    middle: Real = 0.0


class Candidates(Struct):
    """The blocks or groups that a query has rated. One that it has taken is `CLOSED`.

    Priorities are log2 of the odds of holding an answer, and `peaks` has the highest of each 16.
    `total` is the sum of the odds, and `left` that of the open ones, in units of 2**`reference`.
    `bounds` are the most that their items could score, under a proof. For an unlike query they are
    what many of them would score. A search goes on until its threshold has passed them.
    """

    names: Int32Ptr
    bases: FloatPtr
    priorities: FloatPtr
    peaks: FloatPtr
    bounds: FloatPtr
    count: int = 0
    open: int = 0
    taken: int = 0
    best_base: Real = 0.0
    reference: Real = 0.0
    total: float = 0.0
    left: float = 0.0
    bound: Real = 0.0  # the highest of an open one


class Shortlist(Struct):
    """Items with bounds on their scores. The arrays can be written 16 places beyond `room`."""

    floors: FloatPtr
    ceilings: FloatPtr
    slots: Int32Ptr
    rounds: Int32Ptr  # in which they were found
    room: int = 0
    size: int = 0
    rising: int = 0  # floors that have passed the cutoff since it was raised


class Results(Struct):
    """The best `size` true scores, falling, of which so many are `filled`. Those that reach `goal`
    are counted in `found`.

    Items are scored about best first, so most enter near the end. A heap would be far slower.
    """

    scores: FloatPtr
    ids: Int64Ptr
    found: Int32Ptr  # for each round
    size: int = 0
    filled: int = 0
    goal: Real = 0.0


class Sketching(Struct):
    """A query as its products with sketches need it, and the items that those have left in doubt.

    An estimate is `unit * step * (levels · whole - middle) + along * the item's own`.
    """

    whole: Int8Ptr
    beam: Beam
    doubtful: Shortlist
    step: Real = 0.0
    middle: Real = 0.0
    along: Real = 0.0
    length: Real = 0.0  # across the axis
    unexpanded: int = 0  # no place of the beam before this one is


class Seen(Struct):
    """A bit for each slot that is scored or excluded, all 0 between queries, and a `trail` of
    them."""

    bits: Int64Ptr
    trail: Int32Ptr
    count: int = 0


class Workspace(Struct):
    """The first five arrays have a row for each query of a tile, and the last three are scratch."""

    vectors: FloatPtr
    rounded: Int16Ptr
    weights: FloatPtr
    tops: FloatPtr
    gauged: FloatPtr
    query: Query
    planes: Planes
    groups: Candidates
    blocks: Candidates
    shortlist: Shortlist
    sketching: Sketching
    results: Results
    seen: Seen
    features: FloatPtr
    centres: FloatPtr  # the query's products with those of the open groups
    visits: Int32Ptr
    order: Int32Ptr
    sorting: Int32Ptr


@step
def clock(trace: Trace, ended: int) -> None:
    """Charge the processor's ticks since the last call to a stage."""
    if trace.kept:
        now = ticks()
        trace.ticks[ended] += now - trace.ticks[_STARTED] if trace.ticks[_STARTED] else 0
        trace.ticks[_STARTED] = now


@step
def mark_seen(seen: Seen, slot: int) -> None:
    seen.bits[slot >> 6] |= 1 << (slot & 63)
    seen.trail[seen.count & (TRAIL - 1)] = slot
    seen.count += 1
