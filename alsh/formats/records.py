"""What the readers return, and the choices that they share."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from alsh.support.checks import Array, as_choice, as_integer

# A column's name, or its number counted from 1. False says there is none; None, to find out.
Column = str | int | Literal[False] | None
TABLE_CHOICES = ("header", "skip_lines", "decimal", "encoding")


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


@dataclass(frozen=True)
class Choices:
    """What the caller has settled about a file. The readers work out the rest."""

    key: str | None = None
    id_column: Column = None
    label_column: Column = None
    ignore_columns: tuple[str | int, ...] = ()
    header: bool | None = None
    skip_lines: int = 0
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        as_choice(self.decimal, "decimal", (None, ".", ","))
        as_integer(self.skip_lines, "skip_lines", least=0, most=1 << 31)
        if not (self.header is None or isinstance(self.header, bool)):
            raise TypeError(f"header is {self.header!r}; expected True, False or None")

    def allow_only(self, path: str, kind: str, *names: str) -> None:
        """Refuse a choice that this kind of file would ignore. Asking for none is always met."""
        for field in fields(self):
            if field.name not in names and (value := getattr(self, field.name)):
                shown = ",".join(map(str, value)) if isinstance(value, tuple) else value
                raise ValueError(f"{path} is {kind}, to which {field.name}={shown} does not apply")
