"""Files that list items, by id or by label: filters, and what `remove` removes."""

import argparse
import warnings
from collections.abc import Callable

import numpy as np

from alsh.cli.labels import Labels
from alsh.cli.options import counted
from alsh.cli.output import as_spreadsheet_text
from alsh.formats import Vectors
from alsh.formats.cells import as_id, as_label
from alsh.formats.names import ID, ONLY_LABELS
from alsh.support.checks import Array
from alsh.support.lazy import cached_property


class Lookup:
    """From the cells of a list to ids. The labels are decoded only if one is sought."""

    def __init__(self, ids: Array, labels: Labels) -> None:
        self.ids, self._labels = ids, labels

    @cached_property
    def by_label(self) -> dict[str, list[int]]:
        """A label is known as it is read from a table, and as `search` writes it to one."""
        ids: dict[str, list[int]] = {}
        for id, label in self._labels.pairs().items():
            ids.setdefault(as_label(label), []).append(id)
        ids.pop("", None)
        return {as_spreadsheet_text(label): some for label, some in ids.items()} | ids

    def find(self, path: str, cells: list[str], name: str) -> list[list[int]]:
        """The ids that each cell means. Whole numbers are ids, unless their `name` says labels."""
        numbers = (
            [] if ONLY_LABELS.fullmatch(name) else [n for n in map(as_id, cells) if n is not None]
        )
        numbered = len(numbers) == len(cells)
        for number, present in zip(numbers, np.isin(numbers, self.ids).tolist(), strict=True):
            if numbered and not (present or ID.fullmatch(name)) and str(number) in self.by_label:
                raise ValueError(
                    f"{path} has {number}, which is no id but a label; head the list with a line "
                    "that says id, or label"
                )
            if not numbered and present and str(number) not in self.by_label:
                other = next(cell for cell in cells if as_id(cell) is None)
                raise ValueError(
                    f"{path} has {other!r:.60} among ids; expected only ids, or only labels"
                )
        return [[id] for id in numbers] if numbered else [self.by_label.get(c, []) for c in cells]


def _read(path: str, items: Lookup, queries: Lookup | None, missing_ok: bool) -> Array:
    """A matrix of items' ids, or of (query, item) pairs. A shared label means all its items."""
    from alsh.formats.ids import read_listed

    lookups = [items] if queries is None else [queries, items]
    columns = read_listed(path, lambda cell: any(cell in one.by_label for one in lookups))
    if len(columns) > len(lookups):
        raise ValueError(f"{path} has two columns; expected one id on each line")
    found = items.find(path, *columns[-1])
    if unknown := [cell for cell, ids in zip(columns[-1].cells, found, strict=True) if not ids]:
        if len(unknown) == len(found):
            raise ValueError(
                f"{path} has no ids, and none of the items' labels: {unknown[0]!r:.60}"
            )
        cause = f"{path} has {counted(len(unknown), 'unknown label')}, such as {unknown[0]!r:.60}"
        if not missing_ok:
            raise ValueError(f"{cause}; pass --missing-ok to skip them")
        warnings.warn(cause, stacklevel=2)
    if len(columns) == 1:
        return np.array([id for ids in found for id in ids], np.int64).reshape(-1, 1)
    askers = lookups[0].find(path, *columns[0])
    pairs = [
        (a, b) for first, second in zip(askers, found, strict=True) for a in first for b in second
    ]
    if found and not np.isin([id for ids in askers for id in ids], lookups[0].ids).any():
        raise ValueError(f"{path} names none of the queries in its first column")
    return np.array(pairs, np.int64).reshape(-1, 2)


def read_items(path: str, ids: Array, labels: Labels, missing_ok: bool) -> Array:
    """Those of `ids` that a file lists, and any others that it has."""
    return _read(path, Lookup(ids, labels), None, missing_ok)[:, 0]


def query_ids(queries: Vectors) -> Array:
    return np.arange(len(queries.values)) if queries.ids is None else queries.ids


class Filters:
    """The options --allow and --exclude, as the arguments of a search."""

    def __init__(
        self,
        options: argparse.Namespace,
        ids: Callable[[], Array],
        labels: Labels,
        queries: Vectors,
    ) -> None:
        self._allow: Array | None = None
        self._exclude: Array | list[Array] | None = None
        if options.allow is not None:
            self._allow = read_items(options.allow, ids(), labels, True)
        if options.exclude is not None:
            askers = Lookup(numbers := query_ids(queries), Labels.of_items(queries))
            pairs = _read(options.exclude, Lookup(ids(), labels), askers, True)
            self._exclude = pairs[:, 0]
            if pairs.shape[1] == 2:
                owners, barred = pairs[np.argsort(pairs[:, 0])].T
                spans = (np.searchsorted(owners, numbers, side) for side in ("left", "right"))
                self._exclude = [barred[start:stop] for start, stop in zip(*spans, strict=True)]

    def of(self, span: slice) -> tuple[Array | None, Array | list[Array] | None]:
        """`allow` and `exclude`, for a span of the queries."""
        exclude = self._exclude[span] if isinstance(self._exclude, list) else self._exclude
        return self._allow, exclude
