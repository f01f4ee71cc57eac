"""The router: which blocks a query visits first. The kernels run it from a `RouteTable`."""

from dataclasses import dataclass

import numpy as np

from alsh.index.data.blocks import MIN_SCALE, MISFIT, Blocks, padded
from alsh.index.model.centres import Centres
from alsh.index.model.certified import CertifiedQuantizer
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.rating import Rating, block_traits
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.layout import Level, Routes
from alsh.support.arrays import Cells, Flags, Matrix, Reals, Slots, Vectors

_SPAN = 1024  # blocks whose slots are unpacked at a time
_UNBOUNDED = np.empty(0, np.float32)
_MAX_RATIO = 1e30  # of an error to its scale
# A cell is crowded beyond so many times this quantile of the sizes. Even growth stays within that.
_CROWDED, _USUAL_SIZE = 1.1, 0.6
# An unlike query visits a block if so many deviations above its base would be an answer. A topic
# lies far off the centres of the cells that it crowds: on five sets, within 6.5 deviations.
_REACH, _CROWDED_REACH = 1.0, 7.0
_TAIL_FILL = 0.5


@dataclass(frozen=True)
class Router:
    """Rates blocks, and any groups before them, from a query's products with their centres."""

    centres: Centres
    rating: Rating
    group_rating: Rating | None = None

    @classmethod
    def fit(
        cls,
        quantizer: Quantizer,
        centres: Centres,
        blocks: Blocks,
        queries: Vectors,
        answers: Slots,
    ) -> "Router":
        """For filled blocks, and queries with a row of their answers' slots each."""

        def rating(summary: Matrix, cells: Cells, level: Centres, hits: Cells) -> Rating:
            used = np.flatnonzero(summary[0])
            count, summary, cells = Rating.queries_to_fit(len(used)), summary[:, used], cells[used]
            bases = quantizer.bases(queries[:count], level)[:, cells]
            traits = block_traits(summary, level.lengths[cells])
            return Rating.fit(traits, summary[0], bases, np.searchsorted(used, hits[:count]))

        hits, groups = answers // BLOCK, None
        if top := centres.groups:
            homes = blocks.cells[hits] // centres.group_cells
            groups = rating(group_summary(blocks, centres), np.arange(len(top)), top, homes)
        heads, tails = find_tails(blocks)
        rated = np.arange(blocks.count)
        rated[tails] = heads
        summary = summary_with_tails(blocks, heads, tails)
        return cls(centres, rating(summary, blocks.cells, centres, rated[hits]), groups)


def find_tails(blocks: Blocks) -> tuple[Cells, Cells]:
    """The blocks that have a tail, and those tails.

    A cell's last block is the tail of the one before if it is nearly empty. It is rated and scanned
    as part of that one. New items go there, and would otherwise come last for being few.
    """
    order = np.argsort(blocks.cells[: blocks.count], kind="stable")
    same = np.append(np.diff(blocks.cells[order]) == 0, False)  # as the next one's cell
    places = np.flatnonzero(same[:-1] & ~same[1:] & (blocks.summary[0, order[1:]] < _TAIL_FILL))
    return order[places], order[places + 1]


def summary_with_tails(blocks: Blocks, heads: Cells, tails: Cells) -> Matrix:
    """That of the blocks, with the items of each tail counted in the block before it."""
    summary = blocks.summary.copy()
    fills, _, greatest, typical = summary[:, [heads, tails]].astype(np.float64)
    total = fills.sum(axis=0)
    summary[0, heads], summary[0, tails], summary[2, heads] = total, 0, greatest.max(axis=0)
    summary[3, heads] = np.sqrt((fills * typical**2).sum(axis=0) / np.maximum(total, 1 / BLOCK))
    return summary


def group_summary(blocks: Blocks, centres: Centres) -> Matrix:
    """For each group what `summarize` has for a block, with its fill counted in blocks."""
    count = len(centres) // centres.group_cells
    fills, _, greatest, typical = blocks.summary[:, : blocks.count]
    groups, summary = blocks.cells[: blocks.count] // centres.group_cells, np.zeros((4, count))
    summary[0] = np.bincount(groups, fills, count)
    np.maximum.at(summary[2], groups, greatest)
    squares = np.bincount(groups, fills * np.square(typical, dtype=np.float64), count)
    summary[3] = np.sqrt(squares / np.where(summary[0] > 0, summary[0], 1))
    return summary.astype(np.float32)


