"""A similarity matrix, with labels for its rows and columns and perhaps unknown entries."""

from typing import TYPE_CHECKING

import numpy as np

from alsh.formats.columns import Roles, unlike_columns, vector_roles
from alsh.formats.guards import as_file
from alsh.formats.names import ROW_NUMBER, names_rows
from alsh.formats.records import Choices, Column, Matrix
from alsh.formats.vectors import read_whole
from alsh.support.atomic import FilePath

if TYPE_CHECKING:
    from alsh.formats.table import Table


def read_matrix(
    path: FilePath,
    *,
    format: str | None = None,
    key: str | None = None,
    label_column: Column = None,
    header: bool | None = None,
    skip_lines: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Matrix:
    """A dense float64 matrix from any format of `read_vectors`, whose arguments these are.

    Empty cells and NaN are unknown entries, and come back as NaN. Where the rows and the columns
    have the same labels, the columns are put in the order of the rows.
    """
    text = header, skip_lines, separator, decimal, encoding
    choices, tables = Choices(key, None, label_column, (), None, *text), list["Table"]()

    def assign(table: "Table", choices: Choices) -> Roles:
        tables.append(table)
        return (vector_roles if key or "vector" in table.kinds else _entry_roles)(table, choices)

    values, _, ids, rows, columns, _ = read_whole(as_file(path), format, choices, assign, False)
    rows = rows or (None if ids is None else list(map(str, ids)))
    if not rows and len(values) != values.shape[1] and tables and tables[0].gaps:
        raise ValueError(
            f"{path}, line {tables[0].gaps[0]} may be a gap or a row of unknown entries; delete "
            "it, or write nan in it"
        )
    if rows and columns and len(rows) == len(columns) == len(set(rows) & set(columns)):
        places = {label: place for place, label in enumerate(columns)}
        values, columns = values[:, [places[label] for label in rows]], list(rows)
    return Matrix(values.astype(np.float64), rows, columns)


def _entry_roles(table: "Table", choices: Choices) -> Roles:
    """Every column of numbers holds entries, whatever it is called, unless it holds the labels."""
    names, kinds, side = table.names, table.kinds, table.find(choices.label_column)
    # Only a header can tell a margin from a column of unknown entries.
    columns = [c for c, kind in enumerate(kinds) if names[c] or kind != "empty" or not any(names)]
    counters = [c for c in columns if names[c] and ROW_NUMBER.fullmatch(names[c])]
    texts, first = [c for c in columns if kinds[c] not in ("number", "empty")], columns[0]
    if choices.label_column is None:
        named = any(names) and (not names[first] or names_rows(names[first]))
        mirrored = set(table.texts(table.sample[first])) <= set(names[first + 1 :]) - {""}
        leading = [first] if named or mirrored else []
        side = [*(texts + counters + leading if table.typed else leading + counters + texts), None][
            0
        ]
    columns, remarks = [column for column in columns if column not in (side, *counters)], []
    while any(names) and columns and columns[-1] in texts:  # text among the entries is a fault
        remarks.append(columns.pop())
    if not columns:
        raise ValueError(f"{table.path} has no column of numbers besides its labels")
    if side is None and choices.label_column is None and len(table.sample[first]) > 2:
        cells = table.texts(table.sample[first])
        if len(set(cells)) == len(cells) and unlike_columns(table, columns, missing=True) == [
            first
        ]:
            raise ValueError(
                f"{table.path}, column {first + 1} holds distinct whole numbers, like ids; pass "
                f"label_column={first + 1} if they are, or label_column=False if they are entries"
            )
    return Roles(columns, None, side, tuple(remarks), entries=True)
