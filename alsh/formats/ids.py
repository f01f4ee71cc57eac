"""Lists of items, and of (query, item) pairs, by their ids or their labels."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from alsh.formats.arrays import map_npy
from alsh.formats.cells import as_id
from alsh.formats.delimited import SEPARATOR_LINE, split_rows, tidy
from alsh.formats.guards import as_file, suffix_of
from alsh.formats.layout import Row, extent
from alsh.formats.names import ITEM, QUERY, ROW_NUMBER, USER, names_a_list
from alsh.formats.text import Line, read_lines
from alsh.support.checks import as_ids

_QUOTED = re.compile(r'^\s*"((?:[^"]|"")*)"\s*$')


class Listed(NamedTuple):
    """A column's cells, and its header if it has one."""

    cells: list[str]
    name: str = ""


def read_listed(path: str, is_label: Callable[[str], bool]) -> list[Listed]:
    """A file's column of items, after its column of queries if it has one.

    A label may hold any separator, so the layout is the one in which the most known labels show.
    """
    if os.path.isfile(path) and not os.path.getsize(path):
        return [Listed([])]
    if suffix_of(as_file(path)) == "npy":
        if (array := map_npy(path)).ndim == 0 or array.shape[1:] not in ((), (1,), (2,)):
            raise ValueError(f"{path} has shape {array.shape}; expected one or two columns of ids")
        ids = as_ids(array.ravel(), path).reshape(-1, 2 if array.shape[1:] == (2,) else 1)
        return [Listed(list(map(str, column))) for column in ids.T.tolist()]
    lines = [line for line in read_lines(path, None) if not SEPARATOR_LINE.fullmatch(line[1])]

    def known(cell: str) -> bool:
        return as_id(cell) is None and is_label(cell)

    def evidence(mark: str | None) -> tuple[int, ...]:
        rows: list[list[str]] = []
        with suppress(ValueError):
            rows += (cells for _, cells in _rows(path, lines[:1000], mark))
        ids = [[as_id(cell) is not None for cell in cells if cell] for cells in rows]
        if mark == " ":  # which labels are full of
            return sum(map(all, ids)), 0
        names = max((sum(map(names_a_list, cells)) for cells in rows[:10]), default=0)
        labelled = sum(any(map(known, cells)) for cells in rows)
        return labelled + sum(map(all, ids)), names, names and sum(map(any, ids))

    rows = list(_rows(path, lines, max((None, ",", "\t", ";", "|", " "), key=evidence)))
    names, rows = _split_header(path, rows, known)
    listed = []
    for column in _find_columns(path, names, max((extent(row) for _, row in rows), default=1)):
        if "" in (cells := ["".join(row[column : column + 1]) for _, row in rows]):
            raise ValueError(f"{path}, line {rows[cells.index('')][0]} lacks an id or a label")
        listed.append(Listed(cells, names[column] if names else ""))
    return listed


def _rows(path: str, lines: list[Line], mark: str | None) -> Iterator[Row]:
    """Without a separator, each line is one cell, which may be in quotes."""
    if mark is not None:
        return tidy(split_rows(path, iter(lines), mark))
    return tidy((n, [_QUOTED.sub(lambda m: m[1].replace('""', '"'), text)]) for n, text in lines)


def _split_header(
    path: str, rows: list[Row], known: Callable[[str], bool]
) -> tuple[list[str], list[Row]]:
    """The header's cells, which titles may precede, and the rows of data."""
    for place, (line, cells) in enumerate(rows[:10]):
        filled = list(filter(None, cells))
        labelled, named = any(map(known, filled)), list(map(names_a_list, filled))
        if None not in map(as_id, filled) or (labelled and (not all(named) or len(rows) == 1)):
            break
        if labelled and len(filled) == 1 and filled[0] not in ("id", "label"):
            raise ValueError(
                f"{path}, line {line}, {filled[0]!r}, may be a header or an item; head the list "
                "with a line that says label, or id"
            )
        if any(named):
            return cells, rows[place + 1 :]
    return [], rows


def _find_columns(path: str, names: list[str], width: int) -> list[int]:
    """The query's column, if there is one, and the item's. Ids come before labels."""
    named = {c: name for c, name in enumerate(names) if not ROW_NUMBER.fullmatch(name)}
    queries = [c for c, name in named.items() if QUERY.fullmatch(name) or USER.fullmatch(name)]
    rest = {c: name for c, name in named.items() if c not in queries}
    for test in ITEM.fullmatch, lambda name: name.lower() == "id", names_a_list:
        if items := [column for column, name in rest.items() if test(name)]:
            return [*queries[:1], items[0]]
    if len(columns := [*queries[:1], *rest] or list(range(width))) > 2:
        raise ValueError(f"{path} has {len(columns)} columns; expected items, or queries and items")
    return columns
