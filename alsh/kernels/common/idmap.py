"""A hash table from ids to rows."""

import numpy as np

from alsh.kernels.common.structs import Int32Ptr, Int64Ptr, Struct, on_stack
from alsh.kernels.jit import pointer_kernel, stage, step

_TOGETHER = 1024  # keys, whose lines then stay in cache from one probe to the next


class IdTable(Struct):
    """`size` places that hold a row, or -1; `ids[row]` is a row's key. It is never full."""

    size: int
    rows: Int32Ptr
    ids: Int64Ptr


@step
def _home(table: IdTable, key: int) -> int:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64((mixed >> np.uint64(32)) * np.uint64(table.size) >> np.uint64(32)))


@step
def _after(table: IdTable, place: int) -> int:
    return place + 1 if place + 1 < table.size else 0


@stage
def look_up(table: IdTable, keys: Int64Ptr, count: int, rows: Int64Ptr) -> None:
    """Write each key's row, or -1. The table has room for at least one id.

    Many keys probe side by side, and those that go on are listed again. With no branch to
    mispredict, their reads overlap.
    """
    waiting, places = on_stack(np.int64, _TOGETHER), on_stack(np.int64, _TOGETHER)
    for start in range(0, count, _TOGETHER):
        left = min(_TOGETHER, count - start)
        for index in range(left):
            waiting[index], places[index] = start + index, _home(table, keys[start + index])
        while left:
            probing, left = left, 0
            for index in range(probing):
                number, place = waiting[index], places[index]
                row = rows[number] = table.rows[place]
                waiting[left], places[left] = number, _after(table, place)
                left += (row >= 0) & (table.ids[max(row, 0)] != keys[number])


@pointer_kernel
def find_rows(table: IdTable, keys: Int64Ptr, count: int, rows: Int64Ptr) -> None:
    look_up(table, keys, count, rows)


@pointer_kernel
def change_rows(table: IdTable, rows: Int64Ptr, count: int, entering: bool) -> None:
    """Make each row the one that its id leads to; or else forget it, and close its gap."""
    places, ids = table.rows, table.ids
    for index in range(count):
        key = ids[rows[index]]
        gap = _home(table, key)
        while places[gap] >= 0 and ids[places[gap]] != key:
            gap = _after(table, gap)
        place = _after(table, gap)
        while not entering and places[place] >= 0:
            home = _home(table, ids[places[place]])
            if (place - home) % table.size >= (place - gap) % table.size:
                places[gap], gap = places[place], place
            place = _after(table, place)
        places[gap] = rows[index] if entering else -1
