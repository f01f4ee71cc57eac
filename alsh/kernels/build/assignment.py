"""Assigning items to cells of limited size."""

import numpy as np

from alsh.kernels.common.heaps import replace_worst, sort_best_first
from alsh.kernels.common.lanes import lanes_at_least, largest, load, maximum, splat, trailing_zeros
from alsh.kernels.common.structs import DoublePtr, FloatPtr, Int64Ptr, Real
from alsh.kernels.jit import pointer_kernel, step
from alsh.support.arrays import Cells, Matrix, Reals, Rows, Vectors


def best_columns(products: Matrix, offsets: Reals, count: int) -> tuple[Matrix, Cells]:
    """The `count` largest of `products + offsets` in each row, best first, and their columns."""
    values = np.full((len(products), count), -np.inf, np.float32)
    columns = np.zeros((len(products), count), np.int64)
    products, offsets = (np.ascontiguousarray(one, np.float32) for one in (products, offsets))
    _keep_best(products, *products.shape, offsets, count, values, columns)
    return values, columns


@step
def _floor(products: FloatPtr, offsets: FloatPtr, width: int) -> Real:
    """A value that 8 of a row's sums reach: the least of the 8 lanes' maxima."""
    best = splat(np.float32(-np.inf), 8)
    for start in range(0, width - 7, 8):
        best = maximum(best, load(products, start, 8) + load(offsets, start, 8))
    return -largest(splat(np.float32(0), 8) - best)


@pointer_kernel
def _keep_best(
    products: FloatPtr,
    rows: int,
    width: int,
    offsets: FloatPtr,
    count: int,
    values: FloatPtr,
    columns: Int64Ptr,
) -> None:
    for row in range(rows):
        own, kept, labels = products[row * width :], values[row * count :], columns[row * count :]
        floor = _floor(own, offsets, width) if count <= 8 else kept[0]
        for start in range(0, width, 8):
            passed = (1 << min(8, width - start)) - 1
            if start + 8 <= width:
                sums = load(own, start, 8) + load(offsets, start, 8)
                passed = lanes_at_least(sums, splat(max(floor, kept[0]), 8))
            while passed:
                column = start + trailing_zeros(passed)
                passed &= passed - 1
                value = own[column] + offsets[column]
                if value > kept[0]:
                    replace_worst(kept, labels, count, value, column)
        sort_best_first(kept, labels, count)


def auction(values: Matrix, cells: Cells, room: Rows, increment: float) -> Cells:
    """Give each item one of its `cells`, within their `room`, for nearly the largest total value.

    Items outbid each other for places in a full cell, by at least `increment`. One that would gain
    less than from its last choice at no price drops out and gets -1.
    """
    starts, prices = np.append(0, np.cumsum(room)), np.where(room > 0, 0.0, np.inf)
    bids, holders, chosen = np.zeros(starts[-1]), np.full(starts[-1], -1), np.full(len(values), -1)
    cells = np.ascontiguousarray(cells, np.int64)
    _bid(values, cells, *values.shape, increment, starts, prices, bids, holders, chosen)
    return chosen


@pointer_kernel
def _bid(
    values: FloatPtr,
    cells: Int64Ptr,
    count: int,
    choices: int,
    increment: float,
    starts: Int64Ptr,
    prices: DoublePtr,
    bids: DoublePtr,
    holders: Int64Ptr,
    chosen: Int64Ptr,
) -> None:
    """Each cell has a heap of `bids` and their `holders`, from its start to the next."""
    for first in range(count):
        item = first
        while item >= 0:
            best = second = np.float64(values[(item + 1) * choices - 1]) - increment
            cell = -1
            for place in range(item * choices, (item + 1) * choices):
                gain = values[place] - prices[cells[place]]
                if gain > best:
                    cell, best, second = cells[place], gain, best
                elif gain > second:
                    second = gain
            chosen[item] = cell
            if cell < 0:
                break
            start, stop = starts[cell], starts[cell + 1]
            outbid = holders[start]
            bid = prices[cell] + best - second + increment
            replace_worst(bids[start:], holders[start:], stop - start, bid, item)
            prices[cell] = bids[start]
            item = outbid


def cell_sums(rows: Vectors, cells: Cells, count: int) -> Matrix:
    """The sum of the rows in each of `count` cells."""
    sums = np.zeros((count, rows.shape[1]))
    _add_rows(np.ascontiguousarray(rows), *rows.shape, np.ascontiguousarray(cells, np.int64), sums)
    return sums


@pointer_kernel
def _add_rows(rows: FloatPtr, count: int, width: int, cells: Int64Ptr, sums: DoublePtr) -> None:
    for row in range(count):
        values, own = rows[row * width :], sums[cells[row] * width :]
        for column in range(width):
            own[column] += values[column]
