"""Letting the bits of a code settle against each other."""

import numpy as np

from alsh.kernels.jit import kernel
from alsh.support.checks import Array


@kernel
def settle_signs(signs: Array, fields: Array, couplings: Array, sweeps: int) -> None:
    """Raise `b·t - b·couplings·b / 2` for each row b of ±1, by single flips in place.

    `fields` is `t - b @ couplings`, and is kept up to date. The couplings are symmetric, with
    zeros on the diagonal, so a flip gains exactly when a bit opposes its field.
    """
    count, bits = signs.shape
    for row in range(count):
        code, field = signs[row], fields[row]
        for _ in range(sweeps):
            flipped = False
            for bit in range(bits):
                if field[bit] * code[bit] < 0:
                    code[bit] = -code[bit]
                    change, coupling = np.float32(2) * code[bit], couplings[bit]
                    for other in range(bits):
                        field[other] -= change * coupling[other]
                    flipped = True
            if not flipped:
                break
