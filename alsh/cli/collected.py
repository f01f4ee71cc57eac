"""A `Collection`, as the subject of a command."""

import argparse
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

import alsh
from alsh.cli.exported import Page, page_rows
from alsh.cli.inputs import Paths, as_frame, as_source, fitted
from alsh.cli.metadata import Documents, read_documents
from alsh.cli.options import build_settings, counted, progress, refuse_flags
from alsh.cli.output import as_spreadsheet_text
from alsh.cli.subjects import Hits, Store, Summary, is_collection, ranked
from alsh.collection.inputs import as_items
from alsh.collection.values import reached
from alsh.formats import Vectors
from alsh.formats.cells import as_id, as_label
from alsh.formats.records import Record
from alsh.support.buffers import is_on_disk


class CollectionStore(Store):
    NOUN = "a collection"
    FOREIGN_FLAGS = ("within", "allow", "exclude", "labels", "bits", "seed", "device")

    def __init__(self, options: argparse.Namespace, path: str, **settings: Any) -> None:
        """`settings` are those of `Collection.open`."""
        super().__init__(options, path)
        self._where = _read_where(getattr(options, "where", None))
        columns = _load_columns(path)
        self.docs = docs = alsh.Collection.open(path, **settings)
        self.dimensions, self.columns = docs.dimensions, docs.columns or columns

    def __exit__(self, *error: object) -> None:
        self.docs.close()

    @classmethod
    def open(cls, options: argparse.Namespace, path: str, write: bool = False) -> Self:
        return cls(options, path, read_only=not write, mmap=getattr(options, "mmap", False))

    @classmethod
    def build(cls, options: argparse.Namespace, path: str) -> Summary:
        refuse_flags(options, (*cls.FOREIGN_FLAGS, "threads"), f"does not apply to {cls.NOUN}")
        if options.store == "none":
            raise ValueError(f"--store none does not apply to {cls.NOUN}")
        if is_collection(path):
            with alsh.Collection.open(path, read_only=True) as docs:
                if len(docs):
                    raise ValueError(
                        f"{path} holds a collection already; use alsh add, or delete it"
                    )
        items, key = read_documents(options, None, options.text_key), options.text_key
        if key and not any(
            isinstance(text, str) for one in items.metadata for text in reached(one, key)
        ):
            raise ValueError(f"--text-key is {key!r:.40}, under which no item has any text")
        vectors, metric, sample, _ = as_source(options, items.vectors, "cosine", items.how)
        ids = items.ids or list(map(str, range(len(vectors.values))))
        _check(options.items[0], ids, items)  # before there is a folder to leave behind
        settings = build_settings(options) | {"metric": metric, "text_key": items.text_key}
        with cls(options, path, mmap=is_on_disk(vectors.values), **settings) as store:
            progress(options, f"storing {counted(len(ids), 'item')}, metric {metric}")
            store.docs.upsert(
                ids, as_frame(vectors.values, vectors.columns), metadata=items.metadata
            )
            if sample is not None:
                store.tune(sample)
            return store.describe()

    def __len__(self) -> int:
        return len(self.docs)

    def describe(self) -> Summary:
        docs = self.docs
        return {
            "kind": "Collection",
            "items": len(docs),
            "dimensions": docs.dimensions,
            "metric": docs.metric,
            "certified": "yes" if docs.certified else "no",
        }

    def add(self) -> int:
        options, docs = self.options, self.docs
        items = read_documents(options, self.dimensions, docs.text_key)
        values = fitted(items.vectors, options.items, self.dimensions, self.columns).values
        if (ids := items.ids) is None:
            if options.replace:
                raise ValueError(f"{options.items[0]} has no ids, by which --replace finds items")
            first = 1 + max((n for n in map(as_id, docs.ids) if n is not None), default=-1)
            ids = list(map(str, range(first, first + len(values))))
        elif not options.replace and (taken := next(filter(docs.__contains__, ids), None)):
            raise ValueError(f"{self.path} has the id {taken!r:.60} already; pass --replace")
        _check(options.items[0], ids, items)
        docs.upsert(ids, values, metadata=items.metadata)
        return len(ids)

    def remove(self) -> int:
        from alsh.formats.ids import read_listed

        if (path := self.options.ids) is None:
            return self.docs.delete(where=self._where)
        # A table's cell may be padded, or have the apostrophe that search gave it.
        ids = self.docs.ids
        spellings = {spell(id): id for spell in (as_spreadsheet_text, as_label, str) for id in ids}
        (cells, _), *more = read_listed(path, spellings.__contains__)
        if more:
            raise ValueError(f"{path} has two columns; expected one id on each line")
        if not self.options.missing_ok and (unknown := [c for c in cells if c not in spellings]):
            raise ValueError(
                f"{self.path} has no id {unknown[0]!r:.60}; pass --missing-ok to skip it"
            )
        return self.docs.delete([spellings[c] for c in cells if c in spellings], where=self._where)

    def tune(self, sample: Vectors) -> None:
        self.docs.tune(sample.values)

    def verify(self) -> None:
        self.docs.verify()

    def settings(self) -> Record:
        names = "metric", "store", "certified", "text_key"
        return {name: getattr(self.docs, name) for name in names} | {"columns": self.columns}

    def pages(self) -> Iterator[Page]:
        after, limit = "", page_rows(self.dimensions)
        while (items := self.docs.get(where=self._where, limit=limit, after=after)).ids:
            yield Page(items.ids, items.vectors, {"metadata": items.metadata})
            after = items.ids[-1]

    def read(self, path: Paths | None, prefix: str = "", key: str = "test") -> Vectors:
        """Words alone are one query, which has no coordinates."""
        if path is None and self.options.text is not None:
            return Vectors(np.empty((1, 0)))
        return super().read(path, prefix, key)

    def search(self, queries: Vectors, k: int, spans: Iterator[slice]) -> Iterator[Hits]:
        options = self.options
        if options.text is not None and self.docs.text_key is None:
            raise ValueError(f"{self.path} has no text for --text; build it with --text-key NAME")
        settings = {name: getattr(options, name) for name in ("group_by", "recall", "threads")}
        for span in spans:
            batch = queries.values[span]
            texts = None if options.text is None else [options.text] * len(batch)
            found = self.docs.search(
                batch if batch.size else None, k, where=self._where, text=texts, **settings
            )
            hits = [(r, p) for r, ids in enumerate(found.ids) for p, id in enumerate(ids) if id]
            rows = np.array([row for row, _ in hits], np.int64)
            ids, scores, metadata = (
                [one[r][p] for r, p in hits] for one in (found.ids, found.scores, found.metadata)
            )
            if options.format == "csv":
                metadata = [json.dumps(one, ensure_ascii=False) for one in metadata]
            yield (
                span.start + rows,
                ranked(rows, {"id": ids, "score": scores, "metadata": metadata}),
            )


def _check(path: str, ids: list[str], items: Documents) -> None:
    try:
        as_items(ids, items.vectors.values, items.metadata, None)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error


def _load_columns(folder: str) -> list[str] | None:
    """The names of the coordinates, where version 0.1.0 stored them."""
    if not (path := Path(folder, "columns.json")).exists():
        return None
    with suppress(ValueError, RecursionError):
        columns = json.loads(path.read_bytes())
        if columns is None or (type(columns) is list and set(map(type, columns)) == {str}):
            return columns
    raise ValueError(f"{path} is damaged; delete it to match columns by their places")


def _read_where(text: str | None) -> dict[str, object] | None:
    def distinct(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(entries := dict(pairs)) < len(pairs):
            raise ValueError("an object repeats a key, where $and is needed")
        return entries

    try:
        if text is None or isinstance(where := json.loads(text, object_pairs_hook=distinct), dict):
            return None if text is None else where
        raise ValueError("it is no object")
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"""--where cannot be read ({error}); expected JSON, such as '{{"lang": "en"}}'"""
        ) from None
