"""What the readers return, and the choices that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

import numpy as np

from alsh.support.checks import Array, as_choice, as_integer

# A column's name, or its number counted from 1. False says there is none; None, to find out.
Column = str | int | Literal[False] | None
Place = Callable[[int], str]  # where a row is, for a message: "items.csv, line 7"
Record = dict[str, Any]  # JSON's values, and dates


@dataclass(frozen=True, eq=False)
class Vectors:
    """Finite `values`, one row a vector, with what else the file has.

    `ids` are distinct non-negative int64, `labels` are a text for each row, and `columns` are the
    names of the coordinates.
    """

    values: Array
    ids: Array | None = None
    labels: list[str] | None = None
    columns: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Matrix:
    """float64 `values`: dense with NaN for unknown, or a SciPy COO array of the known entries."""

    values: Any
    row_labels: list[str] | None = None
    column_labels: list[str] | None = None


class Piece(NamedTuple):
    """Some rows of a file, unchecked. `records` hold a table's other columns, if asked for."""

    values: Array
    place: Place
    ids: Array | list[str] | None = None
    labels: list[str] | None = None
    columns: list[str] | None = None
    records: list[Record] | None = None


def rows_of(path: str, start: int = 0) -> Place:
    return lambda row: f"{path}, row {start + row}"


def lines_of(path: str, rows: Sequence[tuple[int, object]]) -> Place:
    lines = np.array([line for line, _ in rows])
    return lambda row: f"{path}, line {lines[row]}"


def other_place(place: Place, row: int, other: int) -> str:
    """Where the `other` row is, without its file if that is the `row`'s too."""
    return place(other).removeprefix(place(row).rpartition(", ")[0] + ", ")


@dataclass(frozen=True)
class Choices:
    """What the caller has settled about a file. The readers work out the rest."""

    key: Column = None
    id_column: Column = None
    label_column: Column = None
    ignore_columns: tuple[str | int, ...] = ()
    coordinates: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    # So many columns of numbers are the coordinates beyond doubt, as the items have that many.
    width: int | None = None
    # Unless this is None, records are wanted, and hold these columns of numbers too.
    metadata_columns: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        as_choice(self.decimal, "decimal", (None, ".", ","))
        as_choice(self.separator, "separator", (None, ",", ";", "|", "::", "\t", " "))
        as_integer(self.skip_lines, "skip_lines", least=0, most=1 << 31)
        if self.coordinates is not None and (self.key or str(self.coordinates).count(":") != 1):
            raise ValueError(
                f"coordinates is {self.coordinates!r}; expected FIRST:LAST, and no key"
            )
        if not (self.header is None or isinstance(self.header, bool)):
            raise TypeError(f"header is {self.header!r}; expected True, False or None")

    def allow_only(self, path: str, kind: str, *names: str) -> None:
        """Refuse a choice that this kind of file would ignore. Asking for none is always met."""
        for field in fields(self):
            if field.name not in (*names, "width") and (value := getattr(self, field.name)):
                shown = ",".join(map(str, value)) if isinstance(value, tuple) else value
                raise ValueError(f"{path} is {kind}, to which {field.name}={shown} does not apply")
