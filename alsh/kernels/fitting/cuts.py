"""Sums `uᵀYv` over sign vectors u and v: fitting weights to such cuts, and the largest of all."""

import numpy as np

from alsh.kernels.common.lanes import convert, load, maximum, splat, store, total
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

LANES = 16  # a residual and its column signs are padded with zeros to a multiple of this
TABLE_LANES = 32  # int16 sums that are taken side by side


@step
def _exchange(residual: Array, old: Array, old_columns: Array, new: Array, columns: Array) -> float:
    """Subtract the outer product of `old` and `old_columns`, and return `newᵀ residual columns`.

    One pass does both, as the time goes into reading the residual.
    """
    width, zeros = residual.shape[1], splat(np.float32(0), LANES)
    sums = zeros
    for place in range(0, width, LANES):
        leaving, down = convert(load(old_columns, place, LANES), np.float32), zeros
        for row in range(len(residual)):
            values = load(residual, row * width + place, LANES) - splat(old[row], LANES) * leaving
            store(residual, row * width + place, values)
            down = down + splat(new[row], LANES) * values
        sums = sums + down * convert(load(columns, place, LANES), np.float32)
    return total(sums)


@kernel
def weigh_cuts(
    residual: Array, cuts: tuple[Array, Array, Array], order: Array, cost: float, share: float
) -> None:
    """Give each cut in `order` the weight w ≥ 0 that minimises `cost * w + |residual|² / 2`.

    `cuts` holds the weights, and the int8 signs of the rows and of the columns. `residual` loses
    uvᵀ for each unit of weight. Its mean does not count if `share` is one over its number of
    entries, and does if `share` is 0.
    """
    weights, rows, columns = cuts
    mean = share * residual.astype(np.float64).sum()
    entries = len(residual) * np.count_nonzero(columns[:1])
    owed, signs = np.zeros(len(residual), np.float32), np.zeros(len(residual), np.float32)
    last = 0  # the cut whose change of weight, times its row signs, is still `owed` to the residual
    for cut in order:
        for row in range(len(signs)):
            signs[row] = rows[cut, row]
        balance = np.float64(rows[cut].sum() * columns[cut].sum())
        pull = _exchange(residual, owed, columns[last], signs, columns[cut]) - mean * balance
        curvature = entries - share * balance**2  # 0 for a constant, which the shift supplies
        change = max((pull - cost) / curvature, -weights[cut]) if curvature > 0.5 else 0.0
        weights[cut] += change
        mean -= share * balance * change
        for row in range(len(signs)):
            owed[row] = np.float32(change) * signs[row]
        last = cut
    if len(order):
        _exchange(residual, owed, columns[last], signs, columns[last])


@kernel
def largest_pair(firsts: Array, seconds: Array) -> int:
    """The largest `Σ|firsts[i] + seconds[:, j]|`. All is int16, and no such sum may overflow.

    `seconds` has a multiple of TABLE_LANES columns.
    """
    count, zeros = seconds.shape[1], splat(np.int16(0), TABLE_LANES)
    best = zeros
    for first in range(len(firsts)):
        for place in range(0, count, TABLE_LANES):
            sums = zeros
            for entry in range(len(seconds)):
                both = load(seconds, entry * count + place, TABLE_LANES)
                both = both + splat(firsts[first, entry], TABLE_LANES)
                sums = sums + maximum(both, zeros - both)
            best = maximum(best, sums)
    lanes = np.empty(TABLE_LANES, np.int16)
    store(lanes, 0, best)
    return lanes.max()
