"""Vectors in a CSV or TSV file."""

import re

import numpy as np

from alsh.formats.columns import assign_roles, check_coordinates, describe, identify
from alsh.formats.numbers import Numbers, Row
from alsh.formats.records import Choices, Vectors
from alsh.formats.table import Table, as_label
from alsh.support.checks import Array


def read_delimited(path: str, choices: Choices) -> Vectors:
    """float32 vectors, from a column for each coordinate or from one column of lists."""
    table = Table(path, choices)
    width = table.usual_width()
    kinds = [table.kind(column) for column in range(width)]
    roles = assign_roles(path, table.names and table.names[:width], kinds, choices)
    texts: dict[int, list[str]] = {c: [] for c in (roles.ids, roles.labels) if c is not None}
    empty = [c for c, kind in enumerate(kinds) if kind == "empty" and not roles.packed]
    empty = [c for c in empty if c not in texts and not (table.names and table.names[c])]
    numbers = table.numbers(roles.values)
    if roles.packed:
        numbers = Numbers(path, ".", lambda place: f"value {place + 1} of the vector")
    blocks: list[Array] = []
    lines: list[int] = []
    for batch in table.batches(max([*roles.values, *texts]) + 1, width):
        _require_empty(table, batch, empty)
        rows = [(line, [row[column] for column in roles.values]) for line, row in batch]
        if roles.packed:
            rows = _unpack(path, rows, blocks[0].shape[1] if blocks else None)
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


def _unpack(path: str, rows: list[Row], width: int | None) -> list[Row]:
    unpacked = []
    for line, (cell,) in rows:
        inner = cell.strip().removeprefix("[").removesuffix("]").strip()
        if "..." in inner:
            raise ValueError(f"{path}, line {line} has a vector that was cut short with '...'")
        cells = inner.split(",") if "," in inner else re.split(r"\s+", inner)
        width = width or len(cells)
        if len(cells) != width:
            raise ValueError(f"{path}, line {line} has {len(cells)} values; expected {width}")
        unpacked.append((line, cells))
    return unpacked
