"""Saved copies of a collection's index, which spare it a build when it opens.

A snapshot is named for its contents, and the database holds that name. So one from another
collection, or from later than a restored database, is never taken for the right one.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from alsh.collection.database import Database
from alsh.index.index import Index

PATTERN = "index-*.alsh"

_DRAFT = "index-new.alsh"
_UNFINISHED = ".alsh-*.tmp"  # what `Index.save` leaves if it is killed


def save(database: Database, index: Index) -> None:
    """Replace the snapshot. Wherever this stops, the database names a whole one."""
    draft = database.folder / _DRAFT
    index.save(draft)
    name = _name(draft)
    draft.replace(draft.with_name(name))
    database.set_snapshot(name)
    tidy(database.folder, name)


def load(folder: Path, name: str) -> Index:
    """The snapshot of this name, verified in full, or else a `ValueError` or an `OSError`."""
    if _name(folder / name) != name:
        raise ValueError(f"{folder / name} is not the file that was saved")
    return Index.load(folder / name)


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
