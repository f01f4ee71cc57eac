"""A table of (user, item, rating), as a sparse matrix."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from alsh.formats.arrays import is_sparse_npz, read_sparse_npz
from alsh.formats.columns import as_texts, describe, find_column, names_row_numbers, vector_widths
from alsh.formats.guards import as_file
from alsh.formats.header import extent
from alsh.formats.records import Choices, Matrix
from alsh.formats.table import Table, as_label
from alsh.formats.typed import TYPED, TypedTable
from alsh.formats.vectors import TABLES, format_of
from alsh.support.atomic import FilePath
from alsh.support.checks import Array
from alsh.support.frames import Names

_Places = tuple[dict[str, int], dict[str, int]]  # the row of each user, and the column of each item

_NUMBERED = 8  # so many columns named e0, e1 and so on are coordinates

USER, ITEM, _ = _ROLES = [
    re.compile(rf"(?i)({names})s?([\W_]?(id|name))?")
    for names in (
        "user|customer|reviewer|visitor|member|uid|source",
        "item|movie|film|product|book|song|track|artist|anime|business|place|asin|isbn|iid|target",
        "(book-)?rating|score|star|value|weight|similarity|count|play",
    )
]


def read_ratings(
    path: FilePath,
    *,
    format: str | None = None,
    columns: Sequence[str | int] | None = None,
    header: bool | None = None,
    skip_lines: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Matrix:
    """A COO array with a row for each user and a column for each item, in order of appearance.

    `columns` names or numbers the user's, the item's and the rating's. By default they are found
    by name, or are the first three. A rating of 0 is stored; an empty one is unknown. A .npz file
    from `scipy.sparse.save_npz` is read as it is.
    """
    name = as_file(path)
    format = format_of(name, format)
    choices = Choices(header=header, skip_lines=skip_lines, decimal=decimal, encoding=encoding)
    if format == "npz" and is_sparse_npz(name):
        choices.allow_only(name, "a sparse matrix")
        matrix = read_sparse_npz(name)
        if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix.data).all():
            raise ValueError(f"{name} holds values that are not finite real numbers")
        return Matrix(matrix.astype(np.float64))
    if format in TYPED:
        file = TypedTable(name, format, choices)
        every = range(len(file.names))
        return _read_typed(file, _find_columns(name, file.names, len(every), every, columns))
    if format not in TABLES:
        raise ValueError(f"{name} is {format}; expected ratings in a table, or a SciPy sparse .npz")
    table = Table(name, choices)
    filled = [column for column in range(table.usual_width()) if table.kinds[column] != "empty"]
    return _read_table(table, _find_columns(name, table.names, table.width, filled, columns))


def looks_like_ratings(
    path: FilePath, *, format: str | None = None, skip_lines: int = 0, encoding: str | None = None
) -> bool:
    """Whether a file is a sparse matrix, or a table of users and items that holds no vectors."""
    name = as_file(path)
    format = format_of(name, format)
    choices = Choices(skip_lines=skip_lines, encoding=encoding)
    if format not in (*TABLES, *TYPED):
        return format == "npz" and is_sparse_npz(name)
    try:
        with warnings.catch_warnings(action="ignore"):
            table = TypedTable(name, format, choices) if format in TYPED else Table(name, choices)
    except ValueError:
        return False  # whichever reader comes next says what is wrong
    if not _names_ratings(table.names or []):
        return False
    return not vector_widths(table.names, dict(enumerate(table.kinds)), table.column)


def _names_ratings(names: list[str]) -> bool:
    roles = [any(map(role.fullmatch, names)) for role in _ROLES]
    # A wide table may be a matrix or vectors that happen to use two of the names.
    stems = Counter(re.sub("[0-9]+", "0", name) for name in names if name)
    return all(roles[:2]) and (roles[2] or extent(names) <= 4) and max(stems.values()) < _NUMBERED


def _find_columns(
    path: str, names: Names, width: int, filled: Sequence[int], chosen: Sequence[str | int] | None
) -> list[int]:
    if chosen is not None:
        found = [find_column(path, names, width, column) for column in chosen]
        if isinstance(chosen, str) or len(found) != 3 or len(set(found) - {None}) != 3:
            raise ValueError(f"columns is {chosen!r}; expected three: user, item and rating")
        return [column for column in found if column is not None]
    free = [column for column in filled if not (names and names_row_numbers(names[column]))]
    found = [next((c for c in free if names and role.fullmatch(names[c])), None) for role in _ROLES]
    others = [column for column in free if column not in found]
    # Without names, a fourth column is most often a time. With names, it may be anything.
    if len(free) < 3 or (None in found and len(free) > (3 if names else 4)):
        raise ValueError(
            f"{path} has {len(free)} columns; expected a user, an item and a rating"
            + " (pass columns=USER,ITEM,RATING to choose them)" * (len(free) > 3)
        )
    if not names and len(free) == 4:
        warnings.warn(f"{path} has no header: left out column {free[3] + 1}", stacklevel=2)
    return [others.pop(0) if column is None else column for column in found]


def _read_table(table: Table, columns: list[int]) -> Matrix:
    numbers, width = table.numbers(columns[2:]), table.usual_width()
    padded = table.has_margin()
    places: _Places = ({}, {})
    blocks, ratings, stray = [], [], None
    for batch in table.batches(max(columns) + 1, None if padded else width):
        lines = [line for line, _ in batch]
        keys = [[row[column] for _, row in batch] for column in columns[:2]]
        blocks.append(_placed(table.path, table.names, columns, keys, places, lines, "line"))
        ratings.append(numbers.parse([(n, [row[columns[2]]]) for n, row in batch], missing=True))
        if padded and stray is None:
            stray = next((line for line, row in batch if extent(row) > width), None)
    if stray is not None:
        warnings.warn(
            f"{table.path}: left out cells beyond the named columns, first on line {stray}",
            stacklevel=2,
        )
    values = np.concatenate(ratings)
    table.refuse_totals(batch[-1], values)
    return _assembled(table.path, np.hstack(blocks), values[:, 0], places, "line")


def _read_typed(file: TypedTable, columns: list[int]) -> Matrix:
    rating = describe(file.names, columns[2])
    if file.kinds[columns[2]] != "number":
        raise ValueError(f"{file.path}, {rating} holds no numbers; expected ratings")
    values = file.numbers(columns[2:])[:, 0].astype(np.float64)
    if len(infinite := np.flatnonzero(np.isinf(values))):
        raise ValueError(f"{file.path}, row {infinite[0]}, {rating} is infinite; expected a number")
    keys = [as_texts(file.path, file.cells(column)) for column in columns[:2]]
    places: _Places = ({}, {})
    block = _placed(file.path, file.names, columns, keys, places, range(len(values)), "row")
    return _assembled(file.path, block, values, places, "row")


def _placed(
    path: str,
    names: Names,
    columns: list[int],
    keys: list[list[str]],
    places: _Places,
    lines: Sequence[int],
    unit: str,
) -> Array:
    """Each rating's user, item and line, as three rows of numbers. New keys join `places`."""
    block = np.empty((3, len(lines)), np.int64)
    block[2] = lines
    for axis, seen in enumerate(places):
        labels = list(map(_as_key, keys[axis]))
        if "" in labels:
            raise ValueError(
                f"{path}, {unit} {lines[labels.index('')]}, {describe(names, columns[axis])} is "
                f"empty; expected {('a user', 'an item')[axis]}"
            )
        block[axis] = [seen.setdefault(label, len(seen)) for label in labels]
    return block


