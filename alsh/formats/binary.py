"""The raw formats of TEXMEX (.fvecs and kin) and of DiskANN and big-ann (.fbin and kin)."""

import os

import numpy as np

from alsh.formats.guards import require_held
from alsh.support.checks import Array

VECS = {"fvecs": "<f4", "ivecs": "<i4", "bvecs": "u1"}  # each row begins with its width
BINS = {"fbin": "<f4", "f16bin": "<f2", "ibin": "<i4", "u8bin": "u1", "i8bin": "i1"}


def map_raw(path: str, kind: str) -> Array:
    """The file's matrix, mapped."""
    dtype, size = np.dtype((VECS | BINS)[kind]), os.path.getsize(path)
    require_held(path, 4 if kind in VECS else 8, size)
    data = np.memmap(path, np.uint8, "r")
    if kind in BINS:
        count, width = data[:8].view("<u4").tolist()
        require_held(path, claimed := count * width * dtype.itemsize, held := size - 8)
        # A file of true neighbours may follow their ids with as many float32 distances.
        if held != claimed and not (kind == "ibin" and held == 2 * claimed):
            raise ValueError(
                f"{path} has {held:,} bytes of data; expected {claimed:,}, by its header"
            )
        return data[8 : 8 + claimed].view(dtype).reshape(count, width)
    width = data[:4].view("<u4").item()
    require_held(path, stride := 4 + width * dtype.itemsize, size)
    if size % stride:
        raise ValueError(f"{path} is truncated, or is not .{kind}: it ends within a row")
    rows = data.reshape(-1, stride)
    if len(odd := np.flatnonzero((widths := rows[:, :4].view("<i4")[:, 0]) != width)):
        raise ValueError(f"{path} gives row {odd[0]} the width {widths[odd[0]]}; expected {width}")
    return rows[:, 4:].view(dtype)
