"""The vector stores: one class for each value of `store`. Nothing else knows how rows are kept."""

from typing import ClassVar, Self

import numpy as np

from alsh.kernels.common.scoring import Items, all_within
from alsh.support.buffers import aligned_zeros, resized
from alsh.support.checks import Array, readonly, refuse_beyond

_COPY_ROWS = 8192  # copied at a time, so that no second copy of the whole is made


class VectorStore:
    """Rows of float32, scored under `metric`. The array may be mapped, and is not copied."""

    name: ClassVar[str | None] = "float32"
    dtype: ClassVar[type] = np.float32
    has_vectors: ClassVar[bool] = True

    def __init__(self, metric: int, array: Array) -> None:
        self.metric, self.array, self.dimensions = metric, array, array.shape[1]

    @classmethod
    def incoming(cls, metric: int, vectors: Array, name: str) -> "VectorStore":
        """Checked float32 `vectors` with the values that this kind of store will give them."""
        return VectorStore(metric, vectors)

    @classmethod
    def gather(cls, source: "VectorStore", rows: Array) -> Self:
        """A new store of some rows of another."""
        store = cls(source.metric, aligned_zeros((0, source.dimensions), cls.dtype))
        store = store.resized(len(rows))
        store.write(np.arange(len(store)), source, rows)
        return store

    @classmethod
    def row_bytes(cls, dimensions: int) -> int:
        return cls.has_vectors * dimensions * np.dtype(cls.dtype).itemsize

    def __len__(self) -> int:
        return len(self.array)

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def read(self, rows: Array | slice) -> Array:
        """Some rows as float32. A slice may share the store's memory."""
        return self.array[rows].astype(np.float32, copy=False)

    def write(self, rows: Array, source: "VectorStore", source_rows: Array) -> None:
        """Copy rows of a store, which may be this one, over `rows`."""
        for start in range(0, len(rows), _COPY_ROWS):
            span = slice(start, start + _COPY_ROWS)
            self.array[rows[span]] = source.array[source_rows[span]]

    def first(self, count: int) -> Self:
        """A view of the first rows."""
        return type(self)(self.metric, self.array[:count])

    def resized(self, capacity: int) -> Self:
        """A copy with room for `capacity` rows."""
        return type(self)(self.metric, resized(self.array, capacity))

    def items(self, ids: Array) -> Items:
        """The kernels' view of the rows, which have these ids."""
        return Items(self.metric, readonly(self.array), readonly(ids))


class Float16Store(VectorStore):
    """Rows rounded to float16."""

    name, dtype = "float16", np.float16

    @classmethod
    def incoming(cls, metric: int, vectors: Array, name: str) -> VectorStore:
        half = np.finfo(np.float16)
        advice = " for store='float16' (rescale them, or use store='float32')"
        if not all_within(vectors, float(half.max)):
            refuse_beyond(vectors, name, float(half.max), advice)
        peaks = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
        faint = np.flatnonzero((peaks > 0) & (peaks < half.tiny))
        if len(faint):
            raise ValueError(
                f"{name} has no value above {peaks[faint[0]]:g} in size in row {faint[0]}; "
                f"expected one of at least {half.tiny:g}{advice}"
            )
        return cls(metric, vectors.astype(np.float16))

    def items(self, ids: Array) -> Items:
        # numba has no float16, so the kernels take the bits.
        return Items(self.metric, readonly(self.array.view(np.uint16)), readonly(ids))


class NoStore(VectorStore):
    """Keeps no row, so searches return the codes' estimates."""

    name, has_vectors = None, False

    def write(self, rows: Array, source: VectorStore, source_rows: Array) -> None:
        pass

    def resized(self, capacity: int) -> Self:
        return self


STORES = {store.name: store for store in (VectorStore, Float16Store, NoStore)}
