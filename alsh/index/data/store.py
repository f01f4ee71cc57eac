"""The vector stores: one class for each value of `store`. Nothing else knows how rows are kept."""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from alsh.kernels.common.scoring import INT8_HEAD, LARGEST_VALUE, Items
from alsh.support.arrays import Ids, Matrix, Rows, Vectors
from alsh.support.buffers import converted, resized, zeros_beside
from alsh.support.checks import readonly, refuse_beyond

_SPAN = 1 << 21  # coordinates handled at a time, so that no second copy of the whole is made


def _spans(count: int, dimensions: int) -> Iterator[slice]:
    step = 1 + _SPAN // dimensions
    return (slice(start, start + step) for start in range(0, count, step))


def all_within(vectors: Vectors, limit: float) -> bool:
    """Whether no value is NaN or beyond `limit` in size."""
    limit = float(np.float32(limit))
    parts = (vectors[span] for span in _spans(*vectors.shape))
    return all(-limit <= float(part.min()) and float(part.max()) <= limit for part in parts)


class VectorStore:
    """Rows of float32, scored under `metric`. The array may be mapped, and is not copied."""

    name: ClassVar[str | None] = "float32"
    dtype: ClassVar[type] = np.float32
    has_vectors: ClassVar[bool] = True
    head: ClassVar[int] = 0  # columns before the coordinates

    def __init__(self, metric: int, array: Matrix) -> None:
        self.metric, self.array, self.dimensions = metric, array, array.shape[1] - self.head

    @classmethod
    def incoming(cls, metric: int, vectors: Vectors, name: str) -> "VectorStore":
        """Checked float32 `vectors` with the values that this kind of store will give them."""
        return VectorStore(metric, vectors)

    @classmethod
    def gather(cls, source: "VectorStore", rows: Rows) -> Self:
        """A new store of some rows of another, on disk if that is."""
        shape = len(rows) * cls.has_vectors, cls.head + source.dimensions
        store = cls(source.metric, zeros_beside(source.array, shape, cls.dtype))
        store.write(np.arange(len(store)), source, rows)
        return store

    @classmethod
    def row_bytes(cls, dimensions: int) -> int:
        return cls.has_vectors * (cls.head + dimensions) * np.dtype(cls.dtype).itemsize

    def __len__(self) -> int:
        return len(self.array)

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def read(self, rows: Rows | slice) -> Vectors:
        """Some rows as float32. A slice may share the store's memory."""
        return self.array[rows].astype(np.float32, copy=False)

    def write(self, rows: Rows, source: "VectorStore", source_rows: Rows) -> None:
        """Copy rows of a store, which may be this one, over `rows`."""
        for span in _spans(len(rows), self.dimensions):
            self.array[rows[span]] = source.array[source_rows[span]]

    def is_sound(self) -> bool:
        """Whether no value is NaN or out of range, as none is unless it was loaded so."""
        return all_within(self.array, LARGEST_VALUE)

    def first(self, count: int) -> Self:
        """A view of the first rows."""
        return type(self)(self.metric, self.array[:count])

    def resized(self, capacity: int) -> Self:
        """A copy with room for `capacity` rows."""
        return type(self)(self.metric, resized(self.array, capacity))

    def items(self, ids: Ids) -> Items:
        """The kernels' view of the rows, which have these ids."""
        itemsize, size = self.array.itemsize * self.has_vectors, self.row_bytes(self.dimensions)
        vectors = readonly(self.array).view(np.uint8)
        return Items(self.metric, self.dimensions, itemsize, size, vectors, ids)


class Float16Store(VectorStore):
    """Rows rounded to float16."""

    name, dtype = "float16", np.float16

    @classmethod
    def incoming(cls, metric: int, vectors: Vectors, name: str) -> VectorStore:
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
        return cls(metric, converted(vectors, np.float16))

    def is_sound(self) -> bool:
        return all(np.isfinite(self.array[span]).all() for span in _spans(*self.array.shape))


class Int8Store(VectorStore):
    """Rows of 256 even levels from their least value to their greatest.

    A row of whole numbers that span no more, as 8-bit input does, is kept exactly.
    """

    name, dtype, head = "int8", np.int8, INT8_HEAD

    @classmethod
    def incoming(cls, metric: int, vectors: Vectors, name: str) -> VectorStore:
        array = zeros_beside(vectors, (len(vectors), cls.head + vectors.shape[1]), np.int8)
        for span in _spans(*vectors.shape):
            rows = vectors[span]
            low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
            whole = (rows == np.rint(rows)).all(axis=1, keepdims=True) & (high - low <= 255)
            scales = np.where(whole, np.float32(1), (high - low) / 255)
            levels = np.rint((rows - low) / np.where(scales > 0, scales, 1))
            array[span, : cls.head] = np.hstack([scales, low + 128 * scales]).view(np.int8)
            array[span, cls.head :] = np.minimum(levels, 255) - 128
        return cls(metric, array)

    def terms(self, rows: Rows | slice) -> Vectors:
        """Each row's scale and offset."""
        return np.ascontiguousarray(self.array[rows, : self.head]).view(np.float32)

    def read(self, rows: Rows | slice) -> Vectors:
        terms, values = self.terms(rows), self.array[rows, self.head :].astype(np.float32)
        values *= terms[:, :1]
        values += terms[:, 1:]
        # Rounding may carry the largest value that is allowed just past the limit.
        return np.clip(values, -LARGEST_VALUE, LARGEST_VALUE, out=values)

    def is_sound(self) -> bool:
        return all_within(self.terms(slice(None)), 2 * LARGEST_VALUE)


class NoStore(VectorStore):
    """Keeps no row, so searches return the codes' estimates."""

    name, has_vectors = None, False

    def write(self, rows: Rows, source: VectorStore, source_rows: Rows) -> None:
        pass

    def resized(self, capacity: int) -> Self:
        return self


STORES = {store.name: store for store in (VectorStore, Float16Store, Int8Store, NoStore)}
