"""Packed codes as callers hand them in."""

from typing import Any

import numpy as np

from alsh.support.checks import Array, as_array, as_integer, readonly

MAX_BITS = 65_536
NO_DISTANCE = 2**31 - 1  # in a search's missing places


def as_codes(value: Any, name: str, bits: int | None) -> tuple[Array, int]:
    """`value` as read-only rows of uint8, and their length: `bits`, or else all that they hold."""
    if bits is not None:
        bits = as_integer(bits, "bits", most=MAX_BITS)
    array = as_array(value, name)
    if array.shape == (0,) and bits is not None:
        array = array.reshape(0, (bits + 7) // 8)
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(f"{name} has shape {array.shape}; expected 2 dimensions (rows, bytes)")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(
            f"{name} has dtype {array.dtype}; expected packed bytes, as numpy.packbits returns"
        )
    width = array.shape[1]
    if bits is None and 8 * width > MAX_BITS:
        raise ValueError(f"{name} has rows of {8 * width:,} bits; expected at most {MAX_BITS:,}")
    bits = bits or 8 * width
    if width != (bits + 7) // 8:
        raise ValueError(
            f"{name} has rows of {width} bytes; expected {(bits + 7) // 8}, for {bits} bits"
        )
    if array.size and array.itemsize > 1 and (array.min() < 0 or array.max() > 255):
        row, column = np.argwhere((array < 0) | (array > 255))[0]
        raise ValueError(
            f"{name} has {array[row, column]} in row {row}; expected bytes, from 0 to 255 "
            "(wider words can be passed as .view(numpy.uint8))"
        )
    codes = readonly(array.astype(np.uint8, copy=False))
    if bits % 8 and (stray := np.flatnonzero(codes[:, -1] & (0xFF >> bits % 8))).size:
        raise ValueError(
            f"{name} has a bit set beyond the first {bits} in row {stray[0]}; expected the last "
            "byte to end in zeros, as numpy.packbits leaves it"
        )
    return codes, bits
