"""Assigning items to cells of limited size."""

import numpy as np

from alsh.kernels.common.heaps import replace_worst, sort_best_first
from alsh.kernels.common.lanes import lanes_at_least, largest, load, maximum, splat, trailing_zeros
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array


@step
def _floor(products: Array, offsets: Array, row: int) -> np.float32:
    """A value that 8 of the row's sums reach: the least of the 8 lanes' maxima."""
    width = products.shape[1]
    best = splat(np.float32(-np.inf), 8)
    for start in range(0, width - 7, 8):
        best = maximum(best, load(products, row * width + start, 8) + load(offsets, start, 8))
    return -largest(splat(np.float32(0), 8) - best)


@kernel
def best_columns(products: Array, offsets: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest of `products + offsets` in each row, best first, and their columns."""
    values = np.full((len(products), count), -np.inf, np.float32)
    columns = np.zeros((len(products), count), np.int32)
    width = products.shape[1]
    for row in range(len(products)):
        kept, labels = values[row], columns[row]
        floor = _floor(products, offsets, row) if count <= 8 else kept[0]
        for start in range(0, width, 8):
            passed = (1 << min(8, width - start)) - 1
            if start + 8 <= width:
                sums = load(products, row * width + start, 8) + load(offsets, start, 8)
                passed = lanes_at_least(sums, splat(max(floor, kept[0]), 8))
            while passed:
                column = start + trailing_zeros(passed)
                passed &= passed - 1
                value = products[row, column] + offsets[column]
                if value > kept[0]:
                    replace_worst(kept, labels, count, value, column)
        sort_best_first(kept, labels, count)
    return values, columns


@kernel
def auction(values: Array, cells: Array, room: Array, increment: float) -> Array:
    """Give each item one of its `cells`, within their `room`, for nearly the largest total value.

    Items outbid each other for places in a full cell, by at least `increment`. One that would gain
    less than from its last choice at no price drops out and gets -1.
    """
    starts, prices = np.zeros(len(room) + 1, np.int64), np.zeros(len(room), np.float64)
    for cell in range(len(room)):
        starts[cell + 1], prices[cell] = starts[cell] + room[cell], 0.0 if room[cell] else np.inf
    bids = np.zeros(starts[-1], np.float64)
    holders = np.full(starts[-1], -1, np.int64)
    chosen = np.full(len(values), -1, np.int64)
    for first in range(len(values)):
        item = first
        while item >= 0:
            best = second = np.float64(values[item, -1]) - increment
            cell = -1
            for choice in range(values.shape[1]):
                gain = values[item, choice] - prices[cells[item, choice]]
                if gain > best:
                    cell, best, second = cells[item, choice], gain, best
                elif gain > second:
                    second = gain
            chosen[item] = cell
            if cell < 0:
                break
            start, stop = starts[cell], starts[cell + 1]
            outbid = holders[start]
            bid = prices[cell] + best - second + increment
            replace_worst(bids[start:stop], holders[start:stop], stop - start, bid, item)
            prices[cell] = bids[start]
            item = outbid
    return chosen


@kernel
def cell_sums(rows: Array, cells: Array, count: int) -> Array:
    """The sum of the rows in each of `count` cells."""
    sums = np.zeros((count, rows.shape[1]), np.float64)
    for row in range(len(rows)):
        cell = cells[row]
        for column in range(rows.shape[1]):
            sums[cell, column] += rows[row, column]
    return sums
