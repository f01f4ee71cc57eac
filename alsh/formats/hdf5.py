"""Benchmark sets in the HDF5 layout of ann-benchmarks and VIBE.

`train` holds the items and `test` the queries. `learn`, a sample of other queries, `neighbors`,
`distances` and the attribute `distance` may be absent.
"""

import os
import warnings
from pathlib import Path

import h5py
import numpy as np

from alsh.evaluation import Truth, Workload
from alsh.support.checks import Array, as_matrix

# VIBE's "normalized" is the cosine of vectors that have unit length already.
_METRICS = {
    "ip": "ip",
    "dot": "ip",
    "normalized": "ip",
    "cosine": "cosine",
    "angular": "cosine",
    "euclidean": "l2",
    "l2": "l2",
}
_DISTANCES = {"ip": "ip", "cosine": "cosine", "l2": "euclidean"}


def read_set(path: str | os.PathLike[str]) -> Workload:
    """The set at `path`, in float32, with the metric that its `distance` attribute names.

    Without that attribute the metric is the one that orders the stored neighbours, or failing
    that the inner product, with a warning.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; expected an HDF5 set")
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an HDF5 file; expected an ann-benchmarks or VIBE set")
    with h5py.File(path, "r") as file:
        metric = _named_metric(file)
        items = _vectors(file, "train")
        queries = _vectors(file, "test", items.shape[1])
        sample = _vectors(file, "learn", items.shape[1]) if "learn" in file else None
        neighbors = _neighbors(file, len(queries), len(items)) if "neighbors" in file else None
    if metric is None and neighbors is not None:
        metric = _metric_behind(items, queries, neighbors)
    if metric is None:
        warnings.warn(f"{path} names no distance; using the inner product", stacklevel=2)
        metric, neighbors = "ip", None
    return Workload(path.stem, items, queries, sample, metric, neighbors)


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
        file["train"] = workload.items
        file["test"] = workload.queries
        if workload.sample is not None:
            file["learn"] = workload.sample
        file["neighbors"] = truth.neighbors.astype(np.int32)
        file["distances"] = distances.astype(np.float32)
    partial.replace(path)


def _named_metric(file: h5py.File) -> str | None:
    distance = file.attrs.get("distance")
    if distance is None:
        return None
    name = distance.decode(errors="replace") if isinstance(distance, bytes) else str(distance)
    if name.lower() not in _METRICS:
        raise ValueError(
            f"{file.filename} has distance {name!r}; expected one of {', '.join(_METRICS)}"
        )
    return _METRICS[name.lower()]


def _array(file: h5py.File, name: str) -> Array:
    if not isinstance(file.get(name), h5py.Dataset):
        raise ValueError(
            f"{file.filename} has no array {name!r}, only {', '.join(file) or 'nothing'}; "
            "expected items in 'train' and queries in 'test'"
        )
    return np.asarray(file[name][()])


def _vectors(file: h5py.File, name: str, width: int | None = None) -> Array:
    return as_matrix(_array(file, name), f"{name!r} of {file.filename}", width=width)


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


def _metric_behind(items: Array, queries: Array, neighbors: Array) -> str | None:
    """The first metric under which the stored neighbours of a few queries are the best items."""
    stored = neighbors[:32, : min(10, len(items))]
    for metric in _DISTANCES:
        truth = Truth(Workload("", items, queries[:32], metric=metric), stored.shape[1])
        if truth.recall(stored) > 0.995:
            return metric
    return None
