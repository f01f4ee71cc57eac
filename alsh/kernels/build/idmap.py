"""A hash table from ids to rows. It holds only rows, or -1; `ids[row]` is a row's key."""

import numpy as np

from alsh.kernels.common.lanes import peek
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

_TOGETHER = 1024  # keys, whose lines then stay in cache from one probe to the next


@step
def _home(table: Array, key: int) -> np.int64:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64((mixed >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32))


@step
def _after(table: Array, place: int) -> int:
    return place + 1 if place + 1 < len(table) else 0


@step
def _place(table: Array, ids: Array, key: int) -> int:
    """Where `key` is, or would go. The table is never full."""
    place = _home(table, key)
    while table[place] >= 0 and ids[table[place]] != key:
        place = _after(table, place)
    return place


@kernel
def find_rows(table: Array, ids: Array, keys: Array) -> Array:
    """Each key's row, or -1.

    Many keys probe side by side, and those that go on are listed again. With no branch to
    mispredict, their reads overlap.
    """
    rows = np.empty(len(keys), np.int64)
    waiting, places = np.empty(_TOGETHER, np.int64), np.empty(_TOGETHER, np.int64)
    if not len(ids):
        rows[:] = -1
    for start in range(0, len(keys) if len(ids) else 0, _TOGETHER):
        count = min(_TOGETHER, len(keys) - start)
        for index in range(count):
            waiting[index], places[index] = start + index, _home(table, peek(keys, start + index))
        while count:
            left = 0
            for index in range(count):
                number, place = peek(waiting, index), peek(places, index)
                row = rows[np.uint64(number)] = peek(table, place)
                waiting[np.uint32(left)], places[np.uint32(left)] = number, _after(table, place)
                left += (row >= 0) & (peek(ids, max(row, 0)) != peek(keys, number))
            count = left
    return rows


@kernel
def enter_rows(table: Array, ids: Array, rows: Array) -> None:
    """Make each row the one that its id leads to."""
    for row in rows:
        table[_place(table, ids, ids[row])] = row


@kernel
def erase_rows(table: Array, ids: Array, rows: Array) -> None:
    """Forget rows that are in the table, and close the gaps that they leave."""
    for row in rows:
        gap = _place(table, ids, ids[row])
        place = _after(table, gap)
        while table[place] >= 0:
            home = _home(table, ids[table[place]])
            if (place - home) % len(table) >= (place - gap) % len(table):
                table[gap], gap = table[place], place
            place = _after(table, place)
        table[gap] = -1
