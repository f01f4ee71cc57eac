"""The router: which blocks a query visits first. The kernels run it from a `RouteTable`."""

from dataclasses import dataclass

import numpy as np

from alsh.index.data.blocks import Blocks, padded
from alsh.index.data.filter import NO_MASK
from alsh.index.model.centres import Centres
from alsh.index.model.rating import Rating, block_traits
from alsh.kernels.search.routing import Routes
from alsh.kernels.search.workspace import Admission
from alsh.support.checks import Array


@dataclass(frozen=True)
class Router:
    """Rates blocks, and any groups before them, from a query's products with their centres."""

    centres: Centres
    rating: Rating
    group_rating: Rating | None = None


def group_summary(blocks: Blocks, centres: Centres) -> Array:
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
    """A router applied to blocks. After they change, `refresh` must follow."""

    def __init__(self, router: Router, blocks: Blocks) -> None:
        self._router, self._blocks = router, blocks
        self._terms = np.zeros((3, len(blocks.cells)), np.float32)
        self.refresh(np.arange(blocks.count))

    @property
    def nbytes(self) -> int:
        arrays = (self._terms, self._groups, self._real, *self.routes[3:-2])
        return sum(np.asarray(array).nbytes for array in arrays) + self._router.centres.nbytes

    def refresh(self, changed: Array) -> None:
        """Rate the `changed` blocks again, and lay out all blocks in a run for each group."""
        router, blocks, centres = self._router, self._blocks, self._router.centres
        traits = block_traits(blocks.summary[:, changed], centres.lengths[blocks.cells[changed]])
        self._terms[:, changed] = router.rating.terms(traits)
        top, size = centres.groups or centres, centres.group_cells
        group_terms = np.zeros((3, len(top.projection.steps) if size else 0), np.float32)
        if router.group_rating:
            traits = block_traits(group_summary(blocks, centres), top.lengths)
            group_terms[:, : len(top)] = router.group_rating.terms(traits)

        self._groups = groups = blocks.cells[: blocks.count] // (size or len(centres))
        counts = np.bincount(groups, minlength=group_terms.shape[1] or 1)
        starts = np.append(0, np.cumsum(padded(counts)))
        # A run is filled up with copies of its last block, which are never admitted.
        run = np.repeat(np.arange(len(counts)), padded(counts))
        offsets = np.arange(starts[-1]) - starts[run]
        self._real = offsets < counts[run]
        places = (np.cumsum(counts) - counts)[run] + np.minimum(offsets, counts[run] - 1)
        order = np.argsort(groups, kind="stable").astype(np.int32)[places]
        _, least, greatest, typical = blocks.summary
        terms = np.ascontiguousarray(self._terms[:, order])
        scales = np.sqrt(greatest[order]) * np.sqrt(
            typical[order]
        )  # the best items have larger ones
        runs = starts, order, blocks.cells[order], greatest[order], scales, terms
        self.routes = Routes(
            top.projection, centres.projection, size, group_terms, *runs, least, greatest
        )

    def admission(self) -> Admission:
        """That of every item."""
        count, fills = self.routes.groups.shape[1], self._blocks.summary[0]
        groups = np.bincount(self._groups, fills[: len(self._groups)], count)[:count]
        return Admission(fills[self.routes.blocks] * self._real, groups.astype(np.float32), NO_MASK)
