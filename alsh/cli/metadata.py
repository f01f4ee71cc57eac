"""Items as a collection keeps them: string ids, and a table's other columns as typed metadata."""

import argparse
import dataclasses
import decimal
import json
import math
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from alsh.cli.dates import as_dates, is_dates
from alsh.cli.inputs import Reading, reading
from alsh.cli.options import advising
from alsh.formats import Vectors
from alsh.formats.cells import is_missing, kind_of
from alsh.formats.columns import Roles, vector_roles
from alsh.formats.records import Choices, Place, Record, other_place
from alsh.formats.vectors import read_whole

if TYPE_CHECKING:
    from alsh.formats.table import Table

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_FLOAT_ID = re.compile(r"[0-9]+\.0")  # an integer that has passed through a column of floats
_CODE = re.compile(r"0[0-9]+|\+?[0-9]{19,}|\+[0-9]+")  # digits that a number would not keep
_TEXT_KEYS = ("page_content", "text", "content", "contents", "document", "chunk", "passage", "body")


class Documents(NamedTuple):
    """`ids` is None if the file has none. `text_key` is that of the metadata's text, if any."""

    vectors: Vectors
    ids: list[str] | None
    metadata: list[Record]
    text_key: str | None
    how: Reading


def read_documents(
    options: argparse.Namespace, width: int | None = None, text_key: str | None = None
) -> Documents:
    """The options' items. `width` and `text_key` are the collection's, where known."""
    tables: list[tuple[Table, Roles]] = []

    def assign(table: "Table", choices: Choices) -> Roles:
        tables.append((table, roles := vector_roles(table, choices)))
        return roles

    with advising():
        how, apart = reading(options, options.items, metadata=True), options.metadata_columns or ()
        choices = dataclasses.replace(how.choices, width=width, metadata_columns=apart)
        values, place, numbers, labels, columns, records = read_whole(
            options.items, how.format, choices, assign
        )
        ids = None if numbers is None else list(map(str, numbers))
        if records is None and ids is None:
            ids, labels = labels, None
        elif ids and not how.saved and all(map(_FLOAT_ID.fullmatch, ids)):
            ids = [id[:-2] for id in ids]
        _require_distinct(ids or [], place)
        if records is None:
            records = [{"label": label} for label in labels or ()] or [{}] * len(values)
            text_key = text_key or ("label" if labels else None)
        elif how.saved and "metadata" in records[0]:
            records = [
                _exported(one.get("metadata"), place, row) for row, one in enumerate(records)
            ]
            text_key = text_key or how.saved.get("text_key")
        else:
            text_key = _give_types(options, records, place, *tables[0], text_key)
    return Documents(how.named(Vectors(values, columns=columns)), ids, records, text_key, how)


def _exported(metadata: object, place: Place, row: int) -> Record:
    with suppress(ValueError, RecursionError):
        if isinstance(
            found := json.loads(metadata) if isinstance(metadata, str) else metadata, dict
        ):
            return found
    raise ValueError(f"{place(row)} has the metadata {metadata!r:.60}; expected a JSON object")


def _give_types(
    options: argparse.Namespace,
    records: list[Record],
    place: Place,
    table: "Table",
    roles: Roles,
    text_key: str | None,
) -> str | None:
    """Turn the cells of the `records` into JSON's values. Returns the key of their text."""
    text_key = text_key or _find_text(table, roles)
    strings = {_key(table, table.find(name) or 0) for name in options.string_columns or ()}
    for key in {key: None for record in records for key in record}:
        cells = [record.get(key) for record in records]
        if key not in {*strings, text_key}:
            cells = _typed(cells, table, place, key, options.date_order)
        for record, cell in zip(records, map(_as_json, cells), strict=True):
            record[key] = cell
            if cell is None or (cell == "" and not table.typed):
                del record[key]
    return text_key


def _key(table: "Table", column: int) -> str:
    return table.names[column] or f"column {column + 1}"


def _require_distinct(ids: list[str], place: Place) -> None:
    first: dict[str, int] = {}
    for row, id in enumerate(ids):
        if not id:
            raise ValueError(f"{place(row)} has no id")
        if first.setdefault(id, row) != row:
            raise ValueError(
                f"{place(row)} repeats the id {id!r:.60} of {other_place(place, row, first[id])}; "
                "expected distinct ids (pass id_column=False to number the rows instead)"
            )


def _find_text(table: "Table", roles: Roles) -> str | None:
    """A column of text that is named as a document's, or else that of the labels."""
    texts = {table.names[c].lower(): c for c in roles.others if table.kinds[c] == "text"}
    column = next((texts[key] for key in _TEXT_KEYS if key in texts), roles.labels)
    if column is None or column not in roles.others or table.kinds[column] != "text":
        return None
    cells = [cell for cell in table.texts(table.sample[column]) if not is_missing(cell)]
    if is_dates(cells) or {cell.lower() for cell in cells} <= {"true", "false"}:
        return None
    return _key(table, column)


def _typed(
    cells: list[Any], table: "Table", place: Place, key: str, order: str | None
) -> list[Any]:
    """Dates in any table; and in one of text, truth values or numbers, if most cells are those."""
    texts = {
        row: cell
        for row, cell in enumerate(cells)
        if isinstance(cell, str) and not is_missing(cell)
    }
    rows, known = list(texts), list(texts.values())
    advice = f"pass string_columns={key!r} to keep the column as text"
    values: list[Any]

    def where(at: int) -> str:
        return f"{place(rows[at])}, column {key!r:.40}"

    if is_dates(known):
        values = as_dates(known, where, order, advice)
    elif table.typed or not known or any(map(_CODE.fullmatch, known)):
        return cells
    elif all(map(_INTEGER.fullmatch, known)):
        values = list(map(int, known))
    elif all(text.lower() in ("true", "false") for text in known):
        values = [text.lower() == "true" for text in known]
    elif 2 * list(map(kind_of, known)).count("number") > len(known):
        from alsh.formats.table import as_column

        try:
            parser = dataclasses.replace(table.parser)
            values = parser.parse(as_column(known), where, float).tolist()
        except ValueError as error:
            raise ValueError(f"{error} (or {advice})") from None
    else:
        return cells
    found = dict(zip(rows, values, strict=True))
    return [
        found.get(row, None if isinstance(cell, str) else cell) for row, cell in enumerate(cells)
    ]


def _as_json(value: Any) -> Any:
    """A value from Parquet as a collection takes it. NaN is no value."""
    if isinstance(value, dict):
        return {key: _as_json(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, float | decimal.Decimal):
        return None if math.isnan(value) else float(value)
    return value
