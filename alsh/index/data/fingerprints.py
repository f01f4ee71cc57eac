"""The table by which a query finds an item that it equals, however little it searches."""

import numpy as np

from alsh.index.data.store import VectorStore
from alsh.kernels.common.fingerprints import enter_fingerprints, fingerprints
from alsh.kernels.common.scoring import INNER_PRODUCT
from alsh.support.checks import Array, readonly

_ROOM = 1.6  # entries for each item, which leaves room for those that come before the next repack
_SPAN = 4096


def keys_of(vectors: VectorStore) -> Array:
    """The fingerprint of each row."""
    keys, halves = np.empty(len(vectors), np.int64), vectors.row_bytes(1) == 2
    for start in range(0, len(vectors), _SPAN):
        span = slice(start, start + _SPAN)
        keys[span] = fingerprints(readonly(vectors.read(span)), halves)
    return keys


def fingerprint_table(vectors: VectorStore, slots: Array) -> Array:
    """A table of the rows, in these slots. By inner product an item need not be its own best
    answer, and without vectors it cannot be scored, so there the table is empty."""
    if vectors.metric == INNER_PRODUCT or not len(vectors):
        return np.empty(0, np.int64)
    table = np.full(int(_ROOM * len(vectors)) + 1, -1)
    enter_fingerprints(table, keys_of(vectors), slots[: len(vectors)].astype(np.int64))
    return table
