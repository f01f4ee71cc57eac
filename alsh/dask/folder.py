"""Shards as a folder: a saved `Index` for each, and a manifest that is written last.

Only workers touch the folder, so the client need not see their file system.
"""

import os
import re
from dataclasses import dataclass

import numpy as np

from alsh.dask.calibration import Calibration
from alsh.dask.serving import is_served
from alsh.dask.shard import Shard
from alsh.index.sharding import KS, MAX_DIMENSIONS, Index
from alsh.support.archive import load_archive, save_archive
from alsh.support.checks import METRICS, Array
from alsh.support.frames import Names

STORES = ("float32", "float16", "int8")
TAGS = 1 << 48

_KIND = "ShardedIndex"
_MANIFEST = "manifest.alsh"
_SHARD = re.compile(r"shard-[0-9a-f]{12}-[0-9]+\.alsh")


@dataclass(frozen=True)
class Manifest:
    """`tag` is drawn for each build, so that no save overwrites the shards of another index."""

    tag: int
    metric: str
    store: str
    dimensions: int
    counts: Array
    calibration: Calibration
    columns: Names

    def name(self, number: int) -> str:
        return f"shard-{self.tag:012x}-{number}.alsh"


def save_shard(shard: Shard, folder: str, name: str) -> None:
    os.makedirs(folder, exist_ok=True)
    if not is_served(path := os.path.join(folder, name)):  # else the file is this very shard
        shard.index.save(path)


def save_manifest(folder: str, manifest: Manifest) -> None:
    """Make the saved shards the folder's index, and delete any others that are not served."""
    names = {manifest.name(number) for number in range(len(manifest.counts))}
    present = set(os.listdir(folder)) if os.path.isdir(folder) else set()
    if not names <= present:
        raise FileNotFoundError(
            f"a worker cannot see {min(names - present)}, which another saved in {folder}; "
            "expected a folder that all workers share"
        )
    fields = {key: getattr(manifest, key) for key in ("tag", "metric", "store", "dimensions")}
    fields |= {"columns": manifest.columns} if manifest.columns else {}
    arrays = {"counts": manifest.counts, **vars(manifest.calibration)}
    fields |= {"of_items": True} if arrays.pop("of_items") else {}
    save_archive(os.path.join(folder, _MANIFEST), _KIND, fields, arrays)
    for name in filter(_SHARD.fullmatch, present - names):
        if not is_served(os.path.join(folder, re.sub(r"[0-9]+\.alsh$", "0.alsh", name))):
            os.unlink(os.path.join(folder, name))


def load_manifest(folder: str) -> Manifest:
    archive = load_archive(os.path.join(folder, _MANIFEST), _KIND)
    counts = archive.array("counts", np.int64, (None,))
    archive.require(len(counts) and counts.min() > 0, "it has no shard, or an empty one")
    levels = archive.array("levels", np.float64, (None,))
    recalls, bounds = (
        archive.array(name, np.float64, (len(KS), len(levels))) for name in ("recalls", "bounds")
    )
    sound = all((np.abs(array) <= 1).all() for array in (levels, recalls, bounds))
    archive.require(sound and len(levels) and levels.min() > 0, "its calibration is unsound")
    dimensions = archive.integer("dimensions", 1, MAX_DIMENSIONS)
    return Manifest(
        archive.integer("tag", 0, TAGS - 1),
        archive.choice("metric", METRICS),
        archive.choice("store", STORES),
        dimensions,
        counts,
        Calibration(levels, recalls, bounds, archive.has("of_items")),
        archive.names("columns", dimensions),
    )


def load_shard(folder: str, manifest: Manifest, number: int, mmap: bool) -> Shard:
    path = os.path.join(folder, manifest.name(number))
    index = Index.load(path, mmap=mmap)
    found = len(index), index.dimensions, index.metric, index.store
    listed = int(manifest.counts[number]), manifest.dimensions, manifest.metric, manifest.store
    if found != listed:
        raise ValueError(
            f"{path} has (items, dimensions, metric, store) of {found}; expected {listed}, as the "
            "manifest lists"
        )
    return Shard(index, path if mmap else None)
