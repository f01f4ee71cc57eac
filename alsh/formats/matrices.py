"""A similarity matrix, with labels for its rows and columns and perhaps unknown entries."""

import numpy as np

from alsh.formats.columns import (
    as_texts,
    find_column,
    id_like,
    names_a_label,
    names_an_id,
    names_row_numbers,
    warn_left_out,
)
from alsh.formats.guards import as_file
from alsh.formats.numbers import is_number
from alsh.formats.records import TABLE_CHOICES, Choices, Column, Matrix, Vectors
from alsh.formats.table import Table, as_label
from alsh.formats.typed import TYPED, TypedTable
from alsh.formats.vectors import TABLES, format_of, read_unchecked
from alsh.support.atomic import FilePath
from alsh.support.checks import Array


def read_matrix(
    path: FilePath,
    *,
    format: str | None = None,
    key: str | None = None,
    label_column: Column = None,
    header: bool | None = None,
    skip_lines: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Matrix:
    """A dense float64 matrix from any format of `read_vectors`, whose arguments these are.

    Empty cells and NaN are unknown entries, and come back as NaN. Where the rows and the columns
    have the same labels, the columns are put in the order of the rows.
    """
    name = as_file(path)
    choices = Choices(key, None, label_column, (), header, skip_lines, decimal, encoding)
    format = format_of(name, format)
    if format in TABLES:
        choices.allow_only(name, "a table of entries", "label_column", *TABLE_CHOICES)
        return _aligned(_read_table(Table(name, choices), choices))
    file = TypedTable(name, format, choices, "key", "label_column") if format in TYPED else None
    if file is not None and key is None and "packed" not in file.kinds:
        read = _read_typed(file, label_column)
    else:
        read = read_unchecked(name, format, choices)
    if read.values.ndim != 2 or not read.values.size:
        raise ValueError(f"{name} has shape {read.values.shape}; expected rows and columns")
    with np.errstate(over="ignore", invalid="ignore"):
        values = read.values.astype(np.float64)
    if len(infinite := np.argwhere(np.isinf(values))):
        row, column = infinite[0]
        raise ValueError(f"{name} is infinite in row {row}, column {column}; expected a number")
    labels = read.labels or (None if read.ids is None else list(map(str, read.ids.tolist())))
    return _aligned(Matrix(values, labels, read.columns))


def _read_table(table: Table, choices: Choices) -> Matrix:
    names, width = table.names, table.usual_width()
    side = find_column(table.path, names, width, choices.label_column)
    # Only a header can tell a margin from a column of unknown entries.
    columns = [c for c in range(width) if not names or names[c] or table.kinds[c] != "empty"]
    if choices.label_column is None:
        side = _find_labels(table, columns)
    columns = [column for column in columns if column != side]
    while names and columns and _is_text(table, columns[-1]):
        warn_left_out(table.path, names, [columns.pop()])
    if not columns:
        raise ValueError(f"{table.path} has no column of numbers besides its labels")
    numbers, blocks = table.numbers(columns), []
    labels: list[str] = []
    for batch in table.batches(width, width):
        rows = [(line, [row[column] for column in columns]) for line, row in batch]
        blocks.append(numbers.parse(rows, missing=True))
        if side is not None:
            labels.extend(as_label(row[side]) for _, row in batch)
    values = np.concatenate(blocks)
    table.refuse_totals(batch[-1], values)
    if side is None and len(values) != len(columns):
        gaps = [line for line in table.gaps if table.sample[0][0] < line < batch[-1][0]]
        if gaps:
            raise ValueError(
                f"{table.path}, line {gaps[0]} may be a gap or a row of unknown entries; delete "
                "it, or write nan in it"
            )
    if side is None and choices.label_column is None:
        _refuse_ids(table.path, values, columns[0])
    return Matrix(values, labels or None, names and [names[column] for column in columns])


def _read_typed(file: TypedTable, label_column: Column) -> Vectors:
    """Every column of numbers holds entries, whatever it is called, unless it holds the labels."""
    names, kinds = file.names, file.kinds
    side = find_column(file.path, names, len(names), label_column)
    counters = [column for column, name in enumerate(names) if names_row_numbers(name)]
    if label_column is None:
        texts = [column for column, kind in enumerate(kinds) if kind == "text"]
        first = [0] if names and _names_labels(names[0]) else []
        side = next(iter(texts + counters + first), None)
    others = [column for column in range(len(names)) if column not in (side, *counters)]
    columns = [column for column in others if kinds[column] == "number"]
    if not columns:
        raise ValueError(f"{file.path} has no column of numbers besides its labels")
    warn_left_out(file.path, names, {*others} - {*columns})
    values = file.numbers(columns)
    if side is None and label_column is None:
        _refuse_ids(file.path, values, columns[0])
    labels = None if side is None else as_texts(file.path, file.cells(side))
    return Vectors(values, None, labels, [names[column] for column in columns])


def _refuse_ids(path: str, values: Array, first: int) -> None:
    if id_like(values[:1000]) == 0:
        raise ValueError(
            f"{path}, column {first + 1} holds distinct whole numbers, like ids; pass "
            f"label_column={first + 1} if they are, or label_column=False if they are entries"
        )


def _names_labels(name: str) -> bool:
    return names_row_numbers(name) or names_an_id(name) or names_a_label(name)


def _find_labels(table: Table, columns: list[int]) -> int | None:
    first = columns[0]
    if table.names:
        if _names_labels(table.names[first]):
            return first
        if set(table.column(first)) <= set(table.names[first + 1 :]) - {""}:
            return first
    if table.kinds[first] == "text":
        return first
    return columns[-1] if _is_text(table, columns[-1]) else None


def _is_text(table: Table, column: int) -> bool:
    return table.kinds[column] == "text" and not any(map(is_number, table.column(column)))


def _aligned(matrix: Matrix) -> Matrix:
    rows, columns = matrix.row_labels, matrix.column_labels
    if not rows or not columns or rows == columns:
        return matrix
    if not len(rows) == len(columns) == len(set(rows) & set(columns)):
        return matrix
    places = {label: place for place, label in enumerate(columns)}
    return Matrix(matrix.values[:, [places[label] for label in rows]], rows, list(rows))
