"""A lower bound on the α of every one-bit family, from any prices Y for the entries.

A family is a mixture of cuts uvᵀ with total weight α, so `⟨Y, Z + θ⟩ ≤ α · max uᵀYv`, and θ drops
out if Y sums to zero. The maximum is found by trying every u, in integers, so it is exact.
"""

import numpy as np

from alsh.kernels.fitting.cuts import TABLE_LANES, largest_pair
from alsh.support.checks import Array

MAX_WORK = 40 << 29  # sign vectors times columns: about a second, and 30 × 40 at most
PART_SIDE = 25  # such a part of a larger matrix is certified in a fraction of a second
TABLE_ROWS = 8  # the sums of this many rows, under all their signs, stay in the nearest cache
MAX_SUM = np.iinfo(np.int16).max


def can_enumerate(shape: tuple[int, ...]) -> bool:
    return max(shape) << (min(shape) - 1) <= MAX_WORK


def dearest_part(Z: Array, prices: Array) -> Array:
    """The few rows and columns with the highest prices. A bound for them holds for all of Z."""
    rows, columns = (np.argsort(-np.square(prices).sum(axis))[:PART_SIDE] for axis in (1, 0))
    return Z[np.ix_(rows, columns)]


def certified_lower(Z: Array, prices: Array, center: bool) -> float:
    """The bound, for a shape that `can_enumerate`."""
    if not prices.any():
        return 0.0
    if len(Z) > Z.shape[1]:
        Z, prices = Z.T, prices.T
    prices = prices - prices.mean() * center
    scale = MAX_SUM / _ceiling(prices)
    while _ceiling(Y := _whole(scale * prices, center)) > MAX_SUM - 1:
        scale *= 0.98
    return float(np.vdot(Y, Z)) / max(largest_cut(Y.astype(np.int16)), 1)


def _ceiling(Y: Array) -> float:
    """A number that no uᵀYv exceeds."""
    return float(min(np.abs(Y).sum(), np.linalg.norm(Y, 2) * Y.size**0.5))


def _whole(values: Array, center: bool) -> Array:
    """The nearest whole numbers; with `center`, the nearest that sum to zero."""
    whole = np.rint(values).ravel()
    excess = int(whole.sum()) * center
    furthest = np.argsort(np.sign(excess) * (values.ravel() - whole))[: abs(excess)]
    whole[furthest] -= np.sign(excess)
    return whole.reshape(values.shape)


def largest_cut(Y: Array) -> int:
    """`max uᵀYv` for int16 Y, if that fits int16. Given u, the best v takes the signs of uᵀY."""
    # u and -u give the same sum, so the first row keeps its sign.
    table = _signed_sums(np.zeros_like(Y[0]), Y[1 : TABLE_ROWS + 1])
    table = np.tile(table, (max(1, TABLE_LANES // len(table)), 1)).T.copy()
    rest = Y[TABLE_ROWS + 1 :]
    starts = _signed_sums(Y[0], rest[: len(rest) // 3])
    others = _signed_sums(np.zeros_like(Y[0]), rest[len(rest) // 3 :])
    return max(int(largest_pair(start + others, table)) for start in starts)


def _signed_sums(start: Array, rows: Array) -> Array:
    sums = start[None]
    for row in rows:
        sums = np.vstack([sums + row, sums - row])
    return sums
