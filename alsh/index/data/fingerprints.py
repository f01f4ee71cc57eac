"""The table by which a query finds an item that it equals, however little it searches."""

import numpy as np

from alsh.index.data.store import VectorStore
from alsh.kernels.common.fingerprints import enter_fingerprints, write_fingerprints
from alsh.kernels.common.scoring import INNER_PRODUCT
from alsh.support.arrays import Ids, Slots
from alsh.support.checks import readonly

_ROOM = 1.6  # entries for each item, which leaves room for those that come before the next repack
_SPAN = 4096


def keys_of(vectors: VectorStore) -> Ids:
    """The fingerprint of each row."""
    keys, halves = np.empty(len(vectors), np.int64), vectors.row_bytes(1) == 2
    for start in range(0, len(vectors), _SPAN):
        rows = readonly(vectors.read(slice(start, start + _SPAN)))
        write_fingerprints(rows, *rows.shape, halves, keys[start:])
    return keys


def enter(table: Ids, keys: Ids, slots: Slots) -> None:
    """Enter each slot under its row's fingerprint."""
    enter_fingerprints(table, len(table), keys, slots.astype(np.int64), len(keys))


def fingerprint_table(vectors: VectorStore, slots: Slots) -> Ids:
    """A table of the rows, in these slots. By inner product an item need not be its own best
    answer, and without vectors it cannot be scored, so there the table is empty."""
    if vectors.metric == INNER_PRODUCT or not len(vectors):
        return np.empty(0, np.int64)
    table = np.full(int(_ROOM * len(vectors)) + 1, -1)
    enter(table, keys_of(vectors), slots)
    return table
