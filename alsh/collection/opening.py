"""Open a collection's folder, or make it, and check that it is what the caller expects."""

import os
from contextlib import suppress
from pathlib import Path

from alsh.collection import snapshots
from alsh.collection.connection import DATABASE
from alsh.collection.database import Database


def open_database(
    folder: Path, dimensions: int | None, metric: str | None, read_only: bool
) -> Database:
    """The folder's database, which has the `dimensions` and the `metric` unless those are None."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; expected the folder of a collection")
    if not (folder / DATABASE).exists():
        _require_new(folder, read_only)
        _make_folder(folder)
    database = Database(folder, read_only)
    try:
        new = database.is_new()
        if new:
            _require_new(folder, read_only)
        else:
            _require_settings(database, dimensions, metric)
        if not read_only:
            database.start_log()
            if new:
                database.create(metric or "cosine")
            settings = database.settings()
            if settings.dimensions is None and dimensions is not None:
                database.set_dimensions(dimensions)
            snapshots.tidy(folder, settings.snapshot)
    except BaseException:
        database.close()
        raise
    return database


def _require_new(folder: Path, read_only: bool) -> None:
    if any(folder.glob(snapshots.PATTERN)):
        raise ValueError(
            f"{folder / DATABASE} is missing or empty, though the folder has held a collection; "
            "restore it from a backup, or delete the folder to start again"
        )
    if read_only:
        raise FileNotFoundError(f"{folder} holds no collection")


def _require_settings(database: Database, dimensions: int | None, metric: str | None) -> None:
    held = database.settings()
    for name, given, own in (
        ("dimensions", dimensions, held.dimensions),
        ("metric", metric, held.metric),
    ):
        if None not in (given, own) and given != own:
            raise ValueError(f"{name} is {given!r}; expected {own!r}, as {database.folder} has")


def _make_folder(folder: Path) -> None:
    """SQLite makes its own files' names durable, but not those of the folders above them."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        with suppress(OSError):  # Windows, and some file systems, cannot sync a folder
            descriptor = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
