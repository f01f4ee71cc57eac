"""Work that goes on beside its caller, and that neither an exit nor a fork has to wait out."""

import atexit
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress

from alsh.support.threads import checkpoint, until

_all: "weakref.WeakSet[Background]" = weakref.WeakSet()
_POLL = 0.01  # seconds


class Delay:
    """Keeps background work from starting before the time `until`, which any thread may change."""

    def __init__(self) -> None:
        self.until = 0.0

    def limit(self, seconds: float) -> None:
        """Let it last no longer than this."""
        self.until = min(self.until, time.monotonic() + seconds)

    def wait(self) -> None:
        """A `checkpoint` that lasts as long as the delay."""
        checkpoint()
        while time.monotonic() < self.until:
            time.sleep(_POLL)
            checkpoint()


class Background:
    """Runs `work` on a thread of its own, which ends whenever there is nothing to do.

    `work` may be given up at any `checkpoint`, or fail, so its owner must be able to do it itself.
    """

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock, self._abandoned = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._work: Callable[[], None] | None = None

    def request(self, work: Callable[[], None]) -> None:
        """Have `work` run once more, starting after this call."""
        with self._lock:
            self._work = work
            if not (self._abandoned.is_set() or (self._thread and self._thread.is_alive())):
                self._thread = threading.Thread(target=self._run, name="alsh-writes", daemon=True)
                with suppress(RuntimeError):  # no more threads can start; the next call tries again
                    self._thread.start()

    def abandon(self) -> None:
        """Give the work up, now and for good."""
        self._abandoned.set()
        self._work = None  # which refers to its owner, and would keep that in memory

    def _run(self) -> None:
        while not self._abandoned.is_set():
            with self._lock:
                work, self._work = self._work, None
                if work is None:
                    self._thread = None
                    return
            try:
                with until(self._abandoned):
                    work()
            except Exception as error:
                message = f"{self._purpose} failed, and will be tried again: {error!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)


@atexit.register
def _stop_all() -> None:
    """A thread that is still inside BLAS when that is unloaded would crash the process."""
    for one in list(_all):
        one.abandon()
    for one in list(_all):
        if (thread := one._thread) and thread.is_alive():
            thread.join()


def _in_child() -> None:
    for one in _all:
        one._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
