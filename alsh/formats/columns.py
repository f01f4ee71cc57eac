"""Decide which of a table's columns are coordinates, ids and labels."""

import re
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from alsh.formats.cells import vector_values
from alsh.formats.names import ID, LABEL, ROW_NUMBER, VECTOR, series_of
from alsh.formats.records import Choices
from alsh.support.checks import Array

if TYPE_CHECKING:
    from alsh.formats.table import Table

SHORT_LIST = 8  # so few numbers without brackets may be a place, a telephone number or some tags
_FIRST_VALUE = re.compile(r".*(?:[0-9]\.|[\[({]\s*-?[0-9]*\.?)[0-9]+(?:[eE][-+]?[0-9]+)?")


class Roles(NamedTuple):
    """Vectors are whole in the column `key`, or else have a column for each coordinate.

    `others` are left out, or become records. `entries` may be unknown, and are float64.
    """

    coordinates: list[int]
    ids: int | None = None
    labels: int | None = None
    others: tuple[int, ...] = ()
    key: int | None = None
    entries: bool = False


Assign = Callable[["Table", Choices], Roles]


def vector_roles(table: "Table", choices: Choices) -> Roles:
    """The caller's choices come first, then the columns' names, then what they hold."""
    names, kinds = table.names, table.kinds
    key, ids, labels = map(table.find, (choices.key, choices.id_column, choices.label_column))
    ignored = set(map(table.find, choices.ignore_columns))
    taken = {key, ids, labels, *ignored, *map(table.find, choices.metadata_columns or ())}
    used = [c for c, kind in enumerate(kinds) if names[c] or kind != "empty"]
    plain = [c for c in used if c not in taken and kinds[c] in ("number", "text", "list")]
    named_ids = [c for c in plain if ID.fullmatch(names[c])]
    named_ids.sort(key=lambda c: (names[c] != "custom_id", names[c].lower() != "id"))  # OpenAI's
    counters = [c for c in plain if ROW_NUMBER.fullmatch(names[c])]
    counters = [c for c in counters if names[c] or (c == used[0] and any(names))]
    named_labels = [c for c in plain if LABEL.fullmatch(names[c])]
    ids = next(iter(named_ids + counters), None) if choices.id_column is None else ids
    free = sorted(set(used) - {*taken, *named_ids, *counters, *named_labels})
    numbers = [column for column in free if kinds[column] == "number"]
    if choices.coordinates is not None:
        first, last = (table.find(end or None) for end in choices.coordinates.split(":"))
        numbers = [c for c in numbers if (first or 0) <= c <= (c if last is None else last)]
    elif key is None:
        key = _find_vectors(table, free, len(numbers))
    if choices.label_column is None:
        texts = [c for c in named_labels + plain if kinds[c] == "text"] + named_labels
        labels = next((column for column in texts if column not in (ids, key)), None)
    roles = Roles(numbers, ids, labels, (), key)
    if key is None and not numbers:
        raise ValueError(
            f"{table.path} has no column of numbers; pass key=COLUMN for one of vectors"
        )
    if choices.coordinates is None and numbers and (key is None or not any(names)):
        _refuse_doubt(table, roles, [c for c in free if c != labels], choices)
    ignored |= {ids, *(numbers if key is None else [key])}
    ignored |= {column for column in counters if kinds[column] == "number"}
    return roles._replace(others=tuple(column for column in used if column not in ignored))


def vector_width(table: "Table", column: int) -> int:
    """The most values in the first cells of a column of lists."""
    cells = table.texts(table.sample[column][:4])
    return max((vector_values(cell) or cell.replace(",", "|")).count("|") + 1 for cell in cells)


def _find_vectors(table: "Table", free: list[int], numbers: int) -> int | None:
    """The column that is named as vectors, readable or not, or else the only column of lists."""
    lists = [column for column in free if table.kinds[column] in ("vector", "list")]
    named = [c for c in free if VECTOR.fullmatch(table.names[c]) and table.kinds[c] != "number"]
    sure = [column for column in lists if table.kinds[column] == "vector"]
    if len(found := [c for c in named if c in lists] or sure or named or lists) > 1:
        listed = " and ".join(map(table.describe, found))
        raise ValueError(f"{table.path} has whole vectors in {listed}; pass key=COLUMN to choose")
    least = max(numbers, SHORT_LIST) if numbers and not sure else numbers
    if found and found[0] not in named and vector_width(table, found[0]) <= least:
        raise ValueError(
            f"{table.path}, {table.describe(found[0])} may hold the vectors; pass "
            f"key={found[0] + 1} if it does, or coordinates=: for the columns of numbers"
        )
    return found[0] if found else None


def _refuse_doubt(table: "Table", roles: Roles, free: list[int], choices: Choices) -> None:
    """Coordinates are one series of names, or else are alike in being whole numbers or not."""
    columns, label, path = roles.coordinates, roles.labels, table.path
    guessed = label is not None and choices.label_column is None and not any(table.names)
    if guessed and all(map(_FIRST_VALUE.fullmatch, cells := table.texts(table.sample[label or 0]))):
        raise ValueError(
            f"{path} has the label {cells[0]!r:.60}, which may end in a vector's first value; put "
            f"each vector in quotes, or pass label_column={(label or 0) + 1}"
        )
    series = {column: series_of(table.names[column]) for column in free}
    usual, members = [*Counter(filter(None, series.values())).most_common(1), ("", 0)][0]
    if members > 1 and usual in map(series.get, columns):
        if strays := [c for c in free if series[c] == usual and table.kinds[c] != "number"]:
            table.numbers(next(table.batches(strays)), strays, np.float32)  # which names a fault
        odd = [column for column in columns if series[column] != usual]
    elif len(columns) == 1 and roles.key is None:  # the vectors may be in a form that is unknown
        odd = columns if len(free) > 1 else []
    elif choices.id_column is False:
        odd = []
    else:
        odd = unlike_columns(table, columns, fractions=roles.key is not None)
    if odd and (len(columns) != choices.width or roles.key is not None):
        option = "ignore_columns" if choices.metadata_columns is None else "metadata_columns"
        raise ValueError(
            f"{path}, {table.describe(odd[0])} may be no coordinate; pass "
            + f"id_column={odd[0] + 1} if it holds ids, " * (roles.ids is None)
            + f"{option}={','.join(str(column + 1) for column in odd[:20])} to set it apart, or "
            "coordinates=: if every column of numbers is a coordinate"
        )


def unlike_columns(
    table: "Table", columns: list[int], fractions: bool = False, missing: bool = False
) -> list[int]:
    """Whole numbers beside fractions, here or elsewhere; or the only ordered or distinct ones."""
    rows: Array = table.numbers(next(table.batches(columns)), columns, np.float64, missing)[:1000]
    with np.errstate(invalid="ignore"):
        whole, steps = ~(rows % 1 > 0).any(axis=0), np.diff(rows.astype(np.float64), axis=0)
        distinct = (np.diff(np.sort(rows, axis=0), axis=0) > 0).all(axis=0) & (rows[0] >= 0)
    # A few rows show a trait by chance, so the weaker ones need more rows.
    odd = whole & (np.abs(rows) > (len(rows) < 3)).any(axis=0) & (fractions or not whole.all())
    counting, rising = (steps == 1).all(axis=0), (steps > 0).all(axis=0)
    for trait, least in (counting, 3), (rising, 6), (distinct, 20):
        odd |= trait & whole & (len(rows) >= least and trait.sum() == 1 < len(columns))
    return [columns[place] for place in np.flatnonzero(odd)]
