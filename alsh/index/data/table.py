"""The items of an index: their ids and stored vectors, in rows without gaps."""

import numpy as np

from alsh.kernels.build.idmap import enter_rows, erase_rows, find_rows
from alsh.kernels.common.scoring import Items
from alsh.support.buffers import aligned_zeros, resized
from alsh.support.checks import Array, readonly

STORES = {"float32": np.float32, "float16": np.float16, None: np.float32}


def as_items(metric: int, vectors: Array, ids: Array) -> Items:
    """The kernels' view of float32 or float16 vectors."""
    bits = vectors.view(np.uint16) if vectors.dtype == np.float16 else vectors
    return Items(metric, readonly(bits), readonly(ids))


def gathered(vectors: Array, rows: Array) -> Array:
    """An aligned copy of some rows, made without a second copy."""
    result = aligned_zeros((len(rows), vectors.shape[1]), vectors.dtype)
    for start in range(0, len(rows), 8192):
        result[start : start + 8192] = vectors[rows[start : start + 8192]]
    return result


class Table:
    """Rows `0..len - 1` are in use. With `store=None` there are ids, but no vectors.

    The table takes over the arrays that it is given.
    """

    def __init__(
        self, metric: int, store: str | None, vectors: Array, ids: Array, count: int | None = None
    ) -> None:
        self.metric, self.store, self.dimensions = metric, store, vectors.shape[1]
        self._vectors, self._ids = vectors, ids
        self._set_count(len(ids) if count is None else count)
        self._directory = np.full(len(ids) * 4 // 3 + 2, -1, np.int32)
        enter_rows(self._directory, ids, np.arange(len(self)))

    def _set_count(self, count: int) -> None:
        self.vectors, self.ids = self._vectors[:count], self._ids[:count]
        self.items = as_items(self.metric, self.vectors, self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def capacity(self) -> int:
        return len(self._ids)

    def memory(self) -> tuple[int, int]:
        """The bytes of the vectors, and of the rest."""
        return self._vectors.nbytes, self._ids.nbytes + self._directory.nbytes

    def find(self, ids: Array) -> Array:
        """The row of each id, or -1."""
        return find_rows(self._directory, self._ids, readonly(ids))

    def with_room(self, count: int) -> "Table":
        """This table if it can hold `count` rows, and otherwise a larger copy."""
        if count <= self.capacity:
            return self
        capacity = max(count, self.capacity * 5 // 4)
        vectors = resized(self.vectors, capacity if self.store else 0)
        return Table(self.metric, self.store, vectors, resized(self.ids, capacity), len(self))

    def append(self, vectors: Array, ids: Array) -> Array:
        """Add items for which there is room, and return their rows."""
        rows = np.arange(len(self), len(self) + len(ids))
        self._ids[rows] = ids
        if self.store:
            self._vectors[len(self) : len(self) + len(ids)] = vectors
        enter_rows(self._directory, self._ids, rows)
        self._set_count(len(self) + len(ids))
        return rows

    def delete(self, rows: Array) -> tuple[Array, Array]:
        """Drop distinct rows. Returns which rows moved into the gaps, and where to."""
        count = len(self) - len(rows)
        gaps = rows[rows < count]
        moved = np.setdiff1d(np.arange(count, len(self)), rows, assume_unique=True)
        erase_rows(self._directory, self._ids, rows)
        self._ids[gaps] = self._ids[moved]
        enter_rows(self._directory, self._ids, gaps)
        if self.store:
            for start in range(0, len(gaps), 8192):
                span = slice(start, start + 8192)
                self._vectors[gaps[span]] = self._vectors[moved[span]]
        self._set_count(count)
        return moved, gaps
