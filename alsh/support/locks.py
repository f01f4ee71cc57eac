"""A lock for many readers and one writer, which survives a fork and a Ctrl-C.

Each reading thread has a plain lock of its own, its seat, and a commit takes them all. A `with` on
a plain lock cannot be interrupted halfway, as an `__exit__` written in Python can.
"""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from alsh.support.threads import uninterrupted

_committing = threading.Lock()  # a fork waits for it, so no child sees half of a change
_held_across_forks: list[Any] = [_committing]  # in this order, since a commit may compile a kernel
_taken = threading.local()
_locks: "weakref.WeakSet[ReadWriteLock]" = weakref.WeakSet()


class ReadWriteLock:
    """Readers use `with lock.reader()`, and writers take turns under `lock.writer()`.

    A change is prepared under `lock.worker`, beside them all. Readers are shut out only for the
    moment of its `commit`, as is whoever wants `lock.brief`. Locks are taken in that order.
    """

    def __init__(self) -> None:
        self._reset()
        _locks.add(self)

    def _reset(self) -> None:
        # None is ever entered twice, but these locks know their holder.
        self._writer, self.worker, self.brief = (threading.RLock() for _ in range(3))
        self._gate = threading.Lock()  # held by a commit, so that busy readers cannot starve it
        self._local = threading.local()
        self._seats: weakref.WeakSet[Any] = weakref.WeakSet()

    def reader(self) -> AbstractContextManager[Any]:
        """This thread's seat. Reads must not be nested."""
        seat = getattr(self._local, "seat", None)
        if seat is None or self._gate.locked():
            with self._gate:
                if seat is None:
                    seat = threading.RLock()  # which knows its holder
                    self._seats.add(seat)
                    self._local.seat = seat
        return seat

    def writer(self) -> AbstractContextManager[Any]:
        if self.is_interrupted():
            raise RuntimeError(
                "a signal handler that has interrupted a call on an index can only save it"
            )
        return self._writer

    def is_interrupted(self) -> bool:
        """Whether this thread already holds a lock, as it may when a signal handler runs."""
        return self._shuts_out_commits() or _is_held(self._writer) or _is_held(self.worker)

    def nested_reader(self) -> AbstractContextManager[Any]:
        """As `reader`, for a thread that `is_interrupted`."""
        return nullcontext() if self._shuts_out_commits() else self.reader()

    def _shuts_out_commits(self) -> bool:
        return _is_held(getattr(self._local, "seat", None)) or _is_held(self.brief)

    def commit(self, change: Callable[[], None]) -> None:
        """Run `change` whole, while nobody reads."""

        def run() -> None:
            with self._gate, ExitStack() as taken:
                for seat in list(self._seats):
                    taken.enter_context(seat)
                with self.brief, _committing:
                    change()

        uninterrupted(run)


def _is_held(lock: Any) -> bool:
    return lock is not None and lock._is_owned()


def hold_across_forks(lock: Any) -> None:
    """Make a fork wait for `lock`. The child would otherwise find it held by a thread it lacks."""
    _held_across_forks.append(lock)


def _before_fork() -> None:
    _taken.locks = ExitStack()
    for lock in _held_across_forks:
        _taken.locks.enter_context(lock)


def _after_fork() -> None:
    _taken.locks.close()


def _in_child() -> None:
    _after_fork()
    for lock in _locks:
        lock._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
