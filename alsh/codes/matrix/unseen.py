"""Codes for rows that an embedding has not seen, from their similarities to its columns.

A few known entries do not determine hundreds of bits, and a code fitted to them alone misplaces the
other columns. So the row is first completed, by taking it for a Gaussian with the mean and the
covariance of the rows that the embedding estimates. Its code is then fitted to the whole row.
"""

import numpy as np

from alsh.codes.matrix.annealing import BLOCK, hardening
from alsh.kernels.fitting.relaxation import relax_rows
from alsh.support.checks import Array

SWEEPS = 100  # within the range that `embed` uses
MAX_FLIP_SWEEPS = 60
# The variance of what the covariance leaves unexplained, as shares of an entry's variance. Each row
# takes the one under which its known entries are likeliest.
NOISES = np.geomspace(1e-3, 10, 13)


def fit_rows(goals: Array, rows: Array, columns: Array) -> Array:
    """Signs whose products with `columns` are near `goals`, which has NaN for unknown entries.

    `rows` and `columns` are the embedding's codes, as float32 signs.
    """
    residual = _completed(goals, rows, columns).astype(np.float32)
    codes = np.zeros((len(goals), rows.shape[1]), np.float32)
    blocks = [slice(start, start + BLOCK) for start in range(0, rows.shape[1], BLOCK)]
    grams = [columns[:, block].T @ columns[:, block] for block in blocks]

    def sweep(hardness: float) -> int:
        left, moves = residual - codes @ columns.T, 0
        for block, gram in zip(blocks, grams, strict=True):
            moved = codes[:, block].copy()
            moves += relax_rows(moved, left @ columns[:, block], gram, hardness)
            left -= (moved - codes[:, block]) @ columns[:, block].T
            codes[:, block] = moved
        return moves

    for hardness in hardening(codes, SWEEPS):
        sweep(hardness)
    for _ in range(MAX_FLIP_SWEEPS):
        if not sweep(1.0):
            break
    return codes


def _completed(goals: Array, rows: Array, columns: Array) -> Array:
    """`goals`, with each unknown entry at its expected value given the rest of its row."""
    known = ~np.isnan(goals)
    if known.all():
        return goals
    mean_code = rows.mean(axis=0, dtype=np.float64)
    mean = columns @ mean_code
    # The covariance of the estimated rows is `factors @ factors.T`.
    root = np.asarray(np.linalg.qr(rows - mean_code, mode="r"))
    factors = columns @ root.T / len(rows) ** 0.5
    noises = NOISES * (np.square(factors).sum(axis=1).mean() or 1)
    completed = goals.copy()
    patterns, pattern_of = np.unique(known, axis=0, return_inverse=True)
    for number, seen in enumerate(patterns):
        members = np.flatnonzero(pattern_of.ravel() == number)
        misses = goals[np.ix_(members, seen)] - mean[seen]
        left, values, right = np.linalg.svd(factors[seen], full_matrices=False)
        along = misses @ left
        outside = np.square(misses - along @ left.T).sum(axis=1, keepdims=True)
        variances = values**2 + noises[:, None]
        surprise = along**2 @ (1 / variances).T + outside / noises
        surprise += np.log(variances).sum(axis=1) + (len(left) - len(values)) * np.log(noises)
        position = (along * values / variances[surprise.argmin(axis=1)]) @ right
        completed[np.ix_(members, ~seen)] = mean[~seen] + position @ factors[~seen].T
    return completed
