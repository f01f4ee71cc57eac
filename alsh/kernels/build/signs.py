"""Packing signs into codes, and codes into the planes of a block."""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.jit import kernel
from alsh.support.checks import Array


@kernel
def pack_signs(values: Array) -> Array:
    """`numpy.packbits(values > 0, axis=1)`, without the matrix of booleans."""
    count, bits = values.shape
    codes = np.zeros((count, (bits + 7) // 8), np.uint8)
    for row in range(count):
        for byte in range(bits // 8):
            packed = 0
            for place in range(8):
                packed |= int(values[row, 8 * byte + place] > 0) << (7 - place)
            codes[row, byte] = packed
        for bit in range(bits - bits % 8, bits):
            codes[row, bit // 8] |= int(values[row, bit] > 0) << (7 - bit % 8)
    return codes


@kernel
def write_planes(planes: Array, slots: Array, codes: Array) -> None:
    """Put each packed code in its slot of (blocks, bits + 1, WORDS), and a 1 in the last plane."""
    for row in range(len(slots)):
        block, word, place = slots[row] // BLOCK, slots[row] // 64 % WORDS, slots[row] % 64
        for bit in range(planes.shape[1] - 1):
            value = np.int64(codes[row, bit >> 3] >> (7 - (bit & 7))) & 1
            planes[block, bit, word] = planes[block, bit, word] & ~(1 << place) | value << place
        planes[block, -1, word] |= 1 << place
