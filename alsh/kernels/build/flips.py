"""Refining codes one bit at a time."""

import numpy as np

from alsh.kernels.jit import kernel
from alsh.support.checks import Array


@kernel
def flip_bits(signs: Array, targets: Array, echoes: Array, gram: Array, sweeps: int) -> Array:
    """Lower `|t - s * (b @ W)|²` for each row b of ±1, by single flips in place. Returns each s.

    `targets` is t @ W.T, `gram` is W @ W.T, and `echoes` is b @ gram, which is kept up to date.
    """
    count, bits = signs.shape
    scales = np.zeros(count, np.float32)
    for row in range(count):
        code, target, echo = signs[row], targets[row], echoes[row]
        flipped = True
        for sweep in range(sweeps + 1):
            agreement = energy = np.float32(0)
            for bit in range(bits):
                agreement += target[bit] * code[bit]
                energy += echo[bit] * code[bit]
            scale = agreement / energy if agreement > 0 and energy > 0 else np.float32(0)
            scales[row] = scale
            if sweep == sweeps or not flipped:
                break
            flipped = False
            for bit in range(bits):
                if (target[bit] - scale * echo[bit]) * code[bit] + scale * gram[bit, bit] < 0:
                    code[bit] = -code[bit]
                    change = np.float32(2) * code[bit]
                    for other in range(bits):
                        echo[other] += change * gram[bit, other]
                    flipped = True
    return scales
