"""Each row's id, and the way back from an id to its row."""

import numpy as np

from alsh.kernels.common.idmap import IdTable, change_rows, find_rows
from alsh.support.arrays import Ids, Rows
from alsh.support.buffers import resized

_MAX_LOAD = 0.75  # of the hash table; linear probing slows sharply beyond it


class IdMap:
    """The first `count` of `ids` are in use, by default all. The map takes the array over."""

    def __init__(self, ids: Ids, count: int | None = None) -> None:
        self._ids, self.ids = ids, ids[:count]
        places = np.full(int(len(ids) / _MAX_LOAD) + 2, -1, np.int32)
        self.table = IdTable(len(places), places, ids if len(ids) else np.zeros(1, np.int64))
        self._change(np.arange(len(self.ids)), entering=True)

    def _change(self, rows: Rows, *, entering: bool) -> None:
        change_rows(self.table, np.ascontiguousarray(rows, np.int64), len(rows), entering)

    @property
    def capacity(self) -> int:
        return len(self._ids)

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes + self.table.rows.nbytes

    def find(self, ids: Ids) -> Rows:
        """The row of each id, or -1."""
        rows = np.empty(len(ids), np.int64)
        find_rows.unchecked(self.table, np.ascontiguousarray(ids, np.int64), len(ids), rows)
        return rows

    def resized(self, capacity: int) -> "IdMap":
        """A copy with room for `capacity` ids."""
        return IdMap(resized(self.ids, capacity), len(self.ids))

    def append(self, ids: Ids) -> Rows:
        """Add ids for which there is room, and return their rows."""
        rows = np.arange(len(self.ids), len(self.ids) + len(ids))
        self._ids[rows] = ids
        self._change(rows, entering=True)
        self.ids = self._ids[: len(self.ids) + len(ids)]
        return rows

    def delete(self, rows: Rows) -> tuple[Rows, Rows]:
        """Drop distinct rows. Returns which rows moved into the gaps, and where to."""
        count = len(self.ids) - len(rows)
        gaps = rows[rows < count]
        moved = np.setdiff1d(np.arange(count, len(self.ids)), rows, assume_unique=True)
        self._change(rows, entering=False)
        self._ids[gaps] = self._ids[moved]
        self._change(gaps, entering=True)
        self.ids = self._ids[:count]
        return moved, gaps
