"""Each row's id, and the way back from an id to its row."""

import numpy as np

from alsh.kernels.build.idmap import enter_rows, erase_rows, find_rows
from alsh.support.buffers import resized
from alsh.support.checks import Array, readonly

_MAX_LOAD = 0.75  # of the hash table; linear probing slows sharply beyond it


class IdMap:
    """The first `count` of `ids` are in use, by default all. The map takes the array over."""

    def __init__(self, ids: Array, count: int | None = None) -> None:
        self._ids, self.ids = ids, ids[:count]
        self._table = np.full(int(len(ids) / _MAX_LOAD) + 2, -1, np.int32)
        enter_rows(self._table, ids, np.arange(len(self.ids)))

    @property
    def capacity(self) -> int:
        return len(self._ids)

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes + self._table.nbytes

    def find(self, ids: Array) -> Array:
        """The row of each id, or -1."""
        return find_rows(self._table, self._ids, readonly(ids))

    def resized(self, capacity: int) -> "IdMap":
        """A copy with room for `capacity` ids."""
        return IdMap(resized(self.ids, capacity), len(self.ids))

    def append(self, ids: Array) -> Array:
        """Add ids for which there is room, and return their rows."""
        rows = np.arange(len(self.ids), len(self.ids) + len(ids))
        self._ids[rows] = ids
        enter_rows(self._table, self._ids, rows)
        self.ids = self._ids[: len(self.ids) + len(ids)]
        return rows

    def delete(self, rows: Array) -> tuple[Array, Array]:
        """Drop distinct rows. Returns which rows moved into the gaps, and where to."""
        count = len(self.ids) - len(rows)
        gaps = rows[rows < count]
        moved = np.setdiff1d(np.arange(count, len(self.ids)), rows, assume_unique=True)
        erase_rows(self._table, self._ids, rows)
        self._ids[gaps] = self._ids[moved]
        enter_rows(self._table, self._ids, gaps)
        self.ids = self._ids[:count]
        return moved, gaps
