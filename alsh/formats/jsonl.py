"""JSON lines: an object, or a bare list, on each line.

pyarrow's reader wants one type for each key, and cannot name a line, so `json` parses them.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa

from alsh.formats.names import VECTOR
from alsh.formats.records import Record, lines_of
from alsh.formats.table import SAMPLE_ROWS, Batch, Table, as_column
from alsh.formats.text import Line, next_block, read_lines

Keys = tuple[str, ...]  # the way from a line's object to a value, through any lists of one object


def open_jsonl(path: str, encoding: str | None) -> Table:
    """A column for each key of the first lines, and one named as `a.b` for each nested vector."""

    def lines() -> Iterator[Line]:
        return (line for line in read_lines(path, encoding) if not line[1].isspace())

    head = [(line[0], _parse(path, line)) for line in islice(lines(), SAMPLE_ROWS)]
    found = {keys: None for _, record in head for keys in _lists_in(record, ())}
    ways: list[Keys] = list({(key,): None for _, record in head for key in record})
    if not any(len(keys) == 1 and VECTOR.fullmatch(keys[0]) for keys in found):
        alone = all(len(keys) > 1 for keys in found)
        ways += [keys for keys in found if len(keys) > 1 and (alone or VECTOR.fullmatch(keys[-1]))]

    def column(rows: list[tuple[int, Record]], keys: Keys) -> pa.ChunkedArray:
        return _as_column([_take(path, number, record, keys) for number, record in rows])

    def batches(wanted: Collection[int]) -> Iterator[Batch]:
        rest = lines()
        while rows := [(line[0], _parse(path, line)) for line in next_block(rest)]:
            columns = {c: column(rows, ways[c]) for c in wanted}
            yield Batch(lines_of(path, rows), columns, [record for _, record in rows])

    return Table(path, list(map(".".join, ways)), [column(head, keys) for keys in ways], batches)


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


def _as_column(values: list[object]) -> pa.ChunkedArray:
    """Values of one type keep it, and others become text."""
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        return pa.chunked_array([pa.array(values)])
    texts = (
        None if v is None else str(v).encode(errors="backslashreplace").decode() for v in values
    )
    return as_column(list(texts))
