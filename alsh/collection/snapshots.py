"""A collection's index: built from the record, or loaded from a snapshot that spares the build.

A snapshot is named for its contents, and the database holds that name. So one from another
collection, or from later than a restored database, is never taken for the right one.
"""

import hashlib
import mmap
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from alsh.collection.database import Database, Settings
from alsh.index.index import Index
from alsh.support.arrays import Ids, Packed, Vectors
from alsh.support.buffers import mapped, zeros_beside

PATTERN = "index-*.alsh"

_DRAFT = "index-new.alsh"
_UNFINISHED = ".alsh-*.tmp"  # what `Index.save` leaves if it is killed


class Material(NamedTuple):
    """All that an index is built from."""

    settings: Settings
    numbers: Ids
    vectors: Vectors
    sample: Vectors

    @classmethod
    def read(
        cls, database: Database, settings: Settings, numbers: Ids, scratch: Path | None
    ) -> "Material":
        """With a `scratch` folder the vectors are kept on disk, and so will the index's be."""
        assert settings.dimensions
        anchor = None if scratch is None else _mapped_byte(scratch)
        vectors = zeros_beside(anchor, (len(numbers), settings.dimensions), np.float32)
        sample = database.sample(settings.dimensions)
        return cls(settings, numbers, database.vectors(numbers, vectors), sample)

    def build(self) -> Index:
        return Index.build(
            self.vectors,
            queries=self.sample if len(self.sample) else None,
            ids=self.numbers,
            metric=self.settings.metric,
            store=self.settings.store,
            certified=self.settings.certified,
        )


def _mapped_byte(folder: Path) -> Packed:
    with tempfile.TemporaryFile() as file:
        file.truncate(1)
        return mapped(file, os.fspath(folder), mmap.ACCESS_READ)


def save(folder: Path, index: Index) -> str:
    """Write a snapshot beside the old one, and return its name."""
    draft = folder / _DRAFT
    index.save(draft)
    name = _name(draft)
    draft.replace(folder / name)
    return name


def load(folder: Path, settings: Settings, mmap: bool) -> Index:
    """The snapshot that the settings name, or else a `ValueError` or an `OSError`."""
    path = folder / str(settings.snapshot)
    if _name(path) != settings.snapshot:
        raise ValueError(f"{path} is not the file that was saved")
    index = Index.load(path, mmap=mmap)
    if (index.metric, index.dimensions, index.store, index.certified) != settings.of_index[:4]:
        raise ValueError(f"{path} does not have the collection's settings")
    return index


def tidy(folder: Path, name: str | None) -> None:
    """Delete older snapshots, and unfinished ones. Only the writer may."""
    for path in [*folder.glob(PATTERN), *folder.glob(_UNFINISHED)]:
        if path.name != name:
            with suppress(OSError):  # on Windows a reader may have it open
                path.unlink()


def _name(path: Path) -> str:
    """An archive begins with its header's checksum, and the header has those of all its arrays."""
    with open(path, "rb") as file:
        return PATTERN.replace("*", hashlib.sha256(file.read(4096)).hexdigest()[:16])
