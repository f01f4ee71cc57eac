"""Lists of items, and of (query, item) pairs, that name them by their labels."""

import csv
import os
import re
import warnings
from collections.abc import Container
from itertools import islice
from typing import NamedTuple

from alsh.formats.columns import as_id, names_a_label, names_an_id, names_row_numbers
from alsh.formats.guards import as_file, suffix_of
from alsh.formats.ratings import ITEM, USER
from alsh.formats.table import as_label
from alsh.formats.text import read_lines

_SEPARATORS = (None, ",", "\t", ";", "|")  # None leaves a line whole: a label may hold any of them
_SAMPLE_ROWS = 1000
_TITLE_ROWS = 10  # among which the header is sought
_DIGITS = re.compile(r'(?:[\s,;|"]|0(?![0-9])|[1-9][0-9]*+)*')  # 007 is a label
_QUERY = re.compile(r"(?i)query([\W_]?(id|label|name))?|qid")
_ONLY_LABELS = re.compile(r"(?i)(.*[\W_])?(label|name|word|token|title|term)s?")


class Listed(NamedTuple):
    """A column's cells. `numbered` says that they are ids, and not labels."""

    cells: list[str]
    numbered: bool


def read_labelled(
    path: str, items: Container[str], queries: Container[str] = (), *, always: bool = False
) -> list[Listed] | None:
    """A file's column of items, after its column of queries if it has one.

    The layout is the one in which most of the known labels show. A file with no sign of labels is
    left to `read_ids`, and this returns None. `always` is for labels that may well be numbers.
    """
    if (os.path.isfile(path) and not os.path.getsize(path)) or suffix_of(as_file(path)) == "npy":
        return None
    lines = list(read_lines(path, None))
    if lines and re.fullmatch(r'(?i)"?sep=."?\s*', lines[0]):
        lines[0] = ""
    if not always and _has_only_ids(lines):
        return None

    def known(cell: str) -> bool:
        return (always or as_id(cell) is None) and (cell in items or cell in queries)

    def evidence(separator: str | None) -> tuple[int, int]:
        rows = [row for _, row in _rows(path, lines[:_SAMPLE_ROWS], separator, False)]
        roles = max((sum(map(_is_role, row)) for row in rows[:_TITLE_ROWS]), default=0)
        return sum(any(map(known, row)) for row in rows), roles

    names, rows = _split_header(
        path, _rows(path, lines, max(_SEPARATORS, key=evidence), True), items
    )
    everything = [names, *(row for _, row in rows)]
    filled = sorted({column for row in everything for column, cell in enumerate(row) if cell}) or [
        0
    ]
    listed = []
    for column in _find_columns(names, filled):
        cells = [row[column] if column < len(row) else "" for _, row in rows]
        labels = column < len(names) and _names_labels(names[column])
        listed.append(Listed(cells, not labels and all(as_id(c) is not None for c in cells)))
    shown = any(map(_names_labels, names)) or any(any(map(known, one.cells)) for one in listed)
    if not (always or shown):
        return None
    if len(listed) > 2:
        raise ValueError(
            f"{path} has {len(listed)} columns; expected an item, or a query and an item"
        )
    for one in listed:
        if "" in one.cells:
            line = rows[one.cells.index("")][0]
            raise ValueError(f"{path}, line {line} has an empty cell; expected an id or a label")
    return listed


def _has_only_ids(lines: list[str]) -> bool:
    """Whether all is digits, perhaps below a header that names no labels."""
    top = [cell for cell in re.split(r'[\s,;|"]+', "".join(lines[:1])) if cell]
    plain = all(
        as_id(cell) is not None or (_is_role(cell) and not _names_labels(cell)) for cell in top
    )
    return plain and all(map(_DIGITS.fullmatch, islice(lines, 1, None)))


def _names_labels(name: str) -> bool:
    return bool(_ONLY_LABELS.fullmatch(name)) and not (USER.fullmatch(name) or ITEM.fullmatch(name))


def _rows(
    path: str, lines: list[str], separator: str | None, strict: bool
) -> list[tuple[int, list[str]]]:
    """The number and the cells of each line that is not blank."""
    if separator is None:
        rows = [(number, [_unquoted(as_label(line))]) for number, line in enumerate(lines, 1)]
        return [row for row in rows if row[1][0]]
    rows, reader = [], csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            rows.append((reader.line_num, list(map(as_label, cells))))
    except csv.Error as error:
        if strict:
            raise ValueError(f"{path}, line {reader.line_num} cannot be read: {error}") from None
    return [row for row in rows if any(row[1])]


def _unquoted(line: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', line)
    return line if quoted is None else quoted[1].replace('""', '"')


def _is_role(name: str) -> bool:
    patterns = _QUERY, _ONLY_LABELS, USER, ITEM
    return names_an_id(name) or names_a_label(name) or any(p.fullmatch(name) for p in patterns)


def _split_header(
    path: str, rows: list[tuple[int, list[str]]], items: Container[str]
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header's cells, which titles may precede, and the rows of data."""
    for place, (line, cells) in enumerate(islice(rows, _TITLE_ROWS)):
        filled = [cell for cell in cells if cell]
        if any(cell in items for cell in filled):
            # Among words, "name" and "id" are labels too.
            if not all(map(_is_role, filled)) or place == len(rows) - 1:
                break
            if len(filled) == 1 and as_id(rows[place + 1][1][0]) is None:
                if filled[0] not in ("id", "label"):
                    break
                warnings.warn(
                    f"{path}: took line {line}, {filled[0]!r}, for a header", stacklevel=2
                )
        if any(map(_is_role, filled)):
            return cells, rows[place + 1 :]
    return [], rows


def _find_columns(names: list[str], columns: list[int]) -> list[int]:
    """The query's column, if one is named, and the item's. Ids come before labels."""
    named = {c: names[c] for c in columns if c < len(names) and not names_row_numbers(names[c])}
    queries = [c for c, name in named.items() if _QUERY.fullmatch(name) or USER.fullmatch(name)]
    rest = {c: name for c, name in named.items() if c not in queries}
    for test in ITEM.fullmatch, lambda name: name.lower() == "id", _is_role:
        if items := [column for column, name in rest.items() if test(name)]:
            return [*queries[:1], items[0]]
    return [*queries[:1], *rest] or columns
