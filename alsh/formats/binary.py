"""The raw formats of TEXMEX (.fvecs and kin) and of DiskANN and big-ann (.fbin and kin)."""

import os
import struct

import numpy as np

from alsh.formats.guards import require_held, require_memory
from alsh.support.checks import Array

VECS = {"fvecs": "<f4", "ivecs": "<i4", "bvecs": "u1"}
BINS = {"fbin": "<f4", "f16bin": "<f2", "ibin": "<i4", "u8bin": "u1", "i8bin": "i1"}

_PIECE = 1 << 24


def read_vecs(path: str, kind: str) -> Array:
    """Rows that each begin with their width, as an int32."""
    dtype, size = np.dtype(VECS[kind]), os.path.getsize(path)
    with open(path, "rb") as file:
        width = int.from_bytes(file.read(4), "little", signed=True)
        if width < 1:
            raise ValueError(f"{path} gives row 0 the width {width}; expected at least 1")
        stride = 4 + width * dtype.itemsize
        require_held(path, stride, size)
        if size % stride:
            raise ValueError(
                f"{path} is truncated, or is not .{kind}: its {size:,} bytes are no whole number "
                f"of rows of width {width}"
            )
        require_memory(path, size)
        values = np.empty((size // stride, width), dtype)
        step = max(1, _PIECE // stride)
        file.seek(0)
        for start in range(0, len(values), step):
            rows = np.frombuffer(file.read(step * stride), np.uint8).reshape(-1, stride)
            widths = rows[:, :4].view("<i4")[:, 0]
            if len(odd := np.flatnonzero(widths != width)):
                raise ValueError(
                    f"{path} gives row {start + odd[0]} the width {widths[odd[0]]}; "
                    f"expected {width}, as in row 0"
                )
            values[start : start + step] = rows[:, 4:].view(dtype)
    return values


def read_bin(path: str, kind: str) -> Array:
    """The numbers of rows and of columns, as uint32, and then the values."""
    dtype, held = np.dtype(BINS[kind]), os.path.getsize(path) - 8
    if held < 0:
        raise ValueError(f"{path} is truncated: it ends within its header of 8 bytes")
    with open(path, "rb") as file:
        count, width = struct.unpack("<II", file.read(8))
        claimed = count * width * dtype.itemsize
        require_held(path, claimed, held)
        # A file of true neighbours may follow their ids with as many float32 distances.
        if held != claimed and not (kind == "ibin" and held == 2 * claimed):
            raise ValueError(
                f"{path} has {held:,} bytes of data; expected {claimed:,}, for the "
                f"{count:,} × {width:,} {dtype.name} values that its header lists"
            )
        return np.fromfile(file, dtype, count * width).reshape(count, width)
