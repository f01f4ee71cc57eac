"""Benchmark sets in the HDF5 layout of ann-benchmarks and VIBE.

`train` holds the items and `test` the queries. `learn`, a sample of other queries, `neighbors`,
`distances` and the attribute `distance` may be absent.
"""

import dataclasses
import os
import warnings
from pathlib import Path

import h5py
import numpy as np

from alsh.evaluation import Truth, Workload
from alsh.formats.arrays import gather
from alsh.formats.guards import MAX_COMPRESSION, parsing, require_held, require_memory
from alsh.formats.records import Choices, Piece
from alsh.support.checks import METRIC_NAMES, Array, as_matrix

# VIBE's "normalized" is the cosine of vectors that have unit length already.
_METRICS = METRIC_NAMES | {"normalized": "ip"}
_DISTANCES = {"ip": "ip", "cosine": "cosine", "l2": "euclidean"}


def read_set(
    path: str | os.PathLike[str], *, metric: str | None = None, items: Array | None = None
) -> Workload:
    """The set at `path`, in float32, with the metric that its `distance` attribute names.

    Without that attribute the metric is the one that orders the stored neighbours, or if there
    are none the inner product. Given a `metric`, the stored neighbours are left out.
    `items` spares a caller who has `train` a second reading of it.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; expected an HDF5 set")
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an HDF5 file; expected an ann-benchmarks or VIBE set")
    with parsing(str(path), "HDF5"), h5py.File(path, "r") as file:
        stored = metric is None and "neighbors" in file
        metric = metric or _named_metric(file)
        items = _vectors(file, "train") if items is None else as_matrix(items, str(path))
        queries = _vectors(file, "test", items.shape[1])
        sample = _vectors(file, "learn", items.shape[1]) if "learn" in file else None
        neighbors = _neighbors(file, len(queries), len(items)) if stored else None
    if metric is None and neighbors is not None:
        metric = _metric_behind(path, items, queries, neighbors)
    if metric is None:
        warnings.warn(f"{path} names no distance; using the inner product", stacklevel=2)
        metric = "ip"
    return Workload(path.stem, items, queries, sample, metric, neighbors)


def read_hdf5(path: str, choices: Choices) -> Piece:
    """One matrix of any HDF5 file, by default `train`, with its ids and labels."""
    shapes = {}

    def note(name: str, node: object) -> None:
        if isinstance(node, h5py.Dataset):
            shapes[name] = node.shape or ()

    with parsing(path, "HDF5"), h5py.File(path, "r") as file:
        file.visititems(note)
        return gather(path, shapes, lambda name: _array(file, name), choices)


def is_set(path: str) -> bool:
    """Whether an HDF5 file has the items and the queries of a set."""
    with parsing(path, "HDF5"), h5py.File(path, "r") as file:
        return "train" in file and "test" in file


def write_set(path: str | os.PathLike[str], workload: Workload, *, depth: int = 100) -> None:
    """Write `workload` and its exact top `depth`. The file appears only once it is complete."""
    truth = Truth(workload, depth)
    if workload.metric == "l2":
        distances = np.sqrt(-truth.scores)
    else:
        distances = (1 if workload.metric == "cosine" else 0) - truth.scores
    partial = Path(f"{os.fspath(path)}.partial")
    with h5py.File(partial, "w") as file:
        file.attrs["distance"] = _DISTANCES[workload.metric]
        file.attrs["dimension"], file.attrs["point_type"] = workload.items.shape[1], "float"
        file["train"] = workload.items
        file["test"] = workload.queries
        if workload.sample is not None:
            file["learn"] = workload.sample
            # VIBE gives an algorithm the sample only if its neighbours are there too.
            of_sample = dataclasses.replace(workload, queries=workload.sample, neighbors=None)
            file["learn_neighbors"] = Truth(of_sample, depth).neighbors.astype(np.int32)
        file["neighbors"] = truth.neighbors.astype(np.int32)
        file["distances"] = distances.astype(np.float32)
    partial.replace(path)


def _named_metric(file: h5py.File) -> str | None:
    distance = file.attrs.get("distance")
    if distance is None:
        return None
    name = distance.decode() if isinstance(distance, bytes) else str(distance)
    if name.lower() not in _METRICS:
        raise ValueError(
            f"{file.filename} has distance {name!r}; expected one of {', '.join(_METRICS)}"
        )
    return _METRICS[name.lower()]


def _array(file: h5py.File, name: str) -> Array:
    what = f"{name!r} of {file.filename}"
    if isinstance(file.get(name, getlink=True), h5py.ExternalLink):
        raise ValueError(f"{what} is a link to another file; expected the data itself")
    dataset = file.get(name)
    if not isinstance(dataset, h5py.Dataset):
        raise ValueError(
            f"{file.filename} has no array {name!r}, only {', '.join(file) or 'nothing'}; "
            "expected items in 'train' and queries in 'test'"
        )
    if dataset.external or dataset.is_virtual or dataset.file != file:
        raise ValueError(f"{what} is stored in another file; expected the data itself")
    # Chunks that were never written take no room, and would be read as zeros.
    stored = min(dataset.id.get_storage_size(), os.path.getsize(file.filename))
    ratio = MAX_COMPRESSION if dataset.id.get_create_plist().get_nfilters() else 1
    require_held(what, dataset.nbytes, stored * ratio)
    require_memory(what, dataset.nbytes)
    return np.asarray(dataset[()])


def _vectors(file: h5py.File, name: str, width: int | None = None) -> Array:
    return as_matrix(_array(file, name), f"{name!r} of {file.filename}", dimensions=width)


def _neighbors(file: h5py.File, queries: int, items: int) -> Array:
    rows = _array(file, "neighbors")
    name = f"'neighbors' of {file.filename}"
    if rows.ndim != 2 or len(rows) != queries or not rows.size or rows.dtype.kind not in "iu":
        raise ValueError(
            f"{name} is {rows.dtype} of shape {rows.shape}; expected {queries} rows of integers"
        )
    strays = np.argwhere((rows < 0) | (rows >= items))
    if len(strays):
        row, column = strays[0]
        raise ValueError(
            f"{name} has {rows[row, column]} in row {row}; expected ids from 0 to {items - 1}"
        )
    return rows.astype(np.int64)


def _metric_behind(path: Path, items: Array, queries: Array, neighbors: Array) -> str:
    """The first metric under which the stored neighbours of a few queries are the best items."""
    stored = neighbors[:32, : min(10, len(items))]
    for metric in _DISTANCES:
        truth = Truth(Workload("", items, queries[:32], metric=metric), stored.shape[1])
        if truth.recall(stored) > 0.995:
            return metric
    raise ValueError(f"{path} names no distance, and its neighbours fit none; pass metric=NAME")