class RouteTable:
    """A router applied to blocks. After they change, `refresh` must follow.

    `extremes` and `misfits` are those of the kernels' `Codes`, and `fills` has those of `Admitted`
    without a filter.
    """

    def __init__(self, quantizer: Quantizer, router: Router, blocks: Blocks) -> None:
        self._quantizer, self._router, self._blocks = quantizer, router, blocks
        self._terms = np.zeros((3, len(blocks.cells)), np.float32)
        self._radii = np.zeros(len(blocks.cells), np.float32)
        self.extremes = np.ones((len(blocks.cells), 4), np.float32)
        self.misfits = np.empty(0, np.int32)
        self.refresh(np.arange(blocks.count))

    @property
    def nbytes(self) -> int:
        own = self._terms.nbytes + self._radii.nbytes + self.extremes.nbytes
        return own + 8 * self.fills[0].nbytes + self._router.centres.nbytes

    def refresh(self, changed: Cells) -> None:
        """Rate the `changed` blocks again, and lay out all blocks in a run for each group."""
        blocks, centres = self._blocks, self._router.centres
        for start in range(0, len(changed), _SPAN):
            self._measure(changed[start : start + _SPAN])
        heads, tails = find_tails(blocks)
        if self._quantizer.proof.certified:  # whose every block has a bound of its own
            heads = tails = heads[:0]
        summary = summary_with_tails(blocks, heads, tails)
        tailed = np.bincount(heads, minlength=blocks.count).astype(np.int32)
        size, top = centres.group_cells, centres.groups or centres
        rated = np.flatnonzero(np.isin(blocks.cells[: blocks.count], blocks.cells[changed]))
        traits = block_traits(summary[:, rated], centres.lengths[blocks.cells[rated]])
        self._terms[:, rated] = self._router.rating.terms(traits)
        groups = blocks.cells[: blocks.count] // (size or len(centres))
        counts = np.bincount(groups, minlength=top.projection.columns if size else 1)
        starts = np.append(0, np.cumsum(padded(counts))).astype(np.int32)
        # A run is filled up with copies of its last block, which are never admitted.
        run = np.repeat(np.arange(len(counts)), padded(counts))
        offsets = np.arange(starts[-1]) - starts[run]
        places = (np.cumsum(counts) - counts)[run] + np.minimum(offsets, counts[run] - 1)
        order = np.argsort(blocks.cells[: blocks.count], kind="stable")[places]
        terms, summary = self._terms[:, order], summary[:, order]
        fills = summary[0] * (offsets < counts[run])
        radii = self._radii[order] if self._quantizer.proof.certified else _UNBOUNDED
        sizes = np.bincount(blocks.cells[: blocks.count], blocks.summary[0, : blocks.count])
        usual = (fills / crowding(sizes)[blocks.cells[order]]).astype(np.float32)
        level = _level(order, blocks.cells[order], usual, usual < fills, terms, summary, radii)
        excess = np.bincount(run, fills - usual, len(counts) if size else 1)
        group_fills, group_level = self._groups(excess if size else excess[:0])
        self.fills = fills, group_fills
        self.routes = Routes(
            top.projection,
            centres.projection,
            size,
            starts,
            tailed,
            group_level,
            level,
            bool(excess.any()),
        )

    def _measure(self, changed: Cells) -> None:
        blocks, quantizer = self._blocks, self._quantizer
        summary, lengths = (
            blocks.summary[:, changed],
            self._router.centres.lengths[blocks.cells[changed]],
        )
        used, scales, errors = blocks.used(changed), blocks.scales(changed), blocks.errors(changed)
        if isinstance(quantizer, CertifiedQuantizer):
            radii = quantizer.radii(scales, errors, lengths[:, :1])
            self._radii[changed] = np.where(used, radii, -np.inf).max(axis=1)
        else:
            numbers, places = np.nonzero(used & (errors >= MISFIT))
            kept = self.misfits[~np.isin(self.misfits // BLOCK, changed)]
            self.misfits = np.union1d(kept, changed[numbers] * BLOCK + places).astype(np.int32)
            used[numbers, places] = False
        ratios = np.where(used, errors / np.maximum(scales, MIN_SCALE).astype(float), 0).max(axis=1)
        ratios = np.where(ratios < _MAX_RATIO, ratios, np.inf)
        self.extremes[changed] = np.column_stack([*summary[1:3], ratios, lengths[:, 0]])

    def _groups(self, excess: Reals) -> tuple[Reals, Level]:
        """The fills and the level of the groups, whose crowded cells hold this `excess`. The last
        may be empty."""
        count = len(excess)
        router, summary = self._router, np.zeros((4, count), np.float32)
        terms = np.zeros((3, count), np.float32)
        if (top := router.centres.groups) and router.group_rating:
            summary[:, : len(top)] = real = group_summary(self._blocks, router.centres)
            terms[:, : len(top)] = router.group_rating.terms(block_traits(real, top.lengths))
        numbers, usual = np.arange(count), (summary[0] - excess).astype(np.float32)
        return summary[0], _level(numbers, numbers, usual, excess > 0, terms, summary, _UNBOUNDED)


def crowding(sizes: Reals) -> Reals:
    """The factor by which each cell has outgrown the others, which all started alike. `sizes` are
    in blocks."""
    usual = np.quantile(sizes[sizes > 0], _USUAL_SIZE) if sizes.any() else 1.0
    return np.maximum(sizes / (_CROWDED * max(usual, 1.0)), 1)


def _level(
    names: Cells,
    cells: Cells,
    fills: Reals,
    crowded: Flags,
    terms: Matrix,
    summary: Matrix,
    radii: Reals,
) -> Level:
    # The best items have larger scales than the typical one.
    scales = np.maximum(np.sqrt(summary[2]) * np.sqrt(summary[3]), MIN_SCALE)
    typical = float(np.median(scales[summary[0] > 0])) if summary[0].any() else 1.0
    numbers = names.astype(np.int32), cells.astype(np.int32)
    slopes, pulls, biases = np.ascontiguousarray(terms)
    if not (bounded := len(radii) > 0):
        radii = (scales * np.where(crowded, _CROWDED_REACH, _REACH)).astype(np.float32)
    return Level(
        len(names), *numbers, fills, slopes, pulls, biases, scales, radii, typical, bounded
    )
