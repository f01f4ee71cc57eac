"""Mark a saved index as served, so that no save deletes the files that restore its shards.

Every worker keeps the index's first shard open, under a shared lock. That needs no right to write,
and the system lifts it if the workers die.
"""

import asyncio
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from distributed import Scheduler, SchedulerPlugin, WorkerPlugin

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


class Serving(WorkerPlugin):
    """Dask sets this up on each worker, and on any that joins later."""

    def __init__(self, path: str) -> None:
        self.name, self._path = f"alsh-serving-{uuid.uuid4().hex}", path
        self._file: BinaryIO | None = None

    def setup(self, worker: Any) -> None:
        with suppress(OSError):  # loading the shard reports a missing file
            self._file = open(self._path, "rb")  # noqa: SIM115
            if sys.platform != "win32":
                fcntl.flock(self._file, fcntl.LOCK_SH)

    def teardown(self, worker: Any) -> None:
        if self._file is not None:
            self._file.close()


class Lease(SchedulerPlugin):
    """Removes a worker plugin, and itself, once the scheduler forgets the task `key`.

    Dask keeps plugins after their client has gone, but forgets a task that no client holds. So this
    cleans up after an index that was never closed, even if its process was killed.
    """

    def __init__(self, plugin: str, key: object) -> None:
        self.name, self._plugin, self._key = f"{plugin}-lease", plugin, key

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def transition(self, key: object, start: str, finish: str, *_: object, **__: object) -> None:
        if finish == "forgotten" and key == self._key:
            self._ending = asyncio.create_task(self._end())  # the loop holds tasks only weakly

    def restart(self, scheduler: Scheduler) -> None:
        self._ending = asyncio.create_task(self._end())

    async def _end(self) -> None:
        with suppress(ValueError):  # `close` has removed it
            await self._scheduler.unregister_worker_plugin(None, self._plugin)
        with suppress(ValueError):  # a restart may also forget the task
            self._scheduler.remove_plugin(self.name)


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Wait until no one else is in such a block. Where files cannot be locked, none is deleted."""
    with open(path, "ab") as file:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
        else:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_served(path: str) -> bool:
    """Whether a worker holds this file, or the file system cannot tell."""
    if not os.path.isfile(path):
        return False
    try:
        if sys.platform == "win32":
            os.rename(path, path)  # which Windows refuses for a file that is open
        else:
            with open(path, "r+b") as file:  # NFS gives this lock only to a writer
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    return False
