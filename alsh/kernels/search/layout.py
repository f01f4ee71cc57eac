"""What a search reads: the index, the items that a filter admits, and the effort to make."""

from alsh.kernels.common.idmap import IdTable
from alsh.kernels.common.projection import Projection, Space
from alsh.kernels.common.scoring import Items
from alsh.kernels.common.sketches import Sketcher, Sketches
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Int64Ptr, Real, Struct, Uint16Ptr

FEATURES, HIDDEN = 16, 16  # of the stopping rule
ROUNDS = 64  # enough for any number of blocks
# A trace has these for each round, after the rule's features: the rule's prediction, or infinity
# if the search could not stop; the round's items that reach the goal; and what was read by then.
TRACED = ("predicted", "found", "centres", "blocks", "sketches", "lists", "rows")
STAGES = ("project", "route", "scan", "sketch", "walk", "rerank")


class Codes(Struct):
    """Blocks of codes. After its `bits`, a block has one more plane, which marks the slots in use.

    Each slot has its item's row, and as the upper halves of float32 its scale and its coding error.
    For each block, `extremes` has the least and the greatest scale, the greatest ratio of an error
    to its scale, and the length of the centre. `slots` has each row's slot. The slots of the
    `misfits` hold items that their codes do not describe, and every search scores those.
    """

    bits: int
    blocks: int
    planes: Int64Ptr
    scales: Uint16Ptr
    errors: Uint16Ptr
    rows: Int32Ptr
    extremes: FloatPtr
    slots: Int32Ptr
    misfit_count: int
    misfits: Int32Ptr


class Level(Struct):
    """Blocks or groups to rate. `names` has their numbers, `cells` those of their centres, and
    `fills` their items, counted in whole blocks, less the excess of any crowded cell.

    With g a query's product with the centre and `best` the largest g, both in lengths of its
    weights, the fitted priority is `slopes * g + pulls * best + biases`. Scores spread about g by
    `scales` times the query's spread, and `typical` is the usual scale. Those of a certified index
    are `bounded`: their items lie within `radii` of their centres. Elsewhere those say, in the
    units of `scales`, how far above g an unlike query must expect answers.
    """

    count: int
    names: Int32Ptr
    cells: Int32Ptr
    fills: FloatPtr
    slopes: FloatPtr
    pulls: FloatPtr
    biases: FloatPtr
    scales: FloatPtr
    radii: FloatPtr
    typical: Real
    bounded: bool


class Routes(Struct):
    """`top` has the groups' centres, with `group_cells` of the `centres` in each. Without groups
    that number is 0, and `top` has all the centres.

    Group i has the run of `blocks` from `starts[i]` to `starts[i + 1]`, which is filled up to a
    multiple of 16 with empty ones. `tails` has 1 for each block that is scanned together with the
    next of its run, which then counts as empty, and otherwise 0.
    """

    top: Projection
    centres: Projection
    group_cells: int
    starts: Int32Ptr
    tails: Int32Ptr
    groups: Level
    blocks: Level
    crowded: bool  # whether any cell has far outgrown the others


class Gauges(Struct):
    """Three panels of columns, by whose products a query measures itself.

    The first has random mixtures of residuals in units of their coding error, and the second the
    same mixtures of what their codes decode to. `error_ratio` is the usual ratio of an error to its
    scale.

    The third has the reference queries' mean, and then random directions in which they have unit
    variance about the `offsets`. `ranges` has the least and the most that they usually reach along
    the mean, and likewise for log2 of their sum of squares along the others.
    """

    projection: Projection
    error_ratio: Real
    offsets: FloatPtr
    ranges: FloatPtr


class Proof(Struct):
    """What a certified index adds to its bounds for rounding; docs/certified.md derives them.

    `dither` has a number from 0 to 1 for each bit. A query's weights are within `length` of the
    exact ones. An estimate gets `padding` for each unit of the item's scale, and `base` for each
    unit of its centre's length, which also adds `centre` to a block's radius. A float32 score errs
    by at most the share `score` of the sizes of its terms.
    """

    certified: bool
    dither: FloatPtr
    length: Real
    padding: Real
    base: Real
    centre: Real
    score: Real


class Layout(Struct):
    """An index. `decoder` gives a query a weight for each bit. No vector is longer than `longest`,
    unless it is a misfit."""

    space: Space
    decoder: Projection
    gauges: Gauges
    proof: Proof
    routes: Routes
    codes: Codes
    sketcher: Sketcher
    sketches: Sketches
    fingerprint_count: int
    fingerprints: Int64Ptr
    id_table: IdTable
    items: Items
    longest: Real


class Admitted(Struct):
    """The `mask` of the slots that may be returned, which are this `share` of the items.

    `blocks` and `groups` have them for each of the routes' levels, counted in whole blocks.
    """

    share: Real
    mask: Int64Ptr
    blocks: FloatPtr
    groups: FloatPtr


class Rule(Struct):
    """A network that predicts log2 of the share of a query's answers that is still missing.

    Features are clipped to `ranges`. `hidden` has a row for each and then the biases, and `output`
    has a weight for each feature, one for each hidden unit, and a bias.
    """

    ranges: FloatPtr
    hidden: FloatPtr
    output: FloatPtr


class Trace(Struct):
    """Where a search that is `kept` records its rounds, for queries whose k-th best are `goals`.

    `rounds` is queries × `ROUNDS` × (`FEATURES` + `TRACED`), and `ticks` has the time of `STAGES`.
    """

    kept: bool
    goals: FloatPtr
    rounds: FloatPtr
    ticks: Int64Ptr


class Strictness(Struct):
    """An item is ruled out when its estimate is `slack` deviations short, and a search stops once
    the rule predicts at most `limit`."""

    slack: Real
    limit: Real


class Effort(Struct):
    """Search for the best `depth` by the `rule`, and return k.

    A query is held to the strictness for `like` queries, for `unlike` ones, or to one between them.
    It is unlike by its gauges, or as log2 of its best result's lead falls under `low_lead`: its
    neighbours are then gone. The first round scans so many `blocks`, and follows the lists of the
    best `width`, if there are any.
    """

    k: int
    depth: int
    like: Strictness
    unlike: Strictness
    low_lead: Real
    blocks: Real
    width: Real
    rule: Rule
    trace: Trace
