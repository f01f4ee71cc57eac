"""Locks on a collection's files that last, whatever else the process does with those files.

SQLite's own are POSIX locks, which a process loses when it closes any descriptor of the file, as
copying the folder does. Another process would then let a second writer in, or delete the live log.
"""

import os
import sqlite3
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

if sys.platform != "win32":  # whose locks belong to a handle, and need no help
    import fcntl

WRITER = "writer.sqlite"
PATIENCE = 10.0  # seconds for which another process may hold the database, as when it recovers it

# The bytes that SQLite locks to say that a database, and the index of its log, are in use.
DATABASE_BYTES, LOG_INDEX_BYTES = (0x40000002, 510), (128, 1)
_WAL_MARK = 18, b"\2"  # in a database's header

_guards: "weakref.WeakValueDictionary[tuple[int, int], Guard]" = weakref.WeakValueDictionary()
_listing = threading.RLock()


def identity(path: Path) -> tuple[int, int] | None:
    """Which file is at a path now."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


class Guard:
    """The process's one descriptor of a file. Closing a second would drop SQLite's locks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    @classmethod
    def of(cls, path: Path) -> "Guard":
        with _listing:
            if (guard := _guards.get(identity(path) or (0, 0))) is None:
                guard = cls(path)
                status = os.fstat(guard._descriptor)
                _guards[status.st_dev, status.st_ino] = guard
            return guard

    def is_logged(self) -> bool:
        """Whether the file is a database with a write-ahead log."""
        with _listing:
            os.lseek(self._descriptor, _WAL_MARK[0], os.SEEK_SET)
            return os.read(self._descriptor, 1) == _WAL_MARK[1]

    def hold(self, span: tuple[int, int]) -> None:
        """Say that the file is in use, by a lock that belongs to this descriptor."""
        end = time.monotonic() + PATIENCE
        while True:
            with suppress(BlockingIOError, PermissionError):
                return _share(self._descriptor, span)
            if time.monotonic() > end:
                raise TimeoutError(f"{self._path} is locked by another program")
            time.sleep(0.005)


def _share(descriptor: int, span: tuple[int, int]) -> None:
    if sys.platform == "linux":
        request = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, *span, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
    elif sys.platform != "win32" and span == DATABASE_BYTES:
        # On macOS and the BSDs this bars POSIX locks for writing, of which a log's deletion needs
        # one. It covers the whole file, so it would stop the writes to the log's index.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


class Claim:
    """The right to write to a folder, which the system takes back if the process dies.

    It is an `flock` on the folder, and SQLite's lock on an empty database for Windows, which has no
    `flock`, and for writers of format 1, which take none.
    """

    def __init__(self, folder: Path) -> None:
        with ExitStack() as held:
            try:
                if sys.platform != "win32":
                    held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    held.callback(_unlock, descriptor, os.getpid())
                sqlite = sqlite3.connect(
                    folder / WRITER, timeout=0, isolation_level=None, check_same_thread=False
                )
                held.callback(sqlite.close)
                sqlite.execute("PRAGMA journal_mode = MEMORY")
                sqlite.execute("BEGIN IMMEDIATE")
            except (BlockingIOError, sqlite3.Error) as error:
                if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY) != sqlite3.SQLITE_BUSY:
                    raise OSError(f"{folder / WRITER}: {error}") from error
                raise BlockingIOError(
                    f"{folder} is open for writing already, in this process or another; close it "
                    "there, or open it with read_only=True"
                ) from None
            self.give_up: Callable[[], object] = weakref.finalize(self, held.pop_all().close)


def _unlock(descriptor: int, process: int) -> None:
    """A forked child shares the lock until it has closed its copy, and must not end it."""
    if sys.platform != "win32" and os.getpid() == process:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
