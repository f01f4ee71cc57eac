"""A hash table from vectors to slots, by which a query finds an item that it equals.

An entry has a vector's fingerprint in its upper half and the slot in its lower, or is -1. It only
names a candidate to score, so one that is out of date does no harm.
"""

import numpy as np

from alsh.kernels.common.lanes import (
    lane_numbers,
    load_first,
    reinterpret,
    splat,
    total,
    where_bits,
)
from alsh.kernels.common.scoring import Lanes
from alsh.kernels.common.structs import FloatPtr, Int64Ptr, real
from alsh.kernels.jit import pointer_kernel, stage, step

_MAX_COPIES = 8  # entries with one fingerprint, so that duplicates do not make the table slow
_FIRST, _SECOND = 0x2C1B3C6D, 0x297A2D39  # odd multipliers that mix well
_DROPPED = 13  # the bits of a float32 that float16 lacks
_LEAST_EXPONENT = 127 - 14  # under it float16 has fewer bits still, so such values count as 0


@step
def _all(value: int) -> Lanes:
    return splat(np.int32(value), 16)


@stage
def fingerprint(vector: FloatPtr, dimensions: int, halves: bool) -> int:
    """31 bits that are the same for equal float32 vectors, or with `halves` for those that are
    equal once rounded to float16."""
    sums = _all(0)
    for at in range(0, dimensions, 16):
        values = load_first(vector, at, dimensions - at, np.float32) + splat(real(0), 16)  # no -0
        words = reinterpret(values, np.int32)
        if halves:
            odd = words >> _all(_DROPPED) & _all(1)
            words = (words + _all((1 << _DROPPED - 1) - 1) + odd) >> _all(_DROPPED)
            small = ((words >> _all(10) & _all(255)) - _all(_LEAST_EXPONENT)) >> _all(31)
            words = words & (small - _all(1))
        words = (words ^ (lane_numbers(16) + _all(at)) * _all(_SECOND)) * _all(_FIRST)
        words = (words ^ words >> _all(15)) * _all(_SECOND)
        words = words ^ words >> _all(13)
        sums = sums + where_bits((1 << min(dimensions - at, 16)) - 1, words, _all(0))
    return total(sums) & 0x7FFFFFFF


@step
def home(size: int, key: int) -> int:
    return key * size >> 31


@pointer_kernel
def write_fingerprints(
    vectors: FloatPtr, count: int, dimensions: int, halves: bool, keys: Int64Ptr
) -> None:
    for row in range(count):
        keys[row] = fingerprint(vectors[row * dimensions :], dimensions, halves)


@pointer_kernel
def enter_fingerprints(
    table: Int64Ptr, size: int, keys: Int64Ptr, slots: Int64Ptr, count: int
) -> None:
    """Enter each slot under its key. The newest copies come first, and push out the oldest."""
    for index in range(count):
        entry, place, copies = keys[index] << 32 | slots[index], home(size, keys[index]), 0
        for _ in range(size):
            if table[place] < 0 or table[place] >> 32 == keys[index]:
                table[place], entry, copies = entry, table[place], copies + 1
                if entry < 0 or copies == _MAX_COPIES:
                    break
            place = place + 1 if place + 1 < size else 0
