"""Refining codes one bit at a time."""

import numpy as np

from alsh.kernels.common.lanes import lanes_at_least, load, splat, total, trailing_zeros
from alsh.kernels.common.structs import FloatPtr, Real
from alsh.kernels.jit import pointer_kernel, step
from alsh.support.arrays import Matrix, Reals


@step
def _dot(left: FloatPtr, right: FloatPtr, bits: int) -> Real:
    sums, whole = splat(np.float32(0), 16), bits & -16
    for start in range(0, whole, 16):
        sums = sums + load(left, start, 16) * load(right, start, 16)
    value = total(sums)
    for place in range(whole, bits):
        value += left[place] * right[place]
    return value


@step
def _next_flip(
    code: FloatPtr,
    target: FloatPtr,
    echo: FloatPtr,
    own: FloatPtr,
    scale: Real,
    bit: int,
    bits: int,
) -> int:
    """The first bit from `bit` on whose flip lowers the error, or the length of the code."""
    scales, zero = splat(np.float32(scale), 16), splat(np.float32(0), 16)
    while bit + 16 <= bits:
        pulls = (load(target, bit, 16) - scales * load(echo, bit, 16)) * load(code, bit, 16)
        gaining = lanes_at_least(pulls + scales * load(own, bit, 16), zero) ^ 0xFFFF
        if gaining:
            return bit + trailing_zeros(gaining)
        bit += 16
    while bit < bits and (target[bit] - scale * echo[bit]) * code[bit] + scale * own[bit] >= 0:
        bit += 1
    return bit


def flip_bits(signs: Matrix, targets: Matrix, echoes: Matrix, gram: Matrix, sweeps: int) -> Reals:
    """Lower `|t - s * (b @ W)|²` for each row b of ±1, by single flips in place. Returns each s.

    `targets` is t @ W.T, `gram` is W @ W.T, and `echoes` is b @ gram, which is kept up to date.
    """
    scales, gram = np.zeros(len(signs), np.float32), np.ascontiguousarray(gram)
    flip_rows(signs, *signs.shape, targets, echoes, gram, gram.diagonal().copy(), sweeps, scales)
    return scales


@pointer_kernel
def flip_rows(
    signs: FloatPtr,
    count: int,
    bits: int,
    targets: FloatPtr,
    echoes: FloatPtr,
    gram: FloatPtr,
    own: FloatPtr,
    sweeps: int,
    scales: FloatPtr,
) -> None:
    """`flip_bits`, with the diagonal of `gram` as `own`."""
    for row in range(count):
        code, target, echo = signs[row * bits :], targets[row * bits :], echoes[row * bits :]
        flipped = True
        for sweep in range(sweeps + 1):
            agreement, energy = _dot(target, code, bits), _dot(echo, code, bits)
            scale = agreement / energy if agreement > 0 and energy > 0 else np.float32(0)
            scales[row] = scale
            if sweep == sweeps or not flipped:
                break
            bit = _next_flip(code, target, echo, own, scale, 0, bits)
            flipped = bit < bits
            while bit < bits:
                code[bit] = -code[bit]
                change, coupling = np.float32(2) * code[bit], gram[bit * bits :]
                for other in range(bits):
                    echo[other] += change * coupling[other]
                bit = _next_flip(code, target, echo, own, scale, bit + 1, bits)
