"""Coordinate descent on the codes of a matrix, one bit at a time.

Codes are float32 rows in [-1, 1]. Against codes C and targets t, a code r has the squared error
`|t|² - 2 r·pull + rᵀ gram r`, with `pull = Cᵀt` and `gram = CᵀC`. To that is added
`hardness * Σ gram[k, k] (1 - r[k]²)`, which is nothing for signs. At hardness 1 every bit goes to
±1, and a sweep flips exactly those bits whose flip lowers the error.
"""

import numpy as np

from alsh.kernels.common.lanes import load, splat, total
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

LANES = 16


@step
def _best_value(value: float, force: float, stiffness: float, hardness: float) -> np.float32:
    """A bit's best value, given its entry of `pull - gram @ code` and of gram's diagonal."""
    drive, resistance = force + value * stiffness, (1 - hardness) * stiffness
    if abs(drive) < resistance:
        return np.float32(drive / resistance)
    return np.float32(1.0 if drive > 0 or (drive == 0 and value >= 0) else -1.0)


@step
def _sweep(code: Array, force: Array, gram: Array, hardness: float) -> int:
    """Give each bit in turn its best value. `force` is kept at `pull - gram @ code`."""
    moves = 0
    for bit in range(len(code)):
        best = _best_value(code[bit], force[bit], gram[bit, bit], hardness)
        change = best - code[bit]
        if change:
            for other in range(len(code)):
                force[other] -= change * gram[bit, other]
            code[bit] = best
            moves += 1
    return moves


@step
def _add_outer(gram: Array, code: Array, sign: float) -> None:
    for bit in range(len(code)):
        factor = np.float32(sign) * code[bit]
        for other in range(len(code)):
            gram[bit, other] += factor * code[other]


@kernel
def relax_rows(codes: Array, forces: Array, gram: Array, hardness: float) -> int:
    """Sweep each code once, in place, against fixed codes. Returns how many bits moved.

    `forces` is `pulls - codes @ gram`, and is used up.
    """
    moves = 0
    for row in range(len(codes)):
        moves += _sweep(codes[row], forces[row], gram, hardness)
    return moves


@kernel
def relax_shared(codes: Array, pulls: Array, gram: Array, hardness: float, targets: Array) -> int:
    """The same where rows and columns share their codes, so each move shifts the other side too.

    `targets` is symmetric with a zero diagonal. `pulls` is `codes.T @ targets` and `gram` is
    `codes.T @ codes`; both are kept up to date.
    """
    count, bits = codes.shape
    force, before = np.empty(bits, np.float32), np.empty(bits, np.float32)
    moves = 0
    for row in range(count):
        for bit in range(bits):
            force[bit], before[bit] = pulls[bit, row], codes[row, bit]
        _add_outer(gram, before, -1.0)
        for bit in range(bits):
            for other in range(bits):
                force[other] -= before[bit] * gram[bit, other]
        moves += _sweep(codes[row], force, gram, hardness)
        _add_outer(gram, codes[row], 1.0)
        for bit in range(bits):
            change = codes[row, bit] - before[bit]
            if change:
                for other in range(count):
                    pulls[bit, other] += change * targets[row, other]
    return moves


@kernel
def relax_known(
    codes: Array, others: Array, goals: Array, weights: Array, hardness: float, shared: bool
) -> int:
    """Sweep each code once, where each entry's squared error has a weight: 0 if it is unknown.

    `others` has a row for each bit of the opposite codes. It, `goals` and `weights` are padded with
    zeros to a multiple of LANES columns. If the codes are `shared`, `others` is kept up to date and
    the diagonal has no weight.
    """
    residual, moves = np.empty(others.shape[1], np.float32), 0
    for row in range(len(codes)):
        residual[:] = goals[row]
        for bit in range(len(others)):
            _subtract(residual, codes[row, bit], others[bit])
        for bit in range(len(others)):
            force, stiffness = _weighted_sums(others[bit], weights[row], residual)
            best = _best_value(codes[row, bit], force, stiffness, hardness)
            change = best - codes[row, bit]
            if change:
                _subtract(residual, change, others[bit])
                codes[row, bit] = best
                moves += 1
                if shared:
                    others[bit, row] = best
    return moves


@step
def _weighted_sums(other: Array, weights: Array, residual: Array) -> tuple[float, float]:
    force, stiffness = splat(np.float32(0), LANES), splat(np.float32(0), LANES)
    for place in range(0, len(other), LANES):
        values = load(other, place, LANES)
        weighted = values * load(weights, place, LANES)
        force = force + weighted * load(residual, place, LANES)
        stiffness = stiffness + weighted * values
    return total(force), total(stiffness)


@step
def _subtract(values: Array, factor: float, other: Array) -> None:
    for place in range(len(values)):
        values[place] -= factor * other[place]
