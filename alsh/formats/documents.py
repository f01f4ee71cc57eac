"""Vectors with string ids and metadata, as a collection keeps them."""

import dataclasses
import datetime
import decimal
import json
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from alsh.formats.columns import (
    Roles,
    as_texts,
    assign_roles,
    check_coordinates,
    describe,
    find_column,
    names_row_numbers,
    vector_widths,
)
from alsh.formats.guards import as_file
from alsh.formats.numbers import is_missing, is_number
from alsh.formats.records import Choices
from alsh.formats.table import Table, as_label
from alsh.formats.text import read_lines
from alsh.formats.typed import TYPED, TypedTable
from alsh.formats.vectors import TABLES, format_of, read_vectors
from alsh.formats.words import looks_like_words
from alsh.support.checks import Array

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_CODE = re.compile(r"0[0-9]+|\+?[0-9]{19,}|\+[0-9]+")  # digits that a number would not keep


class Documents(NamedTuple):
    """`ids`, and `columns` with the names of the coordinates, are None if the file has none."""

    values: Array
    ids: list[str] | None
    metadata: list[dict[str, Any]]
    columns: list[str] | None = None


def read_documents(
    path: str, *, format: str | None = None, metadata_columns: Sequence[str] = (), **settled: Any
) -> Documents:
    """What `read_vectors` reads, with a table's other columns as metadata.

    `metadata_columns` names columns of numbers that would otherwise be taken for coordinates.
    """
    choices, format = Choices(**settled), format_of(as_file(path), format)
    words = format == "txt" and looks_like_words(path, choices)
    if format in (*TYPED, *TABLES) and not words:
        return _read_table(path, format, choices, metadata_columns)
    if metadata_columns:
        raise ValueError(f"{path} is no table, so it has no column {metadata_columns[0]!r}")
    vectors = read_vectors(path, format=format, **settled)
    if vectors.ids is None:
        return Documents(vectors.values, vectors.labels, [{}] * len(vectors.values))
    labels = [{"label": label} for label in vectors.labels or []] or [{}] * len(vectors.ids)
    return Documents(vectors.values, list(map(str, vectors.ids.tolist())), labels)


def _read_table(path: str, format: str, choices: Choices, named: Sequence[str]) -> Documents:
    table: Table | TypedTable
    if format in TYPED:
        table = TypedTable(
            path, format, choices, "key", "id_column", "label_column", "ignore_columns"
        )
        names, kinds = table.names, table.kinds
    else:
        table = Table(path, choices)
        kinds = table.kinds[: table.usual_width()]
        names = (table.names or [""] * len(kinds))[: len(kinds)]
    apart = dataclasses.replace(choices, ignore_columns=(*choices.ignore_columns, *named))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*: left out ")  # here they are kept
        roles = assign_roles(path, table.names and names, kinds, table.column, apart)
    others = [column for column in range(len(kinds)) if column not in roles.values]
    values = _read_values(path, format, choices, roles, others)
    if not roles.packed:
        check_coordinates(path, values[:1000], table.names, roles, choices)

    ignored = {find_column(path, names, len(kinds), one) for one in choices.ignore_columns}
    widths = vector_widths(table.names, {c: kinds[c] for c in others}, table.column)
    ignored |= {c for c, width in widths.items() if width >= values.shape[1] > 8}  # more vectors
    if table.names:
        ignored |= {c for c in others if names_row_numbers(names[c]) and kinds[c] != "text"}
    kept = [column for column in others if column != roles.ids and column not in ignored]
    keys = [names[column] or f"column {column + 1}" for column in kept]
    if len(set(keys)) < len(keys):
        raise ValueError(f"{path} has two columns named {max(keys, key=keys.count)!r:.40}")
    if isinstance(table, Table):
        ids, columns = _text_columns(table, roles.ids, kept)
    else:
        ids = None if roles.ids is None else as_texts(path, table.cells(roles.ids))
        if format == "jsonl":
            columns = _json_columns(path, choices.encoding, keys)
        else:
            columns = [list(map(_as_json, table.cells(column))) for column in kept]
    metadata: list[dict[str, Any]] = [{} for _ in values]
    for key, cells in zip(keys, columns, strict=True):
        for record, cell in zip(metadata, cells, strict=True):
            if cell is not None:
                record[key] = cell
    coordinates = [names[column] for column in roles.values]
    return Documents(
        values, ids, metadata, coordinates if table.names and not roles.packed else None
    )


def _read_values(
    path: str, format: str, choices: Choices, roles: Roles, others: list[int]
) -> Array:
    alone = dataclasses.replace(
        choices,
        key=roles.values[0] + 1 if roles.packed else None,  # type: ignore[arg-type]
        id_column=False,
        label_column=False,
        ignore_columns=tuple(column + 1 for column in others),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*: skipped ")  # said already
        return read_vectors(path, format=format, **dataclasses.asdict(alone)).values


def _text_columns(
    table: Table, ids: int | None, kept: list[int]
) -> tuple[list[str] | None, list[list[Any]]]:
    cells: dict[int, list[str]] = {column: [] for column in [*kept, ids] if column is not None}
    lines = []
    for batch in table.batches(1, None):
        lines += [line for line, _ in batch]
        for column, texts in cells.items():
            texts += [as_label(row[column]) if column < len(row) else "" for _, row in batch]
    columns = [_typed(table, column, cells[column], lines) for column in kept]
    return None if ids is None else cells[ids], columns


def _typed(table: Table, column: int, cells: list[str], lines: list[int]) -> list[Any]:
    """Numbers, or truth values, if the whole column holds those. An empty cell is None."""
    known = {line: cell for line, cell in zip(lines, cells, strict=True) if not is_missing(cell)}
    texts, values = known.values(), list[Any]()
    if all(map(_INTEGER.fullmatch, texts)):
        values = list(map(int, texts))
    elif all(text.lower() in ("true", "false") for text in texts):
        values = [text.lower() == "true" for text in texts]
    elif all(is_number(text) and not _CODE.fullmatch(text) for text in texts):
        rows = [(line, [text]) for line, text in known.items()]
        values = table.numbers([column]).parse(rows)[:, 0].tolist()
    elif table.kinds[column] == "number" and not any(map(_CODE.fullmatch, texts)):
        line = next(line for line, text in known.items() if not is_number(text))
        warnings.warn(
            f"{table.path}, line {line} has {known[line]!r:.40}, so "
            f"{describe(table.names, column)} is kept as text, which no number in a filter matches",
            stacklevel=2,
        )
    if not values:
        return [cell or None for cell in cells]
    return list(map(dict(zip(known, values, strict=True)).get, lines))


def _json_columns(path: str, encoding: str | None, keys: list[str]) -> list[list[Any]]:
    """The values as they were written. pyarrow would give every nested object the same keys."""
    columns: list[list[Any]] = [[] for _ in keys]
    for number, line in enumerate(read_lines(path, encoding) if keys else (), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                raise ValueError(f"{path}, line {number} is not one JSON object") from None
            for key, cells in zip(keys, columns, strict=True):
                cells.append(record.get(key) if isinstance(record, dict) else None)
    return columns


def _as_json(value: Any) -> Any:
    """A value from Parquet as JSON has it. Dates become ISO text, which sorts as they do."""
    if isinstance(value, dict):
        return {key: _as_json(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, float | decimal.Decimal):
        return None if math.isnan(value) else float(value)
    return value