def _assembled(path: str, block: Array, values: Array, places: _Places, unit: str) -> Matrix:
    from scipy import sparse

    known = ~np.isnan(values)
    (users, items, lines), values = block[:, known], values[known]
    kept = _without_repeats(path, users * len(places[1]) + items, values, lines, unit)
    shape = (len(places[0]), len(places[1]))
    matrix = sparse.coo_array((values[kept], (users[kept], items[kept])), shape=shape)
    return Matrix(matrix, list(places[0]), list(places[1]))


def _as_key(cell: str) -> str:
    """Ids that passed through a column of floats read 12.0, and are the same as 12."""
    label = as_label(cell)
    return label[:-2] if label.endswith(".0") and label[:-2].isdecimal() else label


def _without_repeats(path: str, pairs: Array, values: Array, lines: Array, unit: str) -> Array:
    """The first row for each pair. Later ones must agree with it, since SciPy would add them."""
    _, firsts, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    if len(clashes := np.flatnonzero(values != values[firsts[inverse]])):
        row, first = clashes[0], firsts[inverse[clashes[0]]]
        raise ValueError(
            f"{path}, {unit} {lines[row]} gives {values[row]:g} to the user and item that {unit} "
            f"{lines[first]} gives {values[first]:g}; expected one rating for each pair"
        )
    return firsts
