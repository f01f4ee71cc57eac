"""Clustering items into cells of nearly equal size, so that blocks have little padding.

The distance from x to c is `(x - c) @ affinity @ (x - c)`. Only centres are ever multiplied by the
affinity, and only a bounded number of items is lifted into memory at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from alsh.kernels.build.assignment import auction, best_columns, cell_sums
from alsh.kernels.common.projection import PANEL
from alsh.support.checks import Array
from alsh.support.products import product
from alsh.support.threads import map_spans

_FILL = 0.97  # of a cell on average. Fuller ones push too many items into their second choice.
_GROUP_FILL = 0.85  # of a group. Its spare room costs only unused centres, so it can have more.
_CHOICES = 8  # the nearest cells, for which an item bids
_MAX_AT_ONCE = 520  # cells; more are found within larger regions
_MIN_REGIONS, _REGION_ROOM = 8, 1.4  # a region may hold so many times its share of the items
_MAX_VALUES = 1 << 26  # held in memory to train on
# Items for each cell in the early rounds, and in the last ones.
_EARLY_ITEMS, _LATE_ITEMS, _LATE_ROUNDS = 64, 256, 2
_IDLE_SHARE = 1 / 16  # of its room. A centre that draws fewer items starts again from a random one.
# A bid rises by this share of the gap between an item's first and last choice, which ends the
# auction quickly and near its optimum; and by a share of the largest value, in case of outliers.
_INCREMENT, _OUTLIER_INCREMENT, _MIN_INCREMENT = 0.02, 1e-6, 1e-30
# An item strays if it only finds room so many times that gap behind its last choice.
_STRAY_GAPS = 8
_OPENED_GROUPS = 6  # by a typical query, for which the size of a group is chosen
_SPAN = 2048  # items whose products with the centres stay in cache


@dataclass(frozen=True)
class Clusterer:
    """`places(rows)` gives items' places. Those marked `held_out` never move a centre.

    If it `adds_cells`, strays get cells of their own. They would drag a distant cell's centre away
    from its items, and widen the bounds of its blocks for every query.
    """

    places: Callable[[Array], Array]
    held_out: Array
    affinity: Array
    rng: np.random.Generator
    rounds: int
    threads: int
    adds_cells: bool = True

    def split(self, rows: Array, size: int) -> Array:
        """A cell for each of `rows`, numbered from 0 without gaps. No cell has more than `size`."""
        count = int(np.ceil(len(rows) / (size * _FILL)))
        if count <= _MAX_AT_ONCE:
            return self._balanced(rows, count, size)
        regions = int(
            np.clip(np.ceil(_REGION_ROOM * count / _MAX_AT_ONCE), _MIN_REGIONS, _MAX_AT_ONCE)
        )
        region = self._balanced(rows, regions, int(_REGION_ROOM * len(rows) / regions))
        cells = self._split_each(rows, region, size)
        return _numbered(region * (cells.max() + 1) + cells)

    def split_in_groups(self, size: int) -> tuple[Array, int]:
        """A cell for every item, and the number of consecutive cells that make a group.

        Some of each group's cells are unused. Rating the groups then costs a query about as much as
        rating the cells of those that it opens.
        """
        rows = np.arange(len(self.held_out))
        panels = np.sqrt(len(rows) / size / _OPENED_GROUPS) / PANEL
        each = PANEL * max(round(panels), 1)
        room = int(each * size * _FILL)
        groups = self._balanced(rows, int(np.ceil(len(rows) / (room * _GROUP_FILL))), room)
        return groups * each + replace(self, adds_cells=False)._split_each(rows, groups, size), each

    def _split_each(self, rows: Array, parts: Array, size: int) -> Array:
        """Each row's cell within its part."""
        order = np.argsort(parts, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(parts))[:-1])
        generators = self.rng.spawn(len(members))

        def split(part: int, _: int) -> Array:
            return replace(self, rng=generators[part], threads=1).split(rows[members[part]], size)

        cells = np.empty(len(rows), np.int64)
        cells[order] = np.concatenate(map_spans(split, len(members), 1, self.threads))
        return cells

    def _balanced(self, rows: Array, count: int, size: int) -> Array:
        """Lloyd's iteration with an auction for each assignment. Early rounds see fewer items."""
        if count == 1:
            return np.zeros(len(rows), np.int64)
        order = self.rng.permutation(len(rows))
        order = order[np.argsort(self.held_out[rows[order]], kind="stable")]
        usable = max(np.count_nonzero(~self.held_out[rows]), count)
        most = min(usable, _LATE_ITEMS * count, max(_MAX_VALUES // len(self.affinity), count))
        sample = self.places(rows[order[:most]])
        centres = sample[:count].copy()
        for left in range(self.rounds, 0, -1):
            some = sample if left <= _LATE_ROUNDS else sample[: _EARLY_ITEMS * count]
            room = -(-size * len(some) // len(rows))
            cells, _ = self._assign(some.__getitem__, len(some), centres, room)
            sizes = np.bincount(cells, minlength=count)
            centres[sizes > 0] = cell_sums(some, cells, count)[sizes > 0] / sizes[sizes > 0, None]
            if left > _LATE_ROUNDS:
                idle = np.flatnonzero(sizes < _IDLE_SHARE * room)
                centres[idle] = some[self.rng.integers(len(some), size=len(idle))]
        cells, strays = self._assign(lambda some: self.places(rows[some]), len(rows), centres, size)
        if self.adds_cells and strays.any():
            cells[strays] = count + self.split(rows[strays], size)
        return _numbered(cells)

    def _assign(
        self, places: Callable[..., Array], total: int, centres: Array, size: int
    ) -> tuple[Array, Array]:
        """Each item's cell, and whether it strays."""
        pulls = centres @ self.affinity
        offsets = -np.einsum("ij,ij->i", pulls, centres) / 2
        room = np.full(len(centres), size)
        cells, strays = np.full(total, -1), np.zeros(total, bool)
        while len(waiting := np.flatnonzero(cells < 0)):
            free = np.flatnonzero(room)
            values, choices = self._nearest(places, waiting, total, pulls[free], offsets[free])
            gap = np.mean(values[:, 0] - values[:, -1], dtype=np.float64)
            increment = _INCREMENT * gap + _OUTLIER_INCREMENT * float(np.abs(values).max())
            if len(waiting) == total:
                bars = values[:, -1] - _STRAY_GAPS * (gap + increment)
            strays[waiting] = values[:, 0] < bars[waiting]
            chosen = auction(values, choices, room[free], increment + _MIN_INCREMENT)
            cells[waiting[chosen >= 0]] = free[chosen[chosen >= 0]]
            room[free] -= np.bincount(chosen[chosen >= 0], minlength=len(free))
        return cells, strays

    def _nearest(
        self, places: Callable[..., Array], waiting: Array, total: int, pulls: Array, offsets: Array
    ) -> tuple[Array, Array]:
        def nearest(start: int, stop: int) -> tuple[Array, Array]:
            some = slice(start, stop) if len(waiting) == total else waiting[start:stop]
            return best_columns(product(places(some), pulls.T), offsets, min(_CHOICES, len(pulls)))

        values, choices = zip(*map_spans(nearest, len(waiting), _SPAN, self.threads), strict=True)
        return np.concatenate(values), np.concatenate(choices)


def cell_means(
    places: Callable[[Array], Array], cells: Array, held_out: Array, count: int
) -> Array:
    """The mean place of each of `count` cells, or zeros for one that is unused."""
    counted = ~held_out
    counted |= np.bincount(cells, counted, count)[cells] == 0
    rows = np.flatnonzero(counted)
    rows = rows[np.argsort(cells[rows], kind="stable")]
    sums = np.zeros((count, places(rows[:1]).shape[1]))
    for start in range(0, len(rows), _SPAN):
        some = rows[start : start + _SPAN]
        first, last = cells[some[[0, -1]]]
        sums[first : last + 1] += cell_sums(places(some), cells[some] - first, last + 1 - first)
    return (sums / np.maximum(np.bincount(cells[rows], minlength=count), 1)[:, None]).astype("f4")


def _numbered(cells: Array) -> Array:
    """Cells numbered from 0 without gaps, in the same order."""
    return (np.cumsum(np.bincount(cells) > 0) - 1)[cells]
