"""Arrays laid out for the kernels."""

import math

import numpy as np
from numpy.typing import DTypeLike

from alsh.support.checks import Array

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no SIMD load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def resized(array: Array, rows: int) -> Array:
    """An aligned copy with `rows` rows: cut short, or filled up with zeros."""
    result = aligned_zeros((rows, *array.shape[1:]), array.dtype)
    result[: len(array)] = array[:rows]
    return result


def grown(capacity: int, needed: int) -> int:
    """The next capacity. Steps of an eighth copy each row about nine times, and waste little."""
    return max(needed, capacity + capacity // 8)
