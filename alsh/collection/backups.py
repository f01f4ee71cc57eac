"""Copy a collection while it is in use."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from alsh.collection import snapshots
from alsh.collection.connection import DATABASE, Connections
from alsh.collection.database import Database
from alsh.collection.opening import make_folder, sync_folder
from alsh.support.atomic import replacing


def back_up(connections: Connections, target: Path, finish: Callable[[Path], None] | None) -> None:
    """Copy one committed version. `finish` opens a copy for writing, and closes it."""
    connections.require_open()
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise FileExistsError(f"{target} exists already; expected a new folder, or an empty one")
    make_folder(target)
    with tempfile.TemporaryDirectory(dir=target, prefix=".alsh-") as name:
        draft = Path(name)
        finished = connections.inspect(lambda one: _copy(one, connections.folder, draft))
        if finish and not finished:
            finish(draft)
        for path in [*draft.glob(snapshots.PATTERN), draft / DATABASE]:
            if connections.folder:
                shutil.copymode(connections.folder / DATABASE, path)
            path.rename(target / path.name)
    sync_folder(target)


def _copy(database: Database, folder: Path | None, draft: Path) -> bool:
    """Returns whether the copy has its snapshot, and nothing left to erase."""
    for path in draft.iterdir():  # from an earlier try
        path.unlink()
    database.begin()
    settings, copied = database.settings(), False
    if folder and settings.snapshot:
        try:  # first, for the writer deletes the file when it has saved the next
            with (
                open(folder / settings.snapshot, "rb") as source,
                replacing(draft / settings.snapshot) as file,
            ):
                shutil.copyfileobj(source, file)
            copied = True
        except FileNotFoundError:
            pass
    with closing(sqlite3.connect(draft / DATABASE, isolation_level=None)) as copy:
        copy.execute("PRAGMA fullfsync = ON")
        database.sqlite.backup(copy)
        if not copied:
            copy.execute("UPDATE settings SET snapshot = NULL")
    return copied and not settings.unerased and database.version > 1
