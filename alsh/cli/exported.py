"""The file of `alsh export`: `id`, `vector`, and `label` or `metadata`, in Parquet or JSON lines.

In the first row, the column `alsh` has the settings as JSON text. It marks the file as an export.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import BinaryIO, NamedTuple

from alsh.formats.files import open_table
from alsh.formats.guards import BATCH_BYTES, suffix_of
from alsh.formats.records import Choices, Record
from alsh.support.atomic import replacing
from alsh.support.checks import Array

SETTINGS = "alsh"


class Page(NamedTuple):
    """Some items. `extra` is their column of labels or of metadata, by its name."""

    ids: list[int] | list[str]
    vectors: Array
    extra: dict[str, list[str | None] | list[Record]]


def page_rows(dimensions: int | None) -> int:
    return min(4096, BATCH_BYTES // (4 * (dimensions or 1)))


def write_export(path: str, settings: Record, pages: Iterator[Page]) -> int:
    """Write the file, whole or not at all, and count its items."""
    if suffix_of(path) not in ("parquet", "jsonl") or path.lower().endswith(".gz"):
        raise ValueError(f"{path} cannot be written in that format; expected .parquet or .jsonl")
    if (first := next(pages, None)) is None:
        raise ValueError("there are no items to export")
    write = _write_parquet if suffix_of(path) == "parquet" else _write_jsonl
    with replacing(path) as file:
        return write(file, json.dumps(settings), chain([first], pages))


def _write_jsonl(file: BinaryIO, settings: str, pages: Iterator[Page]) -> int:
    count = 0
    for ids, vectors, extra in pages:
        for row, id in enumerate(ids):
            record = {"id": id, "vector": vectors[row].tolist()}
            record |= {name: cells[row] for name, cells in extra.items()}
            file.write(json.dumps(record if count else record | {SETTINGS: settings}).encode())
            file.write(b"\n")
            count += 1
    return count


def _write_parquet(file: BinaryIO, settings: str, pages: Iterator[Page]) -> int:
    """Metadata is JSON text, since a key may have another type in each item."""
    import pyarrow as pa
    from pyarrow import parquet

    def as_table(page: Page, settings: str | None) -> pa.Table:
        ids, vectors, extra = page
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        texts = {
            name: [json.dumps(c) if isinstance(c, dict) else c for c in cells]
            for name, cells in extra.items()
        }
        texts[SETTINGS] = [settings, *[None] * (len(ids) - 1)]
        return pa.table(
            {"id": ids, "vector": lists}
            | {name: pa.array(cells, pa.string()) for name, cells in texts.items()}
        )

    first, count = as_table(next(pages), settings), 0
    with parquet.ParquetWriter(file, first.schema, write_page_checksum=True) as writer:
        for table in chain([first], (as_table(page, None) for page in pages)):
            writer.write_table(table)
            count += len(table)
    return count


def read_settings(path: str, format: str, encoding: str | None) -> tuple[Record, list[str]]:
    """An export's settings and the names of its columns. Any other file has neither."""
    if format in ("parquet", "jsonl"):
        table = open_table(path, format, Choices(encoding=encoding))
        if table.names[:2] == ["id", "vector"] and table.names[-1] == SETTINGS:
            with suppress(ValueError, TypeError, RecursionError):
                if isinstance(settings := json.loads(table.sample[-1][0].as_py()), dict):
                    return settings, table.names
    return {}, []
