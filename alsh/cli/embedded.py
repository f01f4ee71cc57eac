"""What `alsh search` needs for a file from `alsh hash`, whose items are a matrix's columns."""

import argparse
from typing import Any

import numpy as np

import alsh
from alsh.cli.inputs import holds_ratings, refuse_archive
from alsh.cli.options import MATRIX_OPTIONS, given, read
from alsh.formats import Vectors, read_matrix
from alsh.support.checks import Array


class Columns:
    """An embedding's columns, behind the calls that the command makes of an `Index`.

    Queries are codes, and scores are the entries' estimates. The search is exact, at any recall.
    """

    def __init__(self, embedding: Any) -> None:
        self.embedding = embedding
        self._codes = alsh.HammingIndex(embedding.column_codes, bits=embedding.bits)

    def __len__(self) -> int:
        return len(self._codes)

    def search(
        self, codes: Array, k: int, *, recall: float, allow: Any, exclude: Any, threads: int | None
    ) -> tuple[Array, Array]:
        filtered = allow is not None or exclude is not None
        distances, ids = self._codes.search(codes, len(self) if filtered else k, threads=threads)
        if allow is not None:
            ids[~np.isin(ids, allow)] = -1
        for number, row in enumerate(ids if exclude is not None else ()):
            row[np.isin(row, exclude[number] if isinstance(exclude, list) else exclude)] = -1
        kept = np.argsort(ids < 0, axis=1, kind="stable")[:, :k]
        agreement = 1 - 2.0 * np.take_along_axis(distances, kept, axis=1) / self.embedding.bits
        scores = self.embedding.alpha * agreement - self.embedding.theta
        return scores, np.take_along_axis(ids, kept, axis=1)

    def search_within(
        self, codes: Array, threshold: float, **settings: Any
    ) -> tuple[Array, Array, Array]:
        scores, ids = self.search(codes, len(self), **settings)
        hits = (ids >= 0) & (scores >= threshold)
        return np.append(0, hits.sum(axis=1).cumsum()), scores[hits], ids[hits]


def read_rows(options: argparse.Namespace, embedding: Any, columns: list[str] | None) -> Vectors:
    """Codes for the rows of the query file, or without one the embedding's own."""
    path, arguments = options.queries, given(options)
    if path is None:
        return Vectors(embedding.row_codes)
    if not arguments.keys() <= set(MATRIX_OPTIONS):
        raise ValueError(f"{path} is read as a matrix, so takes no --id-column or --ignore-columns")
    refuse_archive(path, "similarities")
    if holds_ratings(path, arguments):
        raise ValueError(f"{path} lists ratings; expected a row of similarities for each query")
    matrix = read(read_matrix, path, arguments)
    values, names, width = matrix.values, matrix.column_labels, len(embedding.column_codes)
    if hasattr(values, "toarray"):
        raise ValueError(f"{path} is sparse; expected a dense matrix, with NaN for unknown entries")
    if columns and names and names != columns:
        values = np.full((len(values), width), np.nan)
        values[:, _places(path, names, columns)] = matrix.values
    if values.shape[1] != width:
        raise ValueError(
            f"{path} has rows of width {values.shape[1]}; expected {width}, one for each column "
            "of the hashed matrix, with nan where it is unknown"
        )
    return Vectors(embedding.encode_rows(values), labels=matrix.row_labels)


def _places(path: str, names: list[str], columns: list[str]) -> list[int]:
    """Where each of a query file's columns is among the hashed matrix's."""
    for name in names:
        if columns.count(name) != 1 or names.count(name) != 1:
            raise ValueError(
                f"{path} has the column {name!r:.40}; expected names that occur once there and "
                "once in the hashed matrix"
            )
    return [columns.index(name) for name in names]
