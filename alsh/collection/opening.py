"""Open a collection's database, or make it, and check that it is what the caller expects."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from alsh.collection import schema, snapshots
from alsh.collection.connection import DATABASE, Connections, InMemory, OnDisk
from alsh.collection.database import Database, Settings

FIXED = ("dimensions", "metric")  # the settings that even a writer cannot change


def connect(folder: Path | None, read_only: bool) -> Connections:
    if folder is None:
        return InMemory()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; expected the folder of a collection")
    if not (folder / DATABASE).exists():
        _require_new(folder, read_only)
        make_folder(folder)
    return OnDisk(folder, read_only)


def prepare(connections: Connections, given: dict[str, Any]) -> None:
    """See that the database suits the `given` settings. A writer makes it, or migrates it."""
    folder, read_only = connections.folder, connections.read_only

    def check(database: Database) -> None:
        if database.version:
            _require_settings(database.settings(), given, connections)
        elif folder is not None:
            _require_new(folder, read_only)

    def bring_up_to_date(database: Database) -> Settings:
        if database.version < schema.VERSION:
            with database.sqlite:
                database.rows("BEGIN IMMEDIATE")
                if database.version and folder:
                    schema.migrate(database, folder)
                else:
                    schema.create(database, Settings(given.get("metric", "cosine")))
        elif folder and (folder / f"{DATABASE}-wal").stat().st_size:
            # A killed writer may have logged a commit that it never announced. Unless it is
            # written over now, SQLite would bring it to light when it next recovers the log.
            database.rows(f"PRAGMA user_version = {schema.VERSION}")
        return database.settings()

    if folder is not None and (folder / DATABASE).exists():
        connections.inspect(check)  # which changes nothing, not even in another program's database
    if not read_only:
        settings = connections.write(bring_up_to_date)
        if folder is not None:
            snapshots.tidy(folder, settings.snapshot)


def _require_new(folder: Path, read_only: bool) -> None:
    if any(folder.glob(snapshots.PATTERN)):
        raise ValueError(
            f"{folder / DATABASE} is missing or empty, though the folder has held a collection; "
            "restore it from a backup, or delete the folder to start again"
        )
    if read_only:
        raise FileNotFoundError(f"{folder} holds no collection")


def _require_settings(held: Settings, given: dict[str, Any], connections: Connections) -> None:
    for name, value in given.items():
        own = getattr(held, name)
        unknown = name == "dimensions" and own is None
        if value != own and not unknown and (name in FIXED or connections.read_only):
            advice = "" if name in FIXED else " (open it for writing to change that)"
            raise ValueError(
                f"{name} is {value!r}; expected {own!r}, as {connections.folder} has{advice}"
            )


def make_folder(folder: Path) -> None:
    """SQLite makes its own files' names durable, but not those of the folders above them."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows, and some file systems, cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
