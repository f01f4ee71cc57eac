"""Items that only the workers read: slices of a Dask array, or files."""

import os
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array
import numpy as np
from distributed import Future

from alsh.dask.cluster import Cluster, Placement
from alsh.formats import Vectors, read_vectors
from alsh.index.sharding import as_vectors
from alsh.support.checks import Array, as_ids, as_named
from alsh.support.frames import Names

Reader = Callable[[Any], Any]


@dataclass(frozen=True)
class Piece:
    """Checked float32 vectors, and their ids if they came with any."""

    name: str
    vectors: Array
    ids: Array | None
    columns: Names = None

    def __sizeof__(self) -> int:
        return self.vectors.nbytes

    def outline(self) -> "Outline":
        checksum = zlib.crc32(self.vectors.reshape(-1).data)
        if self.ids is not None:
            checksum = zlib.crc32(self.ids.data, checksum)
        count, dimensions = self.vectors.shape
        return Outline(self.name, count, dimensions, self.ids is not None, checksum, self.columns)


@dataclass(frozen=True)
class Outline:
    """All that the client learns of a piece."""

    name: str
    count: int
    dimensions: int
    has_ids: bool
    checksum: int
    columns: Names


# Starts reading one piece where it is told to.
Source = Callable[[Cluster, Placement], Future]


def array_sources(items: dask.array.Array, ids: Any, count: int) -> list[Source]:
    """So many slices of equal length."""
    if ids is not None and not isinstance(ids, dask.array.Array):
        ids = as_ids(ids, "ids", count=len(items), distinct=True)
    if ids is not None and ids.shape != (len(items),):
        raise ValueError(f"ids has shape {ids.shape}; expected ({len(items)},), one for each row")
    edges = np.arange(count + 1) * len(items) // count
    return [partial(_load_slice, items, ids, *span) for span in pairwise(edges.tolist())]


def check_array(items: dask.array.Array) -> None:
    if items.ndim != 2:
        raise ValueError(f"items has shape {items.shape}; expected 2 dimensions (rows, columns)")
    if np.isnan(items.shape).any():
        raise ValueError("items has chunks of unknown size; call items.compute_chunk_sizes() first")
    if not items.size:
        raise ValueError(f"items is empty, with shape {items.shape}; expected at least one value")


def file_sources(items: Any, read: Reader | None) -> list[Source]:
    """One for each path."""
    if isinstance(items, str | os.PathLike):
        items = [items]
    listed = isinstance(items, Iterable) and not hasattr(items, "shape")
    paths = list(items) if listed else [items]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError(
            f"items is a {type(items).__name__}; expected a Dask array or paths of files "
            "(for vectors in memory use alsh.Index, or dask.array.from_array)"
        )
    if isinstance(items, set | frozenset):
        raise TypeError("items is a set, which has no order; expected a sequence of paths")
    if not paths:
        raise ValueError("items names no file; expected at least one")
    if read is None:  # the workers may have another current folder
        read, paths = read_vectors, [os.path.abspath(path) for path in paths]
    elif not callable(read):
        raise TypeError(f"read is {read!r}; expected a function of a path")
    return [partial(_load_file, read, path) for path in paths]


def _load_slice(
    items: dask.array.Array, ids: Any, start: int, stop: int, cluster: Cluster, place: Placement
) -> Future:
    vectors = cluster.client.compute(items[start:stop], **place)
    if ids is not None:
        ids = ids[start:stop]
    if isinstance(ids, dask.array.Array):
        ids = cluster.client.compute(ids, **place)
    return cluster.submit(_check, f"items[{start}:{stop}]", vectors, ids, **place)


def _load_file(read: Reader, path: Any, cluster: Cluster, place: Placement) -> Future:
    return cluster.submit(_read, read, path, **place)


def _read(read: Reader, path: Any) -> Piece:
    contents = read(path)
    if not isinstance(contents, Vectors):
        values, columns = as_named(contents, os.fsdecode(path))
        return _check(os.fsdecode(path), values, None, columns)
    return _check(os.fsdecode(path), contents.values, contents.ids, contents.columns)


def _check(name: str, vectors: Any, ids: Any, columns: Names = None) -> Piece:
    vectors = as_vectors(vectors, name, None)
    if ids is not None:
        ids = as_ids(ids, f"the id column of {name}", count=len(vectors), distinct=True)
    return Piece(name, vectors, ids, columns)
