"""Arrays laid out for the kernels, in memory or on disk.

An array that is derived from a mapped one is mapped too: from a file without a name, which the
system removes once the array is gone or the process has ended.
"""

import errno
import math
import mmap
import os
import tempfile
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CACHE_LINE = 64
_FEW_BYTES = 1 << 24  # for which a file would cost more time than it saves memory
_ZEROS_AT_ONCE = 1 << 20
_forks = 0  # that this process has been on either side of


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


class _Pages(mmap.mmap):
    """A shared mapping of a file in `folder`, made after so many `forks`."""

    folder: str
    forks: int


def mapped(file: BinaryIO, folder: str, access: int) -> Array:
    """The bytes of a file in `folder`. Unlike a private mapping, they never count as memory."""
    forks = _forks
    pages = _Pages(file.fileno(), 0, access=access)
    pages.folder, pages.forks = folder, forks
    return np.ndarray((len(pages),), np.uint8, pages)


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray) and not getattr(array, "filename", None):
        array = array.base
    return array


def _folder_of(array: Array | None) -> str | None:
    owner = _owner(array)
    if isinstance(owner, np.memmap):
        return os.path.dirname(owner.filename or "")
    return owner.folder if isinstance(owner, _Pages) else None


def is_on_disk(array: Array) -> bool:
    return _folder_of(array) is not None


def fetched(array: Array) -> Array:
    """A copy in memory if `array` is on disk and small, so that none derived from it is a file."""
    return np.array(array) if is_on_disk(array) and array.nbytes <= _FEW_BYTES else array


def is_own(array: Array) -> bool:
    """Whether an array can be written to unseen. After a fork, two processes share one on disk."""
    owner = _owner(array)
    return array.flags.writeable and not (isinstance(owner, _Pages) and owner.forks != _forks)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no SIMD load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def zeros_beside(other: Array | None, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """`aligned_zeros`, on disk if the `other` array is: in its folder, or in the temporary one."""
    if (folder := _folder_of(other)) is None:
        return aligned_zeros(shape, dtype)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    with suppress(OSError):
        return _scratch(folder, size).view(dtype).reshape(shape)
    try:
        return _scratch(tempfile.gettempdir(), size).view(dtype).reshape(shape)
    except OSError as error:
        places = f"neither in {folder} nor in {tempfile.gettempdir()} (TMPDIR moves that)"
        cause = f"{error.strerror}: {size:,} bytes of a mapped index fit {places}"
        raise OSError(error.errno, cause) from None


def _scratch(folder: str, size: int) -> Array:
    with tempfile.TemporaryFile(dir=folder) as file:
        _reserve(file, size + 1)  # an empty file cannot be mapped
        return mapped(file, folder, mmap.ACCESS_WRITE)[:size]


def _reserve(file: BinaryIO, size: int) -> None:
    """Give a new file its blocks. On a full disk, a write to a page without one kills the process.

    macOS has no `posix_fallocate`, and some file systems refuse it. Writing zeros serves anywhere.
    """
    try:
        if hasattr(os, "posix_fallocate"):
            return os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    zeros = memoryview(bytes(min(size, _ZEROS_AT_ONCE)))
    for start in range(0, size, _ZEROS_AT_ONCE):
        file.write(zeros[: size - start])
    file.flush()


def converted(array: Array, dtype: DTypeLike) -> Array:
    """A contiguous copy in another dtype, in which a value that is too large becomes infinite."""
    result = zeros_beside(array, array.shape, dtype)
    with np.errstate(over="ignore"):
        result[...] = array
    return result


def resized(array: Array, rows: int) -> Array:
    """An aligned copy with `rows` rows: cut short, or filled up with zeros."""
    result = zeros_beside(array, (rows, *array.shape[1:]), array.dtype)
    result[: len(array)] = array[:rows]
    return result


def grown(capacity: int, needed: int) -> int:
    """The next capacity. Steps of an eighth copy each row about nine times, and waste little."""
    return max(needed, capacity + capacity // 8)
