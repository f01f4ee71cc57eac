"""Vectors in a CSV or TSV file."""

import re
from itertools import pairwise

import numpy as np

from alsh.formats.columns import assign_roles, check_coordinates, describe, identify
from alsh.formats.numbers import Row
from alsh.formats.printed import PrintedVectors
from alsh.formats.records import Choices, Vectors
from alsh.formats.table import Table, as_label
from alsh.support.checks import Array

# A cell that is left with a vector's first value, as in `word 0.5` or `[0.5`.
_FIRST_VALUE = re.compile(r".*(?:[\s:=;|]-?[0-9]*\.|[\[({]-?[0-9]*\.?)[0-9]+(?:[eE][-+]?[0-9]+)?")
_UNLIKE_A_LABEL = re.compile(r"[\[({]|\W-[0-9.]|\.[0-9]{3}")  # `Section 1.2` is one


def read_delimited(path: str, choices: Choices) -> Vectors:
    """float32 vectors, from a column for each coordinate or from one column of lists."""
    table = Table(path, choices)
    if not (table.names or choices.key or choices.label_column or choices.ignore_columns):
        _refuse_split_vectors(table)
    width = table.usual_width()
    kinds = table.kinds[:width]
    roles = assign_roles(path, table.names and table.names[:width], kinds, table.column, choices)
    texts: dict[int, list[str]] = {c: [] for c in (roles.ids, roles.labels) if c is not None}
    empty = [c for c, kind in enumerate(kinds) if kind == "empty" and not roles.packed]
    empty = [c for c in empty if c not in texts and not (table.names and table.names[c])]
    numbers = table.numbers(roles.values)
    if roles.packed:
        numbers = PrintedVectors(path, describe(table.names, roles.values[0]), choices.decimal)
    blocks: list[Array] = []
    lines: list[int] = []
    for batch in table.batches(max([*roles.values, *texts]) + 1, width):
        _require_empty(table, batch, empty)
        rows = [(line, [row[column] for column in roles.values]) for line, row in batch]
        blocks.append(numbers.parse(rows, np.float32))
        if not lines and not roles.packed:
            sample = numbers.parse(rows[:1000])  # float32 would blur long ids
        lines.extend(line for line, _ in batch)
        for column, cells in texts.items():
            cells.extend(as_label(row[column]) for _, row in batch)
    values = np.concatenate(blocks)
    table.refuse_totals(batch[-1], values)
    ids, labels = (None if c is None else texts[c] for c in (roles.ids, roles.labels))
    identity = identify(path, ids, labels, choices, lambda row: f"line {lines[row]}")
    if roles.packed:
        return Vectors(values, *identity)
    check_coordinates(path, sample, table.names, roles, choices)
    return Vectors(values, *identity, table.names and [table.names[c] for c in roles.values])


def _require_empty(table: Table, batch: list[Row], columns: list[int]) -> None:
    for column in columns:
        for line, row in batch:
            if column < len(row) and row[column].strip():
                raise ValueError(
                    f"{table.path}, line {line}, {describe(table.names, column)} has "
                    f"{row[column]!r:.60}; expected nothing, as in the rows above"
                )


def _refuse_split_vectors(table: Table) -> None:
    """Without quotes, the separator cuts a vector up, and its first value looks like a label."""
    for column, kinds in enumerate(pairwise(table.kinds)):
        cells = table.column(column) if kinds == ("text", "number") else []
        if any(map(_UNLIKE_A_LABEL.search, cells)) and all(map(_FIRST_VALUE.fullmatch, cells)):
            raise ValueError(
                f"{table.path}, column {column + 1} has {cells[0]!r:.60}, which may "
                "end in a vector's first value; put each vector in quotes, or pass "
                f"label_column={column + 1} if it is a label"
            )
