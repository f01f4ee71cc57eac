"""Read a table's rows, once its columns have their roles."""

import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from alsh.formats.columns import SHORT_LIST, Roles, vector_width
from alsh.formats.records import Choices, Piece, Record

if TYPE_CHECKING:
    from alsh.formats.table import Batch, Table

_TOTAL = re.compile(r"(?i)(grand |sub)?totale?s?:?|sum(me)?:?|gesamt:?|合計|合计")


def read_rows(table: "Table", roles: Roles, choices: Choices) -> Iterator[Piece]:
    """A table's vectors, with their ids and labels, and its other columns if they are wanted."""
    coordinates, ids, labels, others, key, entries = roles
    keep, left = choices.metadata_columns is not None, [c for c in others if c != labels]
    if left and key is None and not (keep or choices.coordinates):
        listed = ", ".join(map(table.describe, left[:8])) + ", …" * (len(left) > 8)
        warnings.warn(f"{table.path}: left out {listed}", stacklevel=2)
    blank = [c for c, kind in enumerate(table.kinds) if kind == "empty" and not table.names[c]]
    blank = blank if key is None and not entries else []
    wanted = {*blank, ids, labels, *(coordinates if key is None else [key]), *others * keep}
    names = [table.names[column] for column in coordinates if key is None]
    width, sums, total = None, np.zeros(1), False
    for batch in table.batches([column for column in wanted if column is not None]):
        for column in blank:
            if any(cells := table.texts(batch.columns[column])):
                place = batch.place(cells.index(cell := next(filter(None, cells))))
                raise ValueError(f"{place}, column {column + 1} has {cell!r:.60}; expected nothing")
        texts = [None if c is None else table.texts(batch.columns[c]) for c in (ids, labels)]
        if key is None:
            values = table.numbers(batch, coordinates, "f8" if entries else "f4", entries)
            with np.errstate(invalid="ignore"):
                sums = sums + np.nansum(values, 0, np.float64)
            total = any(cells and _TOTAL.fullmatch(cells[-1]) for cells in texts)
        else:
            width = (values := table.vectors(batch, key, width)).shape[1]
        records = _records(table, batch, others, *values.shape) if keep else None
        yield Piece(values, batch.place, texts[0], texts[1], names if any(names) else None, records)
    if total and np.isclose(2 * values[-1], sums, 1e-3, 1e-2).mean() >= 0.5:
        raise ValueError(f"{batch.place(len(values) - 1)} is a row of totals; delete it")


def _records(
    table: "Table", batch: "Batch", others: tuple[int, ...], count: int, width: int
) -> list[Record]:
    """Each row's other cells, without any further vectors of this `width` or more."""
    lists = [c for c in others if table.kinds[c] == "vector" and width > SHORT_LIST]
    kept = [c for c in others if c not in lists or vector_width(table, c) < width]
    keys = [table.names[column] or f"column {column + 1}" for column in kept]
    if len(set(keys)) < len(keys):
        raise ValueError(f"{table.path} has two columns named {max(keys, key=keys.count)!r:.40}")
    if batch.records is not None:  # whose keys the first lines need not all have shown
        used = set(table.names) - set(keys)
        return [{k: v for k, v in one.items() if k not in used} for one in batch.records]
    columns = [batch.columns[column] for column in kept]
    cells = [one.to_pylist() if table.typed else table.texts(one) for one in columns]
    return [{key: cells[at][row] for at, key in enumerate(keys)} for row in range(count)]
