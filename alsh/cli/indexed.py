"""An `Index` and its labels, as the subject of a command."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self, cast

import numpy as np

import alsh
from alsh.cli.exported import Page, page_rows
from alsh.cli.inputs import Paths, Source, as_frame, require_destination
from alsh.cli.labels import Labels, labels_path, load_labels
from alsh.cli.listed import Filters, read_items
from alsh.cli.options import build_settings, progress
from alsh.cli.subjects import Hits, Store, Summary, ranked
from alsh.evaluation import timed
from alsh.formats import Vectors
from alsh.formats.records import Record
from alsh.index.search.merging import Answers
from alsh.support.arrays import Ids
from alsh.support.checks import Array
from alsh.support.lazy import cached_property

if TYPE_CHECKING:
    import pyarrow as pa

    from alsh.gpu.index import DeviceIndex


class IndexStore(Store):
    NOUN = "an index (see alsh build --collection)"
    FOREIGN_FLAGS = (
        "where",
        "text",
        "group_by",
        "text_key",
        "metadata_columns",
        "string_columns",
        "date_order",
    )

    def __init__(
        self, options: argparse.Namespace, path: str, index: alsh.Index, labels: Labels
    ) -> None:
        super().__init__(options, path)
        self.index, self.labels = index, labels
        self.dimensions, self.columns = index.dimensions, labels.columns

    @classmethod
    def open(cls, options: argparse.Namespace, path: str, write: bool = False) -> Self:
        index = alsh.Index.load(path, mmap=getattr(options, "mmap", False))
        for destination in (path, labels_path(path)) if write else ():
            require_destination(destination)
        return cls(options, path, index, load_labels(path, getattr(options, "labels", None), write))

    @classmethod
    def build(cls, options: argparse.Namespace, path: str, source: Source) -> Self:
        """A new index, which `save` writes to `path`."""
        items, metric, sample, _ = source
        count, width = items.values.shape
        fitted = "" if sample is None else f", for a sample of {len(sample.values):,} queries"
        progress(options, f"building from {count:,} × {width}, metric {metric}{fitted}")
        settings = build_settings(options)
        settings |= {"metric": metric, "threads": options.threads}
        settings |= {"queries": sample and sample.values, "ids": items.ids}
        index, seconds = timed(lambda: alsh.Index.build(items.values, **settings))
        progress(options, f"built in {seconds:.1f} s")
        return cls(options, path, index, Labels.of_items(items))

    def save(self) -> None:
        self.index.save(self.path)
        self.labels.save(self.path)

    def __len__(self) -> int:
        return len(self.index)

    def describe(self) -> Summary:
        index = self.index
        return {
            "kind": "Index",
            "items": len(index),
            "dimensions": index.dimensions,
            "metric": index.metric,
            "bits": index.bits,
            "store": index.store or "none",
            "labels": len(self.labels),
            **{f"{part}_bytes": size for part, size in index.memory().items()},
            "certified": "yes" if index.certified else "no",
        }

    def add(self) -> int:
        options, index = self.options, self.index
        items = self.read(options.items, key="train")
        if (ids := items.ids) is None:
            if options.replace:
                raise ValueError(
                    f"{options.items[0]} has no integer ids, by which --replace finds items"
                )
            ids = index.add(self.named(items))
            progress(options, f"numbering the items from {ids[0]}")
        elif not options.replace and len(taken := ids[np.isin(ids, index.ids)]):
            raise ValueError(f"{self.path} has the id {taken[0]} already; pass --replace")
        else:
            index.upsert(self.named(items), ids=ids)
        self.labels = self.labels.updated(index.ids, ids, items.labels)
        self.save()
        return len(ids)

    def remove(self) -> int:
        options, index, before = self.options, self.index, len(self)
        ids = read_items(options.ids, index.ids, self.labels, options.missing_ok)
        if not options.missing_ok and len(unknown := ids[~np.isin(ids, index.ids)]):
            raise ValueError(f"{self.path} has no id {unknown[0]}; pass --missing-ok to skip it")
        index.remove(ids, missing_ok=True)
        self.labels = self.labels.updated(index.ids)
        self.save()
        return before - len(self)

    def tune(self, sample: Vectors) -> None:
        self.index.tune(self.named(sample))
        self.labels = self.labels.updated(self.index.ids)
        self.save()

    def read(self, path: Paths | None, prefix: str = "", key: str = "test") -> Vectors:
        vectors = super().read(path, prefix, key)
        self.labels.refuse_stale_order(vectors.columns)
        return vectors

    def named(self, vectors: Vectors, span: slice = slice(None)) -> "Array | pa.Table":
        """An index that was built from a frame has the names of its columns, and matches them."""
        values = vectors.values[span]
        return values if self.columns else as_frame(values, vectors.columns)

    def verify(self) -> None:
        """Loading has done it."""

    def settings(self) -> Record:
        names = "metric", "store", "certified"
        return {name: getattr(self.index, name) for name in names} | {"columns": self.columns}

    def pages(self) -> Iterator[Page]:
        if self.index.store is None:
            raise ValueError(f"{self.path} keeps no vectors to export")
        ids, step = np.sort(self.index.ids), page_rows(self.dimensions)
        for some in (ids[start : start + step] for start in range(0, len(ids), step)):
            yield Page(
                some.tolist(),
                self.index.get(some),
                {"label": self.labels.of(some)} if self.labels else {},
            )

    @cached_property
    def _on_device(self) -> "DeviceIndex | None":
        if (device := getattr(self.options, "device", None)) is None:
            return None
        progress(self.options, f"copying the index to {device}")
        return self.index.to(device)

    def best(
        self,
        queries: "Array | pa.Table",
        k: int,
        recall: float,
        allow: Ids | None = None,
        exclude: Ids | list[Ids] | None = None,
    ) -> Answers:
        """`Index.search`, where the options say that it is to run."""
        if self._on_device is not None:
            return cast(Answers, self._on_device.search(queries, k, recall=recall, allow=allow))
        threads = self.options.threads
        return self.index.search(
            queries, k, recall=recall, allow=allow, exclude=exclude, threads=threads
        )

    def neighbors(self, k: int, recall: float) -> Answers:
        """`Index.neighbors`, likewise."""
        if self._on_device is not None:
            return cast(Answers, self._on_device.neighbors(k, recall=recall))
        return self.index.neighbors(k, recall=recall, threads=self.options.threads)

    def search(self, queries: Vectors, k: int, spans: Iterator[slice]) -> Iterator[Hits]:
        options = self.options
        filters = Filters(options, lambda: self.index.ids, self.labels, queries)
        for span in spans:
            batch = self.named(queries, span)
            allow, exclude = filters.of(span)
            if options.within is None:
                scores, ids = self.best(batch, k, options.recall, allow, exclude)
                rows, places = np.nonzero(ids >= 0)
                scores, ids = scores[rows, places], ids[rows, places]
            else:
                settings = {"recall": options.recall, "threads": options.threads}
                offsets, scores, ids = self.index.search_within(
                    batch, options.within, allow=allow, exclude=exclude, **settings
                )
                rows = np.repeat(np.arange(len(batch)), np.diff(offsets).astype(np.int64))
            yield span.start + rows, ranked(rows, self.labels.beside({"id": ids, "score": scores}))
