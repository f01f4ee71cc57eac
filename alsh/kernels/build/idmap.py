"""A hash table from ids to rows. It holds only rows, or -1; `ids[row]` is a row's key."""

import numpy as np

from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array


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
    """Each key's row, or -1."""
    rows = np.empty(len(keys), np.int64)
    for index in range(len(keys)):
        rows[index] = table[_place(table, ids, keys[index])]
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
