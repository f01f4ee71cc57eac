"""Files that list items, by id or by label: filters, and what `remove` removes."""

import warnings
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from alsh.cli.options import counted
from alsh.formats.columns import as_id
from alsh.formats.ids import read_ids
from alsh.formats.labelled import read_labelled
from alsh.formats.table import as_label
from alsh.formats.writing import as_spreadsheet_text
from alsh.support.checks import Array
from alsh.support.lazy import cached_property


class Lookup:
    """The ids that bear each label. The pairs of ids and labels are read only if one is sought."""

    def __init__(self, pairs: Callable[[], Iterable[tuple[int, str]]]) -> None:
        self._pairs = pairs

    @cached_property
    def ids(self) -> dict[str, list[int]]:
        """A label is known as it is read from a table, and as `search` writes it to one."""
        ids: dict[str, list[int]] = {}
        for id, label in self._pairs():
            ids.setdefault(as_label(label), []).append(id)
        ids.pop("", None)
        return {as_spreadsheet_text(label): some for label, some in ids.items()} | ids

    def __contains__(self, label: object) -> bool:
        return label in self.ids


NO_LABELS = Lookup(list)


def read_listed(path: str, items: Lookup, queries: Lookup, missing_ok: bool = True) -> Array:
    """`read_ids`, for a file that may have labels. One that several items share means them all."""
    columns = read_labelled(path, items, queries)
    if columns is None or not (items.ids or queries.ids):
        try:
            return read_ids(path)
        except ValueError as error:
            if not str(error).endswith("has no rows of numbers"):
                raise
            cause = (
                "none of the items' labels" if items.ids else "no ids, and the items have no labels"
            )
            raise ValueError(f"{path} has {cause}") from None
    found: list[Sequence[Sequence[int]]] = []
    for (cells, numbered), lookup in zip(columns[::-1], (items, queries), strict=False):
        if numbered:
            found.insert(0, [[as_id(cell) or 0] for cell in cells])
            continue
        found.insert(0, [lookup.ids.get(cell, ()) for cell in cells])
        if len(found) == 1 and (unknown := [cell for cell in cells if cell not in lookup]):
            cause = (
                f"{path} has {counted(len(unknown), 'unknown label')}, such as {unknown[0]!r:.60}"
            )
            if not missing_ok:
                raise ValueError(f"{cause}; pass --missing-ok to skip them")
            warnings.warn(cause, stacklevel=2)
    if len(found) == 1:
        return np.array([id for ids in found[0] for id in ids], np.int64).reshape(-1, 1)
    pairs = [(a, b) for first, second in zip(*found, strict=True) for a in first for b in second]
    if found[0] and not any(found[0]):
        raise ValueError(f"{path} names none of the queries in its first column")
    return np.array(pairs, np.int64).reshape(-1, 2)


def one_column(path: str, listed: Array) -> Array:
    if listed.shape[1] != 1:
        raise ValueError(f"{path} has two columns; expected one id on each line")
    return listed[:, 0]
