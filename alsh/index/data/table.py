"""The items of an index: their ids and stored vectors, in rows without gaps."""

import numpy as np

from alsh.index.data.idmap import IdMap
from alsh.index.data.store import VectorStore
from alsh.support.arrays import Ids, Rows
from alsh.support.buffers import grown, is_own


class Table:
    """Keeps a store and an id map in step. Both may have room beyond the rows in use.

    `store`, `ids` and the kernels' `items` are views of the rows in use.
    """

    def __init__(self, store: VectorStore, ids: IdMap) -> None:
        self.metric, self.dimensions = store.metric, store.dimensions
        self._store, self._ids, self.id_table = store, ids, ids.table
        self._view()

    def _view(self) -> None:
        self.ids = self._ids.ids
        self.store = self._store.first(len(self.ids))
        self.items = self.store.items(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def capacity(self) -> int:
        return self._ids.capacity

    def memory(self) -> tuple[int, int]:
        """The bytes of the vectors, and of the ids."""
        return self._store.nbytes, self._ids.nbytes

    def find(self, ids: Ids) -> Rows:
        """The row of each id, or -1."""
        return self._ids.find(ids)

    @property
    def is_own(self) -> bool:
        """Whether it can change unseen by any file or other process."""
        return is_own(self._store.array) or not self.store.has_vectors

    def with_room(self, count: int) -> "Table":
        """This table if it can change, and hold `count` rows; and otherwise a copy that can."""
        if count <= self.capacity and self.is_own:
            return self
        capacity = self.capacity if count <= self.capacity else grown(self.capacity, count)
        return Table(self.store.resized(capacity), self._ids.resized(capacity))

    def append(self, vectors: VectorStore, ids: Ids) -> Rows:
        """Add items for which there is room, and return their rows."""
        rows = self._ids.append(ids)
        self._store.write(rows, vectors, np.arange(len(ids)))
        self._view()
        return rows

    def delete(self, rows: Rows) -> tuple[Rows, Rows]:
        """Drop distinct rows. Returns which rows moved into the gaps, and where to."""
        moved, gaps = self._ids.delete(rows)
        self._store.write(gaps, self._store, moved)
        self._view()
        return moved, gaps

    def joined(self, kept: Rows, vectors: VectorStore, ids: Ids, order: Rows) -> "Table":
        """A new table of the rows `kept` followed by new items, rearranged into `order`."""
        store, old = self.store.first(0).resized(len(order)), order < len(kept)
        store.write(np.flatnonzero(old), self.store, kept[order[old]])
        store.write(np.flatnonzero(~old), vectors, order[~old] - len(kept))
        return Table(store, IdMap(np.append(self.ids[kept], ids)[order]))
