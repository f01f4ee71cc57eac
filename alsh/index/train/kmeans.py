"""Clustering items into cells of nearly equal size, so that blocks have little padding.

The distance from x to c is `(x - c) @ affinity @ (x - c)`. Only centres are ever multiplied by the
affinity, and only a bounded number of items is lifted into memory at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alsh.kernels.build.assignment import auction, best_columns, cell_sums
from alsh.support.checks import Array
from alsh.support.threads import map_spans

_FILL = 0.97
_CHOICES = 8
_MAX_AT_ONCE = 520  # cells; more are found within larger groups
_MAX_VALUES = 1 << 26  # held in memory to train on
_SPAN = 2048


@dataclass(frozen=True)
class Clusterer:
    """`places(rows)` gives items' places. Those marked `held_out` never move a centre."""

    places: Callable[[Array], Array]
    held_out: Array
    affinity: Array
    rng: np.random.Generator
    threads: int

    def split(self, rows: Array, size: int, rounds: int = 8) -> Array:
        """A cell for each of `rows`, numbered from 0 without gaps. No cell has more than `size`."""
        count = int(np.ceil(len(rows) / (size * _FILL)))
        if count <= _MAX_AT_ONCE:
            cells = self._balanced(rows, count, size, rounds)
        else:
            groups = int(np.ceil(1.5 * count / _MAX_AT_ONCE))
            groups = min(max(groups, 8), _MAX_AT_ONCE)
            coarse = self._balanced(rows, groups, int(1.4 * len(rows) / groups), rounds)
            cells, first = np.empty(len(rows), np.int64), 0
            for group in np.unique(coarse):
                members = np.flatnonzero(coarse == group)
                cells[members] = first + self.split(rows[members], size, rounds)
                first = cells[members].max() + 1
        return np.unique(cells, return_inverse=True)[1]

    def centres(self, rows: Array, cells: Array) -> Array:
        """The mean of each cell."""
        count = cells.max() + 1
        sums = np.zeros((count, len(self.affinity)))
        counted = ~self.held_out[rows]
        counted |= np.bincount(cells, counted, count)[cells] == 0
        rows, cells = rows[counted], cells[counted]
        for start in range(0, len(rows), 8 * _SPAN):
            span = slice(start, start + 8 * _SPAN)
            sums += cell_sums(self.places(rows[span]), cells[span], count)
        return (sums / np.bincount(cells, minlength=count)[:, None]).astype(np.float32)

    def _balanced(self, rows: Array, count: int, size: int, rounds: int) -> Array:
        """Lloyd's iteration with an auction for each assignment. Early rounds see fewer items."""
        if count == 1:
            return np.zeros(len(rows), np.int64)
        shuffled = self.rng.permutation(rows)
        shuffled = shuffled[np.argsort(self.held_out[shuffled], kind="stable")]
        usable = max(np.count_nonzero(~self.held_out[rows]), count)
        most = min(usable, 256 * count, max(_MAX_VALUES // len(self.affinity), count))
        sample = self.places(shuffled[:most])
        centres = sample[:count].copy()
        for number in range(rounds):
            some = sample if number >= rounds - 2 else sample[: 96 * count]
            room = -(-size * len(some) // len(rows))
            cells = self._assign(some.__getitem__, len(some), centres, room)
            sizes = np.bincount(cells, minlength=count)
            centres[sizes > 0] = cell_sums(some, cells, count)[sizes > 0] / sizes[sizes > 0, None]
            # A centre that hardly anything chose starts again from an item.
            idle = np.flatnonzero(sizes < room / 16)
            if number < rounds - 2:
                centres[idle] = some[self.rng.integers(len(some), size=len(idle))]
        return self._assign(lambda some: self.places(rows[some]), len(rows), centres, size)

    def _assign(self, places: Callable[..., Array], total: int, centres: Array, size: int) -> Array:
        pulls = centres @ self.affinity
        offsets = -np.einsum("ij,ij->i", pulls, centres) / 2
        room = np.full(len(centres), size)
        cells = np.full(total, -1)
        while len(waiting := np.flatnonzero(cells < 0)):
            free = np.flatnonzero(room)
            values, choices = self._nearest(places, waiting, total, pulls[free], offsets[free])
            spread = np.mean(values[::16, 0] - values[::16, -1], dtype=np.float64)
            # The second term keeps bidding short where a few items are far from all the rest.
            increment = 0.02 * spread + 1e-6 * float(np.abs(values).max()) + 1e-30
            chosen = auction(values, choices, room[free], increment)
            cells[waiting[chosen >= 0]] = free[chosen[chosen >= 0]]
            room[free] -= np.bincount(chosen[chosen >= 0], minlength=len(free))
        return cells

    def _nearest(
        self, places: Callable[..., Array], waiting: Array, total: int, pulls: Array, offsets: Array
    ) -> tuple[Array, Array]:
        def nearest(start: int, stop: int) -> tuple[Array, Array]:
            some = slice(start, stop) if len(waiting) == total else waiting[start:stop]
            return best_columns(places(some) @ pulls.T, offsets, min(_CHOICES, len(pulls)))

        values, choices = zip(*map_spans(nearest, len(waiting), _SPAN, self.threads), strict=True)
        return np.concatenate(values), np.concatenate(choices)
