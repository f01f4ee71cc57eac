"""A collection's connection to SQLite: its durability, its one writer, its errors and forks."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

DATABASE = "collection.sqlite"
WRITER = "writer.sqlite"

_PATIENCE = 60.0  # seconds for which another process's recovery or opening may hold the database
_KEPT_LOG_BYTES = 1 << 26  # to which SQLite's log shrinks after a large write

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_listing = threading.RLock()
_forking = threading.local()


class Connection:
    """Any thread may use it, while it holds `lock`.

    SQLite forbids taking a connection across a fork. So this one closes before each, and opens
    again when it is next used. The parent stays the writer, and the child becomes a reader.
    """

    def __init__(self, folder: Path, read_only: bool) -> None:
        self.folder, self.read_only, self.closed = folder, read_only, False
        self.lock = threading.RLock()
        self._sqlite: sqlite3.Connection | None = None
        self._claim = None if read_only else self._claim_writing()
        with _listing:
            _connections.add(self)

    def _claim_writing(self) -> sqlite3.Connection:
        """Hold SQLite's lock on an empty database, which the system frees if the process dies."""
        with self._plain_errors(WRITER), ExitStack() as on_failure:
            claim = sqlite3.connect(
                self.folder / WRITER, timeout=0, isolation_level=None, check_same_thread=False
            )
            on_failure.callback(claim.close)
            try:
                claim.execute("PRAGMA journal_mode = MEMORY")
                claim.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise BlockingIOError(
                    f"{self.folder} is open for writing already, in this process or another; close "
                    "it there, or open it with read_only=True"
                ) from None
            on_failure.pop_all()
        return claim

    def _connected(self) -> sqlite3.Connection:
        if self._sqlite is None:
            self.require_open()
            # A reader too may have to recover the database after a writer was killed.
            mode = "rw" if self.read_only else "rwc"
            sqlite = sqlite3.connect(
                f"{(self.folder / DATABASE).as_uri()}?mode={mode}",
                timeout=_PATIENCE,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            try:
                sqlite.execute(f"PRAGMA query_only = {self.read_only:d}")
                sqlite.execute("PRAGMA synchronous = FULL")  # NORMAL loses commits in a power cut
                sqlite.execute("PRAGMA fullfsync = ON")  # and so does a plain fsync on macOS
                sqlite.execute(f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}")
            except BaseException:
                sqlite.close()
                raise
            self._sqlite = sqlite
        return self._sqlite

    def require_open(self) -> None:
        if self.closed:
            raise ValueError(f"the collection in {self.folder} is closed")

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """All that one statement returns."""
        with self.lock:
            try:
                return self._connected().execute(sql, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                raise _plain(error, self.folder / DATABASE) from error

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """One version of the database to read, or a change that is whole and on the disk.

        One for reading may be nested in any other.
        """
        with self.lock, self._plain_errors(DATABASE):
            sqlite = self._connected()
            if sqlite.in_transaction and not writing:
                yield sqlite
                return
            try:
                sqlite.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield sqlite
                sqlite.commit()
            finally:
                sqlite.rollback()

    @contextmanager
    def _plain_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise _plain(error, self.folder / name) from error

    def start_log(self) -> None:
        """Switch to SQLite's write-ahead log, with which readers and the writer never wait."""
        self.rows("PRAGMA journal_mode = WAL")

    def end_log(self) -> None:
        """Switch back, unless a reader is there. Only so can a read-only folder be opened."""
        with suppress(OSError):
            self.rows("PRAGMA busy_timeout = 0")
            self.rows("PRAGMA journal_mode = DELETE")

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self._disconnect()
            self._give_up_writing()

    def _disconnect(self) -> None:
        sqlite, self._sqlite = self._sqlite, None
        if sqlite is not None:
            sqlite.close()

    def _give_up_writing(self) -> None:
        claim, self._claim = self._claim, None
        if claim is not None:
            claim.close()


def _plain(error: sqlite3.DatabaseError, path: Path) -> Exception:
    """Damage is a `ValueError`, as in alsh's other files, and the system's refusal an `OSError`."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return ValueError(f"{path} is damaged: {error}")
    return OSError(f"{path}: {error}")


def _before_fork() -> None:
    _forking.held = held = ExitStack()
    held.enter_context(_listing)
    for connection in list(_connections):
        held.enter_context(connection.lock)
        connection._disconnect()


def _in_parent() -> None:
    _forking.held.close()


def _in_child() -> None:
    for connection in _connections:
        connection.read_only = True
        connection._give_up_writing()  # the child's copy: a fork does not pass the lock on
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
