"""What `build`, `add`, `remove`, `search` and `info` do when their subject is a collection."""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import alsh
from alsh.cli.inputs import is_set, read_queries, refuse_archive
from alsh.cli.options import counted, given, progress, read, refuse_flags
from alsh.collection.connection import DATABASE
from alsh.collection.inputs import as_items
from alsh.formats import Vectors
from alsh.formats.columns import as_id
from alsh.formats.documents import Documents, read_documents
from alsh.formats.ids import read_ids
from alsh.formats.labelled import read_labelled
from alsh.formats.table import as_label
from alsh.formats.writing import as_spreadsheet_text
from alsh.support.atomic import replacing
from alsh.support.frames import Names, in_order

COLUMNS = "columns.json"  # the names of the coordinates, by which later files are matched
_NOT_FOR_IT = "does not apply to a collection"


def is_collection(path: str) -> bool:
    return os.path.isfile(os.path.join(path, DATABASE))


def _save_columns(folder: str, columns: Names) -> None:
    with replacing(os.path.join(folder, COLUMNS)) as file:
        file.write(json.dumps(columns).encode())


def _load_columns(folder: str) -> list[str] | None:
    if not (path := Path(folder, COLUMNS)).exists():
        return None
    with suppress(ValueError, RecursionError):
        columns = json.loads(path.read_bytes())
        if columns is None or (type(columns) is list and set(map(type, columns)) == {str}):
            return columns
    raise ValueError(f"{path} is damaged; delete it to match columns by their places")


def describe(docs: Any) -> dict[str, Any]:
    """The fields that `info` and every change print."""
    return {
        "kind": "Collection",
        "items": len(docs),
        "dimensions": docs.dimensions,
        "metric": docs.metric,
    }


def build(options: argparse.Namespace) -> dict[str, Any]:
    refuse_flags(options, ("sample", "bits", "store", "seed", "threads"), _NOT_FOR_IT)
    items, metric = _read(options), options.metric or "cosine"
    if is_set(options.items, **given(options)):
        from alsh.formats.hdf5 import read_set

        metric = read_set(options.items, metric=options.metric, items=items.values).metric
    ids = items.ids or list(map(str, range(len(items.values))))
    _check(options.items, ids, items, None)  # before there is a folder to leave behind
    old = is_collection(options.output)
    with alsh.Collection.open(options.output, metric=None if old else metric) as docs:
        if len(docs) or docs.metric != metric:
            raise ValueError(
                f"{options.output} holds a collection already; use alsh add, or delete it"
            )
        progress(options, f"storing {counted(len(ids), 'item')}, metric {metric}")
        _save_columns(options.output, items.columns)
        docs.upsert(ids, items.values, metadata=items.metadata)
        return describe(docs)


def add(options: argparse.Namespace) -> dict[str, Any]:
    refuse_flags(options, ("labels",), _NOT_FOR_IT)
    items = _read(options)
    with alsh.Collection.open(options.index) as docs:
        if (ids := items.ids) is None:
            if options.replace:
                raise ValueError(f"{options.items} has no ids, by which --replace finds items")
            first = 1 + max((n for n in map(as_id, docs.ids) if n is not None), default=-1)
            ids = list(map(str, range(first, first + len(items.values))))
        elif not options.replace and (taken := next(filter(docs.__contains__, ids), None)):
            raise ValueError(f"{options.index} has the id {taken!r:.60} already; pass --replace")
        _check(options.items, ids, items, docs.dimensions)
        values = in_order(items.values, items.columns, _load_columns(options.index), options.items)
        docs.upsert(ids, values, metadata=items.metadata)
        progress(options, f"stored {counted(len(ids), 'item')}")
        return describe(docs)


def _read(options: argparse.Namespace) -> Documents:
    refuse_archive(options.items)
    arguments = given(options) | {"metadata_columns": options.metadata_columns or ()}
    return read(read_documents, options.items, arguments)


def _check(path: str, ids: list[str], items: Documents, dimensions: int | None) -> None:
    try:
        as_items(ids, items.values, items.metadata, dimensions)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error


def remove(options: argparse.Namespace) -> dict[str, Any]:
    refuse_flags(options, ("labels",), _NOT_FOR_IT)
    with alsh.Collection.open(options.index) as docs:
        ids = docs.ids  # a table's cell may be padded, or have the apostrophe that search gave it
        spellings = {spell(id): id for spell in (as_spreadsheet_text, as_label, str) for id in ids}
        listed = read_labelled(options.ids, spellings, always=True)
        columns = [one.cells for one in listed] if listed else read_ids(options.ids).T.tolist()
        if len(columns) != 1:
            raise ValueError(f"{options.ids} has two columns; expected one id on each line")
        cells = list(map(str, columns[0]))
        if not options.missing_ok and (unknown := [c for c in cells if c not in spellings]):
            raise ValueError(
                f"{options.index} has no id {unknown[0]!r:.60}; pass --missing-ok to skip it"
            )
        count = docs.delete([spellings[cell] for cell in cells if cell in spellings])
        progress(options, f"removed {counted(count, 'item')}")
        return describe(docs)


def read_where(text: str | None) -> Any:
    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            raise ValueError("an object repeats a key, where $and is needed")
        return entries

    try:
        return None if text is None else json.loads(text, object_pairs_hook=distinct)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"""--where cannot be read ({error}); expected JSON, such as '{{"lang": "en"}}'"""
        ) from None


def queries_for(options: argparse.Namespace, docs: Any) -> Vectors:
    refuse_flags(options, ("within", "allow", "exclude", "labels", "mmap"), _NOT_FOR_IT)
    if options.queries is None:
        raise ValueError(
            f"QUERIES is missing; expected a file of vectors to search {options.index}"
        )
    return read_queries(options, options.queries, docs.dimensions, _load_columns(options.index))


def hits(
    options: argparse.Namespace, docs: Any, queries: Any, k: int, step: int
) -> Iterator[tuple[list[int], dict[str, Any]]]:
    """For each batch of queries, every hit's row of `queries`, and its own columns."""
    where = read_where(options.where)
    for start in range(0, len(queries), step):
        batch = queries[start : start + step]
        found = docs.search(batch, k, where=where, recall=options.recall, threads=options.threads)
        places = [(r, p) for r, ids in enumerate(found.ids) for p, id in enumerate(ids) if id]
        metadata = [found.metadata[row][place] for row, place in places]
        if options.format == "csv":
            metadata = [json.dumps(one, ensure_ascii=False) for one in metadata]
        yield (
            [start + row for row, _ in places],
            {
                "rank": [place + 1 for _, place in places],
                "id": [found.ids[row][place] for row, place in places],
                "score": [found.scores[at] for at in places],
                "metadata": metadata,
            },
        )
