"""JSON lines: an object, or a bare list, on each line.

pyarrow parses lines that keep to the first ones' types; `json` the rest, as it can name a line.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa
from pyarrow.json import ParseOptions, ReadOptions, read_json

from alsh.formats.names import VECTOR
from alsh.formats.records import Record, lines_of
from alsh.formats.table import SAMPLE_ROWS, Batch, Table, as_column
from alsh.formats.text import Line, next_block, read_lines

Keys = tuple[str, ...]  # the way from a line's object to a value, through any lists of one object


def open_jsonl(path: str, encoding: str | None, records: bool) -> Table:
    """A column for each key of the first lines, and one named as `a.b` for each nested vector.

    The batches are sure to have their lines' objects only if `records` asks for them.
    """

    def lines() -> Iterator[Line]:
        return (line for line in read_lines(path, encoding) if not line[1].isspace())

    head = [(line[0], _parse(path, line)) for line in islice(lines(), SAMPLE_ROWS)]
    found = {keys: None for _, record in head for keys in _lists_in(record, ())}
    ways: list[Keys] = list({(key,): None for _, record in head for key in record})
    if not any(len(keys) == 1 and VECTOR.fullmatch(keys[0]) for keys in found):
        alone = all(len(keys) > 1 for keys in found)
        ways += [keys for keys in found if len(keys) > 1 and (alone or VECTOR.fullmatch(keys[-1]))]

    def column(rows: list[tuple[int, Record]], keys: Keys) -> list[object]:
        return [_take(path, number, record, keys) for number, record in rows]

    def batches(wanted: Collection[int]) -> Iterator[Batch]:
        rest, fields = lines(), [(ways[c][0], sample[c].type) for c in wanted if len(ways[c]) == 1]
        while block := next_block(rest):
            if (
                not records
                and len(fields) == len(wanted)
                and (table := _parse_plain(block, fields))
            ):
                yield Batch(lines_of(path, block), {c: table[ways[c][0]] for c in wanted})
                continue
            rows = [(line[0], _parse(path, line)) for line in block]
            columns = {c: _as_column(column(rows, ways[c])) for c in wanted}
            yield Batch(lines_of(path, rows), columns, [record for _, record in rows])

    sample = [_as_column(_usual(column(head, keys))) for keys in ways]
    return Table(path, list(map(".".join, ways)), sample, batches)


def _parse_plain(block: list[Line], fields: list[tuple[str, pa.DataType]]) -> pa.Table | None:
    data = "".join(text for _, text in block).encode()
    options = ParseOptions(explicit_schema=pa.schema(fields), unexpected_field_behavior="ignore")
    with suppress(pa.ArrowException):
        table = read_json(pa.BufferReader(data), ReadOptions(False, len(data) + 1), options)
        table.validate(full=True)
        return table if len(table) == len(block) else None
    return None


def _parse(path: str, line: Line) -> Record:
    try:
        value = json.loads(line[1])
    except (ValueError, RecursionError) as error:
        value = getattr(error, "msg", error)
    if not isinstance(value, dict | list):
        raise ValueError(f"{path}, line {line[0]} is not one JSON object or list: {value!s:.60}")
    return value if isinstance(value, dict) else {"vector": value}


def _lists_in(value: object, keys: Keys) -> Iterator[Keys]:
    """The way to each list of numbers. One beside `indices` is a sparse vector's."""
    value = value[0] if isinstance(value, list) and value and type(value[0]) is dict else value
    if isinstance(value, list) and value and type(value[0]) in (int, float):
        yield keys
    elif isinstance(value, dict) and len(keys) < 8 and not (keys and value.get("indices")):
        for key, one in value.items():
            yield from _lists_in(one, (*keys, key))


def _take(path: str, line: int, record: Record, keys: Keys) -> object:
    """A record's value. A nested vector is taken out of it, so that the rest can be metadata."""
    holder = record
    for key in keys[:-1]:
        inner = holder.get(key)
        if isinstance(inner, list) and len(inner) > 1:
            raise ValueError(
                f"{path}, line {line} has {len(inner)} entries in {key!r:.40}; expected one "
                "vector on each line"
            )
        inner = inner[0] if isinstance(inner, list) and inner else inner
        holder = inner if isinstance(inner, dict) else {}
    return holder.pop(keys[-1], None) if len(keys) > 1 else holder.get(keys[0])


def _usual(values: list[object]) -> list[object]:
    """A key that mostly has numbers is a column of numbers, in which other values are faults."""
    numbers = [value if type(value) in (int, float) else None for value in values]
    return numbers if numbers.count(None) <= len(values) / 2 else values


def _as_column(values: list[object]) -> pa.ChunkedArray:
    """Values of one type keep it, and others become text."""
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        return pa.chunked_array([pa.array(values)])
    texts = (
        None if v is None else str(v).encode(errors="backslashreplace").decode() for v in values
    )
    return as_column(list(texts))
