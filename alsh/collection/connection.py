"""A collection's connections to SQLite: their durability, their errors, and what outlives a fork.

The writer has one to write with, and each thread one to read with. SQLite forbids taking any across
a fork. So each is used only from a seat of the collection's lock, closes before a fork, and opens
again when it is next used. The parent stays the writer, and the child becomes a reader.
"""

import io
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from alsh.collection import schema
from alsh.collection.database import Database
from alsh.collection.guards import DATABASE_BYTES, LOG_INDEX_BYTES, PATIENCE, Claim, Guard, identity
from alsh.support.locks import ReadWriteLock

T = TypeVar("T")
Seat = weakref.ref[object]  # of a thread in the lock, which dies with the thread

DATABASE = "collection.sqlite"

_PAGE_BYTES = 8192  # which five vectors of 384 dimensions nearly fill
_KEPT_LOG_BYTES = 1 << 22  # to which SQLite's log shrinks after a large write
_SWITCH_PATIENCE = 2.0  # seconds, for the readers of a database that has no log yet
_FOR_WRITING = (
    "PRAGMA synchronous = FULL",  # NORMAL loses commits in a power cut
    "PRAGMA fullfsync = ON",  # and so does a plain fsync on macOS
    "PRAGMA secure_delete = FAST",
    "PRAGMA cache_size = -32768",  # KiB
    f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}",
)

_all: "weakref.WeakSet[Connections]" = weakref.WeakSet()


class Overtaken(Exception):
    """A file that was read without locks changed meanwhile, so nothing that was read holds."""


class Connections:
    """The ways to one database, in a `folder` or in memory."""

    folder: Path | None = None
    name = "the collection in memory"

    def __init__(self, read_only: bool) -> None:
        self.read_only, self.closed, self.lock = read_only, False, ReadWriteLock()
        _all.add(self)
        self.lock.rest_across_forks(self._disconnect)

    def read(self, work: Callable[[Database], T]) -> T:
        """What `work` makes of the committed record. It may be run more than once."""
        raise NotImplementedError

    def inspect(self, work: Callable[[Database], T]) -> T:
        """`read`, for work that leaves nothing behind which could be stale."""
        while True:
            with suppress(Overtaken):
                return self.read(work)

    def write(self, work: Callable[[Database], T]) -> T:
        """Run `work` on the writer's connection, perhaps more than once.

        A transaction that it leaves open may have been rolled back by the next call.
        """
        raise NotImplementedError

    def require_open(self) -> None:
        if self.closed:
            raise ValueError(f"{self.name} is closed")

    def require_writable(self) -> None:
        self.require_open()
        if self.read_only:
            raise io.UnsupportedOperation(
                f"{self.name} is open for reading only, as read_only=True or a fork leaves it"
            )

    def require_in_place(self) -> None:
        """Refuse to write to files that the folder no longer has."""

    def empty_log(self, patience: float) -> bool:
        """Move the log into the database and cut it short, unless a reader stays for so long."""
        return True

    def close(self) -> None:
        def close() -> None:
            self.closed = True
            self._disconnect()

        self.lock.commit(close)

    def _disconnect(self) -> None:
        """Close all that can be opened again. Nobody is seated."""

    def become_reader(self) -> None:
        self.read_only = True


class InMemory(Connections):
    """One connection serves all, in turns. A read first rolls back what is not committed."""

    def __init__(self) -> None:
        sqlite = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._database, self._turn = Database(sqlite, self.name), threading.RLock()
        super().__init__(read_only=False)
        with self.lock.reader():
            sqlite.execute("PRAGMA auto_vacuum = FULL")
            sqlite.execute("PRAGMA temp_store = MEMORY")

    def read(self, work: Callable[[Database], T]) -> T:
        def committed(database: Database) -> T:
            database.sqlite.rollback()
            with database.sqlite:
                return work(database)

        return self.write(committed)

    def write(self, work: Callable[[Database], T]) -> T:
        with self.lock.reader(), self._turn:
            self.require_open()
            try:
                return work(self._database)
            except sqlite3.Error as error:
                raise plain_error(error, self.name) from error

    def _disconnect(self) -> None:
        if self.closed:
            self._database.sqlite.close()


