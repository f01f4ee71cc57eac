"""Hold BLAS to one thread, since a threaded one may round differently for each thread count.

Some libraries have one limit for the whole process, and others one for each thread. So every thread
that needs the limit sets it. It lifts its own on leaving, and the last one lifts the process's.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

Limits = dict[LibController, int]


class _Users:
    """The open blocks of each thread, and the limits that they replaced."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a signal handler may enter again
        self.blocks: dict[int, int] = {}  # by thread
        self.of_threads: dict[int, Limits] = {}
        self.of_process: Limits = {}

    def enter(self, thread: int) -> None:
        with self.lock:
            self.blocks[thread] = self.blocks.get(thread, 0) + 1
            for library in _libraries() if self.blocks[thread] == 1 else ():
                if (threads := library.num_threads) not in (1, None):
                    own = self.of_threads.setdefault(thread, {})
                    (own if _is_per_thread(library) else self.of_process)[library] = threads
                    _set({library: 1})

    def leave(self, thread: int) -> None:
        with self.lock:
            self.blocks[thread] -= 1
            if not self.blocks[thread]:
                del self.blocks[thread]
                _set(self.of_threads.pop(thread, {}))
            if not self.blocks:
                _set(self.of_process)
                self.of_process.clear()


_users = _Users()


def _after_fork() -> None:
    global _users
    _set(_users.of_process)
    _users = _Users()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _libraries() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own, which must be found too)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_per_thread(library: LibController) -> bool:
    """As threadpoolctl sets them. OpenMP's limit is the process's on Windows."""
    openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return library.internal_api == "mkl" or (openmp and sys.platform != "win32")


def _set(limits: Limits) -> None:
    """threadpoolctl would heed only the thread that first limited OpenBLAS."""
    for library, threads in limits.items():
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(threads)
        OpenBLASController.clear_controlling_thread(force=True)


def is_serial() -> bool:
    """Whether this thread is inside `serial_blas`."""
    return threading.get_ident() in _users.blocks


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold this thread's BLAS calls to one thread. Those of other threads may be held too.

    threadpoolctl cannot limit Apple's Accelerate, which heeds only VECLIB_MAXIMUM_THREADS.
    """
    users, thread = _users, threading.get_ident()
    users.enter(thread)
    try:
        yield
    finally:
        users.leave(thread)
