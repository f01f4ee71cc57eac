"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from alsh.support.checks import Array

Row = tuple[int, list[str]]  # a line's number, and its cells

_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?"])
_MARK = "[.,．，]"
_BATCH_CELLS = 1 << 16


def _pattern(mark: str, other: str, fraction: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{other} '’])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    digits = rf"(?:[0-9]+|{grouped})(?:[{mark}]{fraction})?|[{mark}][0-9]+"
    return re.compile(rf"[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?")


# "5." is a number, but "5," is the start of a list.
_PATTERNS = {".": _pattern(".", ",", "[0-9]*"), ",": _pattern(",", ".", "[0-9]+")}
_PLAIN = {
    ".": str.maketrans("", "", ", '’"),
    ",": str.maketrans(",", ".", ". '’"),
}


def _tidy(cell: str) -> str:
    if not cell.isascii():  # full-width digits, no-break spaces and the minus sign, but not x²
        cell = re.sub(r"[\uff01-\uff5e\s]", lambda m: unicodedata.normalize("NFKC", m[0]), cell)
        cell = cell.replace("\u2212", "-")
    return cell.strip()


def as_number(cell: str, mark: str) -> float | None:
    """The cell's value with this decimal mark, or None."""
    cell = _tidy(cell)
    return float(cell.translate(_PLAIN[mark])) if _PATTERNS[mark].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    cell = _tidy(cell)
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def is_missing(cell: str) -> bool:
    """Whether the cell says that it has no value."""
    return cell.strip().lower() in _MISSING


def batches(rows: Iterator[Row], width: int) -> Iterator[list[Row]]:
    """`rows` in lists that are small enough to keep as text."""
    while batch := list(islice(rows, max(64, _BATCH_CELLS // max(1, width)))):
        yield batch


class Numbers:
    """Parses the cells of one file, all with the same decimal mark.

    Where `mark` is None, the first cell that allows only one mark decides. If there are only cells
    such as 1.234, which allow both, they are refused unless `point_likely`. Line `top` was taken
    for data, and could be a header.
    """

    def __init__(
        self,
        path: str,
        mark: str | None,
        describe: Callable[[int], str],
        point_likely: bool = True,
        top: int = 0,
        unit: str = "line",
    ) -> None:
        self._path, self._mark, self._describe = path, mark, describe
        self._point_likely, self._top, self._unit = point_likely, top, unit

    def parse(
        self, rows: list[Row], dtype: DTypeLike = np.float64, *, missing: bool = False
    ) -> Array:
        """Rows of equal length as a finite matrix, with NaN for unknown if `missing` allows it."""
        import pyarrow as pa
        from pyarrow import compute

        rows = [(row[0], self._cells(row)) for row in rows]
        cells = pa.array([cell for _, row in rows for cell in row], pa.large_string())
        if self._mark is None and compute.any(compute.match_substring_regex(cells, _MARK)).as_py():
            self._mark = self._find_mark(rows)
        try:
            values = self._parse_plain(cells)
        except pa.ArrowInvalid:
            values = np.array([self._parse_cell(cell) for _, row in rows for cell in row])
        with np.errstate(over="ignore"):
            values = values.astype(dtype, copy=False)
        faults = np.isinf(values) if missing else ~np.isfinite(values)
        if faults.any():
            row, column = divmod(int(faults.argmax()), len(rows[0][1]))
            raise ValueError(self._fault(rows[row], column, values.dtype.name))
        return values.reshape(len(rows), -1)

    def _cells(self, row: Row) -> list[str]:
        return row[1]

    def _parse_plain(self, cells: Any) -> Array:
        """pyarrow reads numbers as programs write them, and refuses thousands separators."""
        from pyarrow import compute

        if self._mark == ",":
            cells = compute.replace_substring(compute.replace_substring(cells, ".", "?"), ",", ".")
        cells = compute.ascii_trim(cells, "\t\r\n ")
        cells = compute.if_else(compute.equal(cells, ""), None, cells)
        return cells.cast("float64").to_numpy(zero_copy_only=False, writable=True)

    def _parse_cell(self, cell: str) -> float:
        """NaN stands for a missing value, and infinity for a fault."""
        value = as_number(cell, self._mark or ".")
        if value is None:
            return math.nan if is_missing(cell) else math.inf
        return value

    def _find_mark(self, rows: list[Row]) -> str | None:
        doubts = []
        for line, row in rows:
            for column, cell in enumerate(row):
                point, comma = as_number(cell, "."), as_number(cell, ",")
                if (point is None) != (comma is None):
                    return "," if point is None else "."
                if point != comma:
                    doubts.append((line, column, cell))
        for line, column, cell in doubts:
            if "," in _tidy(cell) or not self._point_likely:
                raise ValueError(
                    f"{self._path}, {self._unit} {line}, {self._describe(column)} has "
                    f"{cell.strip()!r}, whose mark may set off decimals or thousands; pass "
                    "decimal=. or decimal=,"
                )
        return "." if doubts else None

    def _fault(self, row: Row, column: int, dtype: str) -> str:
        cell = row[1][column].strip()
        place = f"{self._path}, {self._unit} {row[0]}, {self._describe(column)}"
        if not cell:
            return f"{place} is empty; expected a number"
        if as_number(cell, self._mark or ".") is not None:
            expected = f"a number that {dtype} can hold"
        elif is_number(cell):
            expected = f"the decimal mark {self._mark!r} throughout"
        else:
            expected = "a finite number" + " (for a header, pass header=True)" * (
                row[0] == self._top
            )
        return f"{place} has {cell!r:.60}; expected {expected}"
