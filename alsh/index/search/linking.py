"""Finding the neighbours of items that are about to be added."""

import numpy as np

from alsh.index.data.neighbours import NewSketches, sketch
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.space import item_places
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import plain_request
from alsh.index.search.scan import Method, Scanner
from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array, readonly

_OLD, _NEW = 32, 16  # candidates among the items in the index, and among those added together
_SPAN = 2048  # new items of nearby slots, and so mostly of one cell, that are compared exactly


def sketch_new(
    scanner: Scanner,
    table: Table,
    vectors: VectorStore,
    slots: Array,
    params: SearchParams,
    threads: int,
) -> NewSketches:
    """The sketches of `vectors`, which will take these `slots`. `params` find their neighbours."""
    rows = readonly(vectors.read(slice(None)))
    values, factors = sketch(item_places(scanner.quantizer.space, rows), table.dimensions)
    candidates = slots.astype(np.int32)[:, None].repeat(_OLD + _NEW, axis=1)
    if len(scanner.blocks.sketches.lists) and len(slots):
        ids = scanner.search(plain_request(rows), _OLD, Method(params), threads)[1]
        found = scanner.blocks.slots[table.find(ids.ravel())].reshape(ids.shape)
        np.copyto(candidates[:, :_OLD], found, where=ids >= 0)
        for some in np.array_split(np.argsort(slots), -(-len(slots) // _SPAN)):
            request = plain_request(readonly(rows[some]))
            found = search_exactly(vectors, slots, request, _NEW, threads, some)[1]
            candidates[some, _OLD:] = np.where(found >= 0, found, slots[some, None])
    return NewSketches(values, factors, candidates)
