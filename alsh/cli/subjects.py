"""What the commands work on: a saved index, a collection, or the codes of a hashed matrix."""

import argparse
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from alsh.cli.exported import Page
from alsh.cli.inputs import Paths, read_queries
from alsh.cli.options import refuse_flags
from alsh.formats import Vectors
from alsh.formats.records import Record
from alsh.support.archive import archive_kind
from alsh.support.checks import Array

Columns = dict[str, Sequence[Any] | Array]  # of a table of results, by name
Summary = dict[str, object]  # the one row that `info`, `build` and every change print
Hits = tuple[Array, Columns]  # each hit's row among the queries, and its own columns


class Subject(ABC):
    """A command's subject, with the command's options. Each change is saved before it returns."""

    NOUN: ClassVar[str]
    FOREIGN_FLAGS: ClassVar[tuple[str, ...]]  # those that only other kinds take
    dimensions: int | None
    columns: list[str] | None  # the names of the coordinates

    def __init__(self, options: argparse.Namespace, path: str) -> None:
        refuse_flags(options, self.FOREIGN_FLAGS, f"does not apply to {self.NOUN}")
        self.options, self.path = options, path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None

    def read(self, path: Paths | None, prefix: str = "", key: str = "test") -> Vectors:
        """Vectors that fit the items. A benchmark set gives its array `key`."""
        if path is None:
            raise ValueError(
                f"QUERIES is missing; expected a file of vectors to search {self.path}"
            )
        return read_queries(self.options, path, self.dimensions, self.columns, prefix, key)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def search(self, queries: Vectors, k: int, spans: Iterator[slice]) -> Iterator[Hits]:
        """The hits of each span of the queries, under the options' filters."""


class Store(Subject):
    """A subject that holds vectors, and can be changed."""

    @abstractmethod
    def describe(self) -> Summary: ...

    @abstractmethod
    def add(self) -> int:
        """Add the options' items, and count them."""

    @abstractmethod
    def remove(self) -> int:
        """Remove the items that the options name, and count them."""

    @abstractmethod
    def tune(self, sample: Vectors) -> None: ...

    @abstractmethod
    def verify(self) -> None:
        """Raise a `ValueError` if anything is damaged."""

    @abstractmethod
    def settings(self) -> Record:
        """What a new build must know, beside the items."""

    @abstractmethod
    def pages(self) -> Iterator[Page]:
        """The items, in the order of their ids."""


def ranked(rows: Array, columns: Columns) -> Columns:
    """The columns of hits, which are in the order of their queries' `rows`, behind their ranks."""
    return {"rank": (1 + np.arange(len(rows)) - np.searchsorted(rows, rows)).tolist(), **columns}


def is_collection(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "collection.sqlite"))


def open_store(options: argparse.Namespace, path: str, write: bool = False) -> Store:
    if is_collection(path):
        from alsh.cli.collected import CollectionStore

        return CollectionStore.open(options, path, write)
    from alsh.cli.indexed import IndexStore

    return IndexStore.open(options, path, write)


def open_subject(options: argparse.Namespace, path: str) -> Subject:
    if not is_collection(path) and archive_kind(path) == "Embedding":
        from alsh.cli.embedded import HashedMatrix

        return HashedMatrix(options, path)
    return open_store(options, path)
