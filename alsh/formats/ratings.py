"""A table of (user, item, rating), as a sparse matrix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from alsh.formats.arrays import is_sparse_npz, read_sparse_npz
from alsh.formats.cells import as_label
from alsh.formats.columns import Roles
from alsh.formats.files import TABLES, format_of, open_table
from alsh.formats.guards import as_file
from alsh.formats.names import ITEM, RATING, ROW_NUMBER, USER, VECTOR, series_of
from alsh.formats.records import Choices, Matrix, Place, other_place
from alsh.formats.vectors import read_whole
from alsh.support.atomic import FilePath
from alsh.support.checks import Array

if TYPE_CHECKING:
    from alsh.formats.table import Table

_ROLES = USER, ITEM, RATING
_SERIES = 8  # so many columns named e0, e1 and so on are coordinates


def read_ratings(
    path: FilePath,
    *,
    format: str | None = None,
    columns: Sequence[str | int] | None = None,
    header: bool | None = None,
    skip_lines: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Matrix:
    """A COO array with a row for each user and a column for each item, in order of appearance.

    `columns` names or numbers the user's, the item's and the rating's. By default they are found
    by name, or are the first three. A rating of 0 is stored; an empty one is unknown. A .npz file
    from `scipy.sparse.save_npz` is read as it is.
    """
    from scipy import sparse

    name = as_file(path)
    choices = Choices(None, None, None, (), None, header, skip_lines, separator, decimal, encoding)
    if (format := format_of(name, format)) == "npz" and is_sparse_npz(name):
        choices.allow_only(name, "a sparse matrix")
        return read_sparse_npz(name)
    if format not in TABLES:
        raise ValueError(f"{name} is {format}; expected ratings in a table, or a SciPy sparse .npz")
    format = "csv" if format == "txt" else format  # it is no list of word vectors
    values, place, users, items, _, _ = read_whole(
        name, format, choices, lambda table, _: _roles(table, columns), False
    )
    (rows, user_names), (places, item_names) = (
        _numbered(() if keys is None else keys, place, noun)
        for keys, noun in ((users, "user"), (items, "item"))
    )
    # Rows that repeat a pair must agree, since SciPy would add them.
    known = np.flatnonzero(~np.isnan(ratings := values[:, 0].astype(np.float64)))
    pairs = (rows * len(item_names) + places)[known]
    _, firsts, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    if len(clashes := np.flatnonzero(ratings[known] != ratings[(kept := known[firsts])[inverse]])):
        row, first = known[clashes[0]], kept[inverse[clashes[0]]]
        raise ValueError(
            f"{place(row)} gives {ratings[row]:g} to the user and item that "
            f"{other_place(place, row, first)} gives {ratings[first]:g}; expected one rating"
        )
    shape = len(user_names), len(item_names)
    matrix = sparse.coo_array((ratings[kept], (rows[kept], places[kept])), shape)
    return Matrix(matrix, user_names, item_names)


def looks_like_ratings(path: str, format: str | None, choices: Choices) -> bool:
    """Whether a file is a sparse matrix, or a table of users and items that holds no vectors."""
    if (format := format_of(as_file(path), format)) not in TABLES:
        return format == "npz" and is_sparse_npz(path)
    try:
        table = open_table(path, format, choices)
    except ValueError:
        return False  # whichever reader comes next says what is wrong
    user, item, rating, vector = (
        any(map(role.fullmatch, table.names)) for role in (*_ROLES, VECTOR)
    )
    series = max(Counter(filter(None, map(series_of, table.names))).values(), default=0)
    named = user and item and (rating or len(table.names) <= 4)
    return named and not vector and series < _SERIES and "vector" not in table.kinds


def _roles(table: "Table", chosen: Sequence[str | int] | None) -> Roles:
    """Users stand as the ids, items as the labels, and ratings as the only entries."""
    names = table.names
    free = [c for c, kind in enumerate(table.kinds) if names[c] or kind != "empty"]
    free = [c for c in free if not (any(names) and ROW_NUMBER.fullmatch(names[c]))]
    found = [next((c for c in free if role.fullmatch(names[c])), None) for role in _ROLES]
    if chosen is not None:
        found = list(map(table.find, chosen))
        if isinstance(chosen, str) or len(found) != 3 or len(set(found) - {None}) != 3:
            raise ValueError(f"columns is {chosen!r}; expected three: user, item and rating")
    # Without names, a fourth column is most often a time. With names, it may be anything.
    elif len(free) < 3 or (None in found and len(free) > (3 if any(names) else 4)):
        raise ValueError(
            f"{table.path} has {len(free)} columns; expected a user, an item and a rating"
            + " (pass columns=USER,ITEM,RATING to choose them)" * (len(free) > 3)
        )
    others = [column for column in free if column not in found]
    user, item, rating = (others.pop(0) if column is None else column for column in found)
    return Roles([rating], user, item, entries=True)


def _numbered(cells: Iterable[object], place: Place, noun: str) -> tuple[Array, list[str]]:
    """Each cell's number among the distinct ones, and those. An id of 12.0 is that of 12."""
    keys = [as_label(str(cell)) for cell in cells]
    keys = [key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key for key in keys]
    if "" in (numbers := {key: number for number, key in enumerate(dict.fromkeys(keys))}):
        raise ValueError(f"{place(keys.index(''))} has no {noun}")
    return np.fromiter(map(numbers.__getitem__, keys), np.int64), list(numbers)
