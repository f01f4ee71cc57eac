"""Run serial, GIL-free work on a thread pool.

numba's `parallel=True` aborts under concurrent callers or after a fork, and a threaded BLAS may
round differently for each thread count. So work is cut into pieces here, and BLAS stays serial.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import TypeVar

from alsh.support.blas import is_serial
from alsh.support.blas import serial_blas as serial_blas
from alsh.support.checks import as_integer
from alsh.support.resources import usable_cores

T = TypeVar("T")

MAX_THREADS = 1024


class _Abandoned(Exception):
    """Ends work on another thread, whose result nobody waits for."""


_pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="alsh")
_assisting = threading.local()


def _after_fork() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="alsh")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def thread_count(threads: int | None) -> int:
    """The caller's `threads` argument as a number; None means every core this process may use."""
    if threads is not None:
        return as_integer(threads, "threads", most=MAX_THREADS)
    return usable_cores()


def map_spans(work: Callable[[int, int], T], count: int, step: int, threads: int) -> list[T]:
    """`work(start, stop)` for each span of `step` in `range(count)`, with the results in order.

    The calling thread works too, so Ctrl-C or an error stops the rest after their current span, or
    at their next `checkpoint`.
    """
    starts = range(0, count, step)

    def run(start: int) -> T:
        checkpoint()
        return work(start, min(start + step, count))

    if threads == 1 or len(starts) <= 1:
        return list(map(run, starts))
    results: dict[int, T] = {}
    waiting = iter(starts)
    abandoned = threading.Event()

    def drain() -> None:
        for start in waiting:
            if abandoned.is_set():
                return
            results[start] = run(start)

    def assist() -> None:
        try:
            with until(abandoned):
                drain()
        except BaseException:
            abandoned.set()
            raise

    others: list[Future[None]] = []
    try:
        for _ in range(min(threads, len(starts)) - 1):
            others += filter(None, [_start(assist)])
        drain()
        for other in others:
            if not other.cancel():
                other.result()
    except BaseException:
        abandoned.set()
        wait([other for other in others if not other.cancel()])
        raise
    return [results[start] for start in starts]


@contextmanager
def until(abandoned: threading.Event) -> Iterator[None]:
    """End this thread's block quietly at its first `checkpoint` after `abandoned` is set."""
    _assisting.abandoned = abandoned
    try:
        with suppress(_Abandoned):
            yield
    finally:
        _assisting.abandoned = None


def is_assisting() -> bool:
    """Whether this thread is one of ours, and not a caller's."""
    return getattr(_assisting, "abandoned", None) is not None


def checkpoint() -> None:
    """Call this between the steps of a long span. It ends one whose result nobody waits for."""
    abandoned = getattr(_assisting, "abandoned", None)
    if abandoned is not None and abandoned.is_set():
        raise _Abandoned


def _start(work: Callable[[], None]) -> Future[None] | None:
    """Hand `work` to the pool, unless that has closed, as it does when the main thread ends.

    If the caller holds BLAS to one thread, so does the work. It has the caller's context variables.
    """
    try:
        return _pool.submit(copy_context().run, serial_blas()(work) if is_serial() else work)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return None


def uninterrupted(work: Callable[[], None]) -> None:
    """Run `work` whole or not at all. What a signal raises meanwhile is raised afterwards."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    outcome: Future[None] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                work()
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

    try:
        if not _start(run):
            run()
        outcome.result()
    finally:
        while not (outcome.done() or outcome.cancel()):
            with suppress(BaseException):  # a second Ctrl-C; the first is on its way
                outcome.exception()
