"""Shards as a folder: a saved `Index` for each, and a manifest that is written last.

Only workers touch the folder, so the client need not see their file system.
"""

import os
import re
from dataclasses import dataclass

import numpy as np

from alsh.dask.calibration import KS, MergedRecall
from alsh.dask.serving import is_served, locked
from alsh.dask.shard import Shard
from alsh.index.sharding import MAX_DIMENSIONS, Index
from alsh.support.archive import Archive, load_archive, save_archive
from alsh.support.arrays import Rows
from alsh.support.checks import METRICS
from alsh.support.frames import Names

STORES = ("float32", "float16", "int8")
TAGS = 1 << 48

_KIND = "ShardedIndex"
_MANIFEST, _LOCK = "manifest.alsh", "manifest.lock"
_SHARD = re.compile(r"shard-[0-9a-f]{12}-[0-9]+\.alsh")


@dataclass(frozen=True)
class Manifest:
    """`tag` is drawn for each build, so that no save overwrites the shards of another index.

    Certified shards need no `calibration`. That of version 2 is of another search, so is dropped.
    """

    tag: int
    metric: str
    store: str
    certified: bool
    dimensions: int
    counts: Rows
    calibration: MergedRecall | None
    columns: Names

    def name(self, number: int) -> str:
        return f"shard-{self.tag:012x}-{number}.alsh"


def save_shard(shard: Shard, folder: str, name: str) -> None:
    os.makedirs(folder, exist_ok=True)
    if not is_served(path := os.path.join(folder, name)):  # else the file is this very shard
        shard.index.save(path)


def save_manifest(folder: str, manifest: Manifest) -> list[int]:
    """Make the saved shards the folder's index, and delete any others that are not served.

    If shards are missing, as when another save has just deleted them, it returns their numbers.
    """
    names = [manifest.name(number) for number in range(len(manifest.counts))]
    os.makedirs(folder, exist_ok=True)
    with locked(os.path.join(folder, _LOCK)):
        present = set(os.listdir(folder))
        if missing := [number for number, name in enumerate(names) if name not in present]:
            return missing
        _write(os.path.join(folder, _MANIFEST), manifest)
        for name in filter(_SHARD.fullmatch, present.difference(names)):
            if not is_served(os.path.join(folder, re.sub(r"[0-9]+\.alsh$", "0.alsh", name))):
                os.unlink(os.path.join(folder, name))
    return []


def _write(path: str, manifest: Manifest) -> None:
    keys = "tag", "metric", "store", "certified", "dimensions"
    fields, arrays = {key: getattr(manifest, key) for key in keys}, {"counts": manifest.counts}
    fields |= {"columns": manifest.columns} if manifest.columns else {}
    if measured := manifest.calibration:
        fields["of_items"] = measured.of_items
        arrays |= {key: getattr(measured, key) for key in ("levels", "recalls", "bounds")}
    save_archive(path, _KIND, fields, arrays)


def load_manifest(folder: str) -> Manifest:
    archive = load_archive(os.path.join(folder, _MANIFEST), _KIND)
    counts = archive.array("counts", np.int64, (None,))
    archive.require(len(counts) and counts.min() > 0, "it has no shard, or an empty one")
    dimensions = archive.integer("dimensions", 1, MAX_DIMENSIONS)
    is_older = not archive.has("certified")
    certified = not is_older and archive.choice("certified", (False, True))
    return Manifest(
        archive.integer("tag", 0, TAGS - 1),
        archive.choice("metric", METRICS),
        archive.choice("store", STORES),
        certified,
        dimensions,
        counts,
        None if is_older or certified else _calibration(archive),
        archive.names("columns", dimensions),
    )


def _calibration(archive: Archive) -> MergedRecall:
    levels = archive.array("levels", np.float64, (None,))
    recalls, bounds = (
        archive.array(name, np.float64, (len(KS), len(levels))) for name in ("recalls", "bounds")
    )
    sound = all((np.abs(array) <= 1).all() for array in (levels, recalls, bounds))
    archive.require(sound and len(levels) and levels.min() >= 0, "its calibration is unsound")
    return MergedRecall(levels, recalls, bounds, archive.choice("of_items", (False, True)))


def load_shard(folder: str, manifest: Manifest, number: int, mmap: bool) -> Shard:
    path = os.path.join(folder, manifest.name(number))
    index = Index.load(path, mmap=mmap)
    found = len(index), index.dimensions, index.metric, index.store, index.certified
    listed = (
        int(manifest.counts[number]),
        manifest.dimensions,
        manifest.metric,
        manifest.store,
        manifest.certified,
    )
    if found != listed:
        raise ValueError(
            f"{path} has (items, dimensions, metric, store, certified) of {found}; expected "
            f"{listed}, as the manifest lists"
        )
    return Shard(index, path if mmap else None)
