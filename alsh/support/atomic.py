"""Replace a file all at once, or not at all."""

import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete and on the disk.

    Until then `path` is untouched, whatever fails. A link is followed, and permissions are kept.
    """
    name = os.fsdecode(path)
    target = os.path.realpath(name)
    exists = os.path.exists(target)
    if os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if exists and not os.path.isfile(target):
        raise ValueError(f"path is {name!r}, a device or a pipe; expected a regular file")
    folder = os.path.dirname(target)
    draft = os.path.join(folder, f".alsh-{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if exists:
                with suppress(OSError):  # some file systems have no permissions
                    shutil.copymode(target, draft)
            yield file
            file.flush()
            _sync(file.fileno())
        _replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, name) from None  # not the draft's name
    finally:
        with suppress(OSError):
            os.unlink(draft)
    _sync_folder(folder)


def _replace(draft: str, target: str) -> None:
    try:
        os.replace(draft, target)
    except PermissionError as error:
        if sys.platform != "win32":
            raise
        advice = "Windows cannot replace a file that is open, or loaded with mmap=True"
        raise PermissionError(error.errno, f"{error.strerror} ({advice})") from None


def _sync(descriptor: int) -> None:
    """On macOS `fsync` leaves the data in the drive's own cache, and F_FULLFSYNC does not."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # some file systems lack it, and they refuse in different ways
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _sync_folder(folder: str) -> None:
    """Make the new name durable too, where the system can open and sync a folder."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise
    finally:
        os.close(descriptor)
