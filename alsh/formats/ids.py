"""Lists of ids, and of (query, id) pairs, as filters use them."""

import os

import numpy as np

from alsh.formats.arrays import read_npy
from alsh.formats.columns import as_id
from alsh.formats.guards import as_file, suffix_of
from alsh.formats.records import Choices
from alsh.formats.table import Table
from alsh.support.checks import Array, as_ids


def read_ids(path: str) -> Array:
    """The int64 ids in a .npy or a text file, as a matrix of one or two columns."""
    if os.path.isfile(path) and not os.path.getsize(path):
        return np.empty((0, 1), np.int64)
    if suffix_of(as_file(path)) == "npy":
        array = read_npy(path)
        if array.ndim == 0 or array.shape[1:] not in ((), (1,), (2,)):
            raise ValueError(f"{path} has shape {array.shape}; expected one or two columns of ids")
        return as_ids(array.ravel(), path).reshape(-1, 2 if array.shape[1:] == (2,) else 1)
    table = Table(path, Choices())
    width = table.usual_width()
    if width > 2:
        raise ValueError(f"{path} has {width} columns; expected an id, or a query and an id")
    ids = []
    for batch in table.batches(width, width):
        for line, row in batch:
            for cell in row[:width]:
                if (number := as_id(cell.strip())) is None:
                    raise ValueError(
                        f"{path}, line {line} has {cell!r:.60}; expected an id from 0 to 2**63 - 1"
                    )
                ids.append(number)
    return np.array(ids, np.int64).reshape(-1, width)
