"""Mark a saved index as served, so that no save deletes the files that restore its shards.

Every worker keeps the index's first shard open, under a shared lock. That needs no right to write,
and the system lifts it if the workers die.
"""

import os
import sys
import uuid
from contextlib import suppress
from typing import Any, BinaryIO

from distributed import WorkerPlugin

if sys.platform != "win32":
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
