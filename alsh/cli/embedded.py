"""A file from `alsh hash`, as the subject of a search. Its items are a matrix's columns."""

import argparse
from collections.abc import Iterator

import numpy as np

import alsh
from alsh.cli.indexed import IndexStore
from alsh.cli.inputs import Paths, holds_ratings, refuse_archive
from alsh.cli.labels import load_labels
from alsh.cli.listed import Filters
from alsh.cli.options import MATRIX_OPTIONS, advising, given
from alsh.cli.subjects import Hits, Subject, ranked
from alsh.formats import Vectors, read_matrix


class HashedMatrix(Subject):
    """Queries are codes, and scores are the entries' estimates. It is exact at any recall."""

    NOUN = "a hashed matrix"
    FOREIGN_FLAGS = (*IndexStore.FOREIGN_FLAGS, "device")

    def __init__(self, options: argparse.Namespace, path: str) -> None:
        super().__init__(options, path)
        self._embedding = embedding = alsh.Embedding.load(path, mmap=options.mmap)
        self._codes = alsh.HammingIndex(embedding.column_codes, bits=embedding.bits)
        self._labels = load_labels(path, options.labels)

    def __len__(self) -> int:
        return len(self._codes)

    def read(self, path: Paths | None, prefix: str = "", key: str = "test") -> Vectors:
        """Codes for the rows of a file of similarities, or without one the embedding's own."""
        if not isinstance(path, str):
            return Vectors(self._embedding.row_codes)
        if others := given(self.options).keys() - MATRIX_OPTIONS:
            raise ValueError(
                f"{path} is read as a matrix, so takes no --{min(others).replace('_', '-')}"
            )
        refuse_archive(path, "similarities")
        if holds_ratings(path, given(self.options)):
            raise ValueError(f"{path} lists ratings; expected a row of similarities for each query")
        with advising():
            matrix = read_matrix(path, **given(self.options))
        values, names, columns = matrix.values, matrix.column_labels, self._labels.columns
        self._labels.refuse_stale_order(names)
        if columns and names and names != columns:
            values = np.full((len(values), len(self)), np.nan)
            values[:, _places(path, names, columns)] = matrix.values
        if values.shape[1] != len(self):
            raise ValueError(
                f"{path} has rows of width {values.shape[1]}; expected {len(self)}, one for each "
                "column of the hashed matrix, with nan where it is unknown"
            )
        return Vectors(self._embedding.encode_rows(values), labels=matrix.row_labels)

    def search(self, queries: Vectors, k: int, spans: Iterator[slice]) -> Iterator[Hits]:
        options, embedding = self.options, self._embedding
        filters = Filters(options, lambda: np.arange(len(self)), self._labels, queries)
        k, least = (k, -np.inf) if options.within is None else (len(self), options.within)
        for span in spans:
            allow, exclude = filters.of(span)
            distances, ids = self._codes.search(
                queries.values[span], k, allow=allow, exclude=exclude, threads=options.threads
            )
            scores = embedding.alpha * (1 - 2.0 * distances / embedding.bits) - embedding.theta
            rows, _ = hits = np.nonzero((ids >= 0) & (scores >= least))
            columns = self._labels.beside({"id": ids[hits], "score": scores[hits]})
            yield span.start + rows, ranked(rows, columns)


def _places(path: str, names: list[str], columns: list[str]) -> list[int]:
    """Where each of a query file's columns is among the hashed matrix's."""
    for name in names:
        if columns.count(name) != 1 or names.count(name) != 1:
            raise ValueError(
                f"{path} has the column {name!r:.40}; expected names that occur once there and "
                "once in the hashed matrix"
            )
    return [columns.index(name) for name in names]
