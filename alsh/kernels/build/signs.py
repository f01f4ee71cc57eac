"""Packing signs into codes, and codes into the planes of a block."""

import numpy as np

from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.structs import BytePtr, Int64Ptr
from alsh.kernels.jit import kernel, pointer_kernel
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


@pointer_kernel
def write_planes(planes: Int64Ptr, bits: int, slots: Int64Ptr, codes: BytePtr, count: int) -> None:
    """Put each packed code in its slot of (blocks, bits + 1, WORDS), and a 1 in the last plane."""
    for row in range(count):
        slot, code = slots[row], codes[row * (bits + 7 >> 3) :]
        words, place = planes[slot // BLOCK * (bits + 1) * WORDS + slot // 64 % WORDS :], slot % 64
        for bit in range(bits):
            value = np.int64(code[bit >> 3] >> (7 - (bit & 7))) & 1
            words[bit * WORDS] = words[bit * WORDS] & ~(1 << place) | value << place
        words[bits * WORDS] |= 1 << place
