"""A hash table from vectors to slots, by which a query finds an item that it equals.

An entry has a vector's fingerprint in its upper half and the slot in its lower, or is -1. It only
names a candidate to score, so one that is out of date does no harm.
"""

from typing import Any

import numpy as np

from alsh.kernels.common.lanes import lane_numbers, like, load, reinterpret, splat, total
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

_MAX_COPIES = 8  # entries with one fingerprint, so that duplicates do not make the table slow
_FIRST, _SECOND = 0x2C1B3C6D, 0x297A2D39  # odd multipliers that mix well
_DROPPED = 13  # the bits of a float32 that float16 lacks
_LEAST_EXPONENT = 127 - 14  # under it float16 has fewer bits still, so such values count as 0


@step
def _mixed(values: Any, places: Any, halves: bool, ones: Any) -> Any:
    """Each value's share of a fingerprint. `ones` has a 1 in as many lanes."""
    zero = reinterpret(ones - ones, np.float32)
    words = reinterpret(values + zero, np.int32)  # which turns -0 into 0
    if halves:
        shift = like(ones, _DROPPED)
        words = (words + like(ones, (1 << _DROPPED - 1) - 1) + (words >> shift & ones)) >> shift
        small = ((words >> like(ones, 10) & like(ones, 255)) - like(ones, _LEAST_EXPONENT)) >> like(
            ones, 31
        )
        words = words & (small - ones)
    words = (words ^ places * like(ones, _SECOND)) * like(ones, _FIRST)
    words = (words ^ words >> like(ones, 15)) * like(ones, _SECOND)
    return words ^ words >> like(ones, 13)


@step
def fingerprint(vector: Array, halves: bool) -> int:
    """31 bits that are the same for equal float32 vectors, or with `halves` for those that are
    equal once rounded to float16."""
    sums, whole = splat(np.int32(0), 16), len(vector) - len(vector) % 16
    for at in range(0, whole, 16):
        places = lane_numbers(16) + splat(np.int32(at), 16)
        sums = sums + _mixed(load(vector, at, 16), places, halves, splat(np.int32(1), 16))
    value: Any = np.int64(total(sums))
    for at in range(whole, len(vector)):
        value += total(
            _mixed(load(vector, at, 1), splat(np.int32(at), 1), halves, splat(np.int32(1), 1))
        )
    return value & 0x7FFFFFFF


@step
def home(table: Array, key: int) -> int:
    return key * len(table) >> 31


@kernel
def fingerprints(vectors: Array, halves: bool) -> Array:
    keys = np.empty(len(vectors), np.int64)
    for row in range(len(vectors)):
        keys[row] = fingerprint(vectors[row], halves)
    return keys


@kernel
def enter_fingerprints(table: Array, keys: Array, slots: Array) -> None:
    """Enter each slot under its key. The newest copies come first, and push out the oldest."""
    for index in range(len(keys)):
        entry, place, copies = keys[index] << 32 | slots[index], home(table, keys[index]), 0
        for _ in range(len(table)):
            if table[place] < 0 or table[place] >> 32 == keys[index]:
                table[place], entry, copies = entry, table[place], copies + 1
                if entry < 0 or copies == _MAX_COPIES:
                    break
            place = place + 1 if place + 1 < len(table) else 0