class _Link(Database):
    """A connection to the file that had the `state`, with the guards of its locks.

    One that takes no locks has to be opened again when the file that it `awaits` appears.
    """

    def __init__(self, path: Path, options: str, state: tuple[int, ...], guard: Guard) -> None:
        sqlite = sqlite3.connect(
            f"{path.as_uri()}?{options}",
            timeout=PATIENCE,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        super().__init__(sqlite, os.fspath(path))
        self.state, self.guards, self.epoch = state, [guard], hash(state)
        self.awaits: str | None = None
        self.is_open = True

    def close(self) -> None:
        self.is_open = False
        self.sqlite.close()
        self.guards.clear()


class OnDisk(Connections):
    """A reader follows whichever database the folder has. A writer keeps to the one it opened."""

    folder: Path

    def __init__(self, folder: Path, read_only: bool) -> None:
        self.folder, self.name = folder, f"the collection in {folder}"
        self._path, self._log = folder / DATABASE, folder / f"{DATABASE}-wal"
        self._links: dict[Seat | None, _Link] = {}  # and None has the writer's
        self._claim: Claim | None = None
        self._own: tuple[int, int] | None = None  # the identities of the writer's database
        self._own_log: tuple[int, int] | None = None  # and of its log
        super().__init__(read_only)
        if not read_only:
            with self.lock.reader():
                self._claim = Claim(folder)

    def read(self, work: Callable[[Database], T]) -> T:
        with (seat := self.lock.reader()):
            while True:
                link = None
                try:
                    link = self._reading_link(weakref.ref(seat))
                    if link.sqlite.in_transaction:  # in the call that a signal has interrupted
                        return work(link)
                    with link.sqlite:  # which ends the transaction, even after a Ctrl-C
                        result = work(link)
                except (sqlite3.Error, ValueError) as error:
                    if link is not None and not link.is_open:
                        continue
                    self._require_unchanged(link)
                    if isinstance(error, ValueError):
                        raise
                    raise plain_error(error, os.fspath(self._path)) from error
                self._require_unchanged(link)
                return result

    def write(self, work: Callable[[Database], T]) -> T:
        with self.lock.reader():
            while True:
                link = None
                try:
                    old = self._links.get(None)
                    link = old if old and old.is_open else self._connect(None)
                    return work(link)
                except sqlite3.Error as error:
                    if link is None or link.is_open:  # or else a signal handler has forked
                        raise plain_error(error, os.fspath(self._path)) from error

    def _state(self) -> tuple[int, ...]:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            raise FileNotFoundError(f"{self.folder} holds no collection") from None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _require_unchanged(self, link: _Link | None) -> None:
        if link is not None and link.awaits and link.state != self._state():
            raise Overtaken

    def _reading_link(self, thread: Seat) -> _Link:
        link = self._links.get(thread)
        if link is None or not link.is_open:
            return self._connect(thread)
        if (self.read_only or link.awaits) and not link.sqlite.in_transaction:
            if link.state != self._state() or (link.awaits and os.access(link.awaits, os.F_OK)):
                return self._connect(thread)
            if link.version < schema.VERSION:  # a writer may migrate it at any time
                link.version = schema.version_of(link)
        return link

    def _connect(self, thread: Seat | None) -> _Link:
        self.require_open()
        for other in list(self._links):
            ended = other is not None and other() is None
            if (ended or other == thread) and (old := self._links.pop(other, None)):
                old.close()
        while True:
            link = self._for_writing() if thread is None else self._for_reading()
            self._links[thread] = link
            if link.state[:2] == identity(self._path):
                return link
            link.close()

    def _for_writing(self) -> _Link:
        if self._own is None:
            for link in list(self._links.values()):  # which has seen the database as it was found
                link.close()
            if not self._path.exists():
                self._path.touch(0o644)
        self._require_own()
        state, guard = self._state(), Guard.of(self._path)
        link = _Link(self._path, "mode=rw", state, guard)
        try:
            if not schema.version_of(link):
                link.rows(f"PRAGMA page_size = {_PAGE_BYTES}")
                link.rows("PRAGMA auto_vacuum = FULL")
            for pragma in _FOR_WRITING:
                link.rows(pragma)
            link.rows(f"PRAGMA busy_timeout = {1000 * _SWITCH_PATIENCE:.0f}")
            link.rows("PRAGMA journal_mode = WAL")  # with which readers and the writer never wait
            link.rows(f"PRAGMA busy_timeout = {1000 * PATIENCE:.0f}")
            guard.hold(DATABASE_BYTES)
            self._start(link)
        except BaseException:
            link.close()
            raise
        self._own, self._own_log = identity(self._path), identity(self._log)
        return link

    def _for_reading(self) -> _Link:
        """It makes no file, so the folder need not be writable."""
        if not self.read_only:
            self._require_own()
        self._state()
        guard, index = Guard.of(self._path), Path(f"{self._path}-shm")
        if logged := guard.is_logged():
            guard.hold(
                DATABASE_BYTES
            )  # from now on no log is deleted, so none comes and goes unseen
        state, awaits = self._state(), None
        if not logged:  # and after a kill, its journal may have to be played back
            options = "mode=rw"
        elif self._own and not self.read_only or index.exists() and self._log.exists():
            options = "mode=ro"
        elif not self._log.exists():
            options, awaits = "immutable=1", self._log
        elif os.access(self.folder, os.W_OK):
            options = "mode=ro"
        else:  # the log's index is then kept in memory
            options, awaits = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none", index
        link = _Link(self._path, options, state, guard)
        link.awaits = None if awaits is None else os.fspath(awaits)
        try:
            if awaits == index:
                link.rows("PRAGMA locking_mode = EXCLUSIVE")
            self._start(link)
        except BaseException:
            link.close()
            raise
        return link

    def _start(self, link: _Link) -> None:
        link.version = schema.version_of(link)
        # SQLite trusts an index that is locked. It cannot have mended one that it cannot write to.
        if not link.awaits and os.access(index := Path(f"{self._path}-shm"), os.W_OK):
            link.guards.append(Guard.of(index))
            link.guards[-1].hold(LOG_INDEX_BYTES)

    def _require_own(self) -> None:
        if self._own is not None and self._own != identity(self._path):
            raise OSError(
                f"{self._path} has been moved, replaced or deleted since it was opened; close the "
                "collection, and open it again"
            )

    def require_in_place(self) -> None:
        self._require_own()
        if self._own_log is not None and self._own_log != identity(self._log):
            # Someone has deleted the log, but the writer's connection can still read it.
            self.write(lambda database: database.sqlite.rollback())
            self.empty_log(PATIENCE)
            self.lock.commit(self._disconnect)

    def empty_log(self, patience: float) -> bool:
        def empty(database: Database) -> bool:
            try:
                database.rows(f"PRAGMA busy_timeout = {1000 * patience:.0f}")
                return not database.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            finally:
                database.rows(f"PRAGMA busy_timeout = {1000 * PATIENCE:.0f}")

        return self.write(empty)

    def close(self) -> None:
        try:
            super().close()
            if not self.read_only and self._own is not None and self._own == identity(self._path):
                # The last connection to close deletes the log, now that no guard is in its way.
                with self.lock.reader(), suppress(sqlite3.Error):
                    uri = f"{self._path.as_uri()}?mode=rw"
                    with closing(sqlite3.connect(uri, timeout=0, uri=True)) as sqlite:
                        sqlite.execute("PRAGMA user_version")
        finally:
            self.become_reader()

    def _disconnect(self) -> None:
        self._own_log = None
        for link in list(self._links.values()):
            link.close()

    def become_reader(self) -> None:
        self.read_only = True
        if self._claim is not None:
            self._claim.give_up()


def plain_error(error: sqlite3.Error, name: str) -> Exception:
    """Damage is a `ValueError`, as in alsh's other files, and any other refusal an `OSError`."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    garbled = str(error).startswith(("malformed JSON", "Could not decode"))
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or garbled:
        return ValueError(f"{name} is damaged: {error}")
    if code == sqlite3.SQLITE_BUSY:
        return TimeoutError(
            f"{name} is locked by another program; try again when that has finished"
        )
    return OSError(f"{name}: {error}")


def _in_child() -> None:
    for connections in _all:
        connections.become_reader()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
