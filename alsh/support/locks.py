"""A lock for many readers and one writer, which survives a fork."""

import os
import threading
import weakref
from collections.abc import Callable

from alsh.support.threads import uninterrupted

_committing = threading.Lock()  # a fork waits for it, so no child sees half of a change
_locks: "weakref.WeakSet[ReadWriteLock]" = weakref.WeakSet()


class ReadWriteLock:
    """Readers use `with lock`. A writer prepares under `lock.writer`, beside the readers, and
    shuts them out only for the moment of its `commit`."""

    def __init__(self) -> None:
        self._reset()
        _locks.add(self)

    def _reset(self) -> None:
        self.writer = threading.Lock()
        self._gate = threading.Lock()  # held by a commit, to keep new readers out
        self._readers: set[int] = set()
        self._left = threading.Event()

    def __enter__(self) -> None:
        with self._gate:
            self._readers.add(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        self._readers.discard(threading.get_ident())
        if self._gate.locked():
            self._left.set()

    def commit(self, change: Callable[[], None]) -> None:
        """Run `change` whole, while nobody reads."""
        self._readers.discard(threading.get_ident())  # left there by a Ctrl-C, if at all

        def run() -> None:
            with self._gate:
                while self._readers:
                    self._left.wait()
                    self._left.clear()
                with _committing:
                    change()

        uninterrupted(run)


def _after_fork() -> None:
    _committing.release()
    for lock in _locks:
        lock._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_committing.acquire, after_in_parent=_committing.release, after_in_child=_after_fork
    )
