"""Refining codes one bit at a time."""

import numpy as np

from alsh.kernels.common.lanes import lanes_at_least, load, splat, total, trailing_zeros
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array


@step
def _dot(left: Array, right: Array) -> np.float32:
    sums, whole = splat(np.float32(0), 16), len(left) - len(left) % 16
    for start in range(0, whole, 16):
        sums = sums + load(left, start, 16) * load(right, start, 16)
    value = total(sums)
    for place in range(whole, len(left)):
        value += left[place] * right[place]
    return value


@step
def _next_flip(code: Array, target: Array, echo: Array, own: Array, scale: float, bit: int) -> int:
    """The first bit from `bit` on whose flip lowers the error, or the length of the code."""
    scales, zero = splat(np.float32(scale), 16), splat(np.float32(0), 16)
    while bit + 16 <= len(code):
        pulls = (load(target, bit, 16) - scales * load(echo, bit, 16)) * load(code, bit, 16)
        gaining = lanes_at_least(pulls + scales * load(own, bit, 16), zero) ^ 0xFFFF
        if gaining:
            return bit + trailing_zeros(gaining)
        bit += 16
    while bit < len(code) and (target[bit] - scale * echo[bit]) * code[bit] + scale * own[bit] >= 0:
        bit += 1
    return bit


@kernel
def flip_bits(signs: Array, targets: Array, echoes: Array, gram: Array, sweeps: int) -> Array:
    """Lower `|t - s * (b @ W)|²` for each row b of ±1, by single flips in place. Returns each s.

    `targets` is t @ W.T, `gram` is W @ W.T, and `echoes` is b @ gram, which is kept up to date.
    """
    count, bits = signs.shape
    scales, own = np.zeros(count, np.float32), np.diag(gram)
    for row in range(count):
        code, target, echo = signs[row], targets[row], echoes[row]
        flipped = True
        for sweep in range(sweeps + 1):
            agreement, energy = _dot(target, code), _dot(echo, code)
            scale = agreement / energy if agreement > 0 and energy > 0 else np.float32(0)
            scales[row] = scale
            if sweep == sweeps or not flipped:
                break
            bit = _next_flip(code, target, echo, own, scale, 0)
            flipped = bit < bits
            while bit < bits:
                code[bit] = -code[bit]
                change, coupling = np.float32(2) * code[bit], gram[bit]
                for other in range(bits):
                    echo[other] += change * coupling[other]
                bit = _next_flip(code, target, echo, own, scale, bit + 1)
    return scales
