"""A lock for many readers and one writer, which survives a fork and a Ctrl-C.

Each reading thread has a plain lock of its own, its seat, and a commit takes them all. A `with` on
a plain lock cannot be interrupted halfway, as an `__exit__` written in Python can.
"""

import os
import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from inspect import GEN_CREATED, GEN_SUSPENDED, getgeneratorstate
from typing import Any

from alsh.support.threads import uninterrupted

_committing = threading.Lock()  # a fork waits for it, so no child sees half of a change
_held_across_forks: list[Any] = [_committing]  # in this order, since a commit may compile a kernel
_listing = threading.RLock()  # of `_resting`
_resting: "weakref.WeakKeyDictionary[ReadWriteLock, weakref.WeakMethod[Callable[[], None]]]"
_resting = weakref.WeakKeyDictionary()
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
        self._gate = threading.RLock()  # held by a commit, so that busy readers cannot starve it
        self._gate_is_shut = False
        self._local = threading.local()
        self._seats: weakref.WeakSet[Any] = weakref.WeakSet()

    def reader(self) -> AbstractContextManager[Any]:
        """This thread's seat."""
        seat = getattr(self._local, "seat", None)
        if seat is None or (self._gate_is_shut and not _is_held(seat)):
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
            with ExitStack() as taken:
                self._take_seats(taken)
                with self.brief, _committing:
                    change()

        uninterrupted(run)

    def _take_seats(self, taken: ExitStack) -> None:
        taken.enter_context(self._gate)
        taken.callback(setattr, self, "_gate_is_shut", False)
        self._gate_is_shut = True
        for seat in list(self._seats):
            taken.enter_context(seat)

    def has_other_readers(self) -> bool:
        """Whether any other thread that is alive has ever read."""
        return len(self._seats) > hasattr(self._local, "seat")

    def outlast_readers(self) -> None:
        """Wait until every read that has begun is over. Later ones go on meanwhile."""
        with self._gate:
            seats = list(self._seats)
        for seat in seats:
            with seat:
                pass

    def rest_across_forks(self, rest: Callable[[], None]) -> None:
        """Make a fork wait for the readers, and call the method `rest` while they are shut out.

        That happens before it takes the locks of `hold_across_forks`, which readers may need.
        """
        with _listing:
            _resting[self] = weakref.WeakMethod(rest)


class _Exit:
    """The `__exit__` of a `Block`. Only the `with` statement refers to the function that this
    gives, so that dies with the statement, even if it was interrupted before its first line."""

    def __get__(self, block: "Block | None", kind: type["Block"]) -> Callable[..., None]:
        if block is None:  # as `ExitStack` asks
            return kind._leave
        # Not a bound method, which Python lets go of as soon as its call begins.
        leave, steps = partial(kind._leave, block), block._steps
        if getgeneratorstate(steps) == GEN_CREATED:
            block._watch = weakref.ref(
                leave, lambda _: steps.close() if _is_inside(steps) else None
            )
        return leave


class Block:
    """A context manager from a generator that yields once, and may hold a lock meanwhile.

    Any error in the block closes the generator. With `contextmanager`, a Ctrl-C just as the block
    begins or ends would leave it suspended for as long as anyone keeps the traceback.
    """

    __exit__ = _Exit()

    def __init__(self, steps: Generator[None, None, None]) -> None:
        self._steps = steps
        self._watch: weakref.ref[Callable[..., None]] | None = None

    def __enter__(self) -> None:
        if getgeneratorstate(self._steps) != GEN_CREATED:
            raise RuntimeError("this block has been entered already; make one for each `with`")
        next(self._steps)

    def _leave(self, error: type[BaseException] | None, *details: object) -> None:
        if not _is_inside(self._steps):
            raise RuntimeError("this block is not open, so it cannot be left")
        if error is None:
            next(self._steps, None)
        self._steps.close()
        self._watch = None


def _is_inside(steps: Generator[None, None, None]) -> bool:
    return getgeneratorstate(steps) == GEN_SUSPENDED


def _is_held(lock: Any) -> bool:
    return lock is not None and lock._is_owned()


def hold_across_forks(lock: Any) -> None:
    """Make a fork wait for `lock`. The child would otherwise find it held by a thread it lacks."""
    _held_across_forks.append(lock)


def _before_fork() -> None:
    _taken.locks = taken = ExitStack()
    while True:
        with suppress(KeyboardInterrupt):  # Python would ignore it, and fork all the same
            taken.close()
            taken.enter_context(_listing)
            for readers, reference in list(_resting.items()):
                if rest := reference():
                    readers._take_seats(taken)
                    rest()
            for lock in _held_across_forks:
                taken.enter_context(lock)
            return


def _after_fork() -> None:
    _taken.locks.close()


def _in_child() -> None:
    _after_fork()
    for lock in _locks:
        lock._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
