"""Lists of ids, and of (query, id) pairs, as filters use them."""

import os

import numpy as np

from alsh.formats.arrays import read_npy
from alsh.formats.columns import as_id, names_row_numbers
from alsh.formats.guards import as_file, suffix_of
from alsh.formats.ratings import ITEM, USER
from alsh.formats.records import Choices
from alsh.formats.table import Table
from alsh.support.checks import Array, as_ids

_QUERY = ("query", "query_id", "queryid", "qid")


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
    width, columns = table.usual_width(), _find_columns(table)
    if not 1 <= len(columns) <= 2:
        raise ValueError(f"{path} has {len(columns)} columns; expected an id, or a query and an id")
    ids = []
    for batch in table.batches(max(columns) + 1, None if table.has_margin() else width):
        for line, row in batch:
            for cell in (row[column] for column in columns):
                if (number := as_id(cell.strip())) is None:
                    raise ValueError(
                        f"{path}, line {line} has {cell!r:.60}; expected an id from 0 to 2**63 - 1"
                    )
                ids.append(number)
    return np.array(ids, np.int64).reshape(-1, len(columns))


def _find_columns(table: Table) -> list[int]:
    """Those named as a query and an id, in that order; or else all but pandas' row numbers."""
    columns, names = list(range(table.usual_width())), table.names
    if names is None:
        return columns
    if len(columns) > 1 and names_row_numbers(names[0]):
        columns = columns[1:]
    queries = [c for c in columns if names[c].lower() in _QUERY or USER.fullmatch(names[c])]
    items = [c for c in columns if ITEM.fullmatch(names[c])]
    items = items or [c for c in columns if names[c].lower() == "id"]
    if len(queries) == 1 and len(columns) == 2:
        items = [column for column in columns if column not in queries]
    return queries + items if len(queries) == len(items) == 1 else columns
