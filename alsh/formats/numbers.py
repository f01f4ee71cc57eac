"""Columns of text as numbers."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from pyarrow import compute

from alsh.formats.cells import as_number, is_missing, is_number
from alsh.formats.records import Place
from alsh.support.checks import Array


@dataclass
class Numbers:
    """Parses the cells of one file, all with the same decimal mark.

    Where `mark` is None, the first cell that allows only one mark decides. If there are only cells
    such as 1.234, which allow both, they are refused unless `point_likely`.
    """

    mark: str | None = None
    point_likely: bool = True

    def parse(
        self, cells: pa.ChunkedArray, place: Place, dtype: DTypeLike, missing: bool = False
    ) -> Array:
        """Finite numbers, and NaN for unknown if `missing` allows it."""
        self.mark, plain = self.mark or self._find_mark(cells, place), cells
        if self.mark == ",":
            plain = compute.replace_substring(compute.replace_substring(cells, ".", "?"), ",", ".")
        plain = compute.ascii_trim_whitespace(plain)
        if missing:
            plain = compute.if_else(compute.equal(plain, ""), None, plain)
        try:
            values = np.asarray(plain.cast(pa.float64()))
        except pa.ArrowInvalid:  # it takes numbers only as programs write them
            values = np.fromiter(map(self._parse_cell, cells.fill_null("").to_pylist()), float)
        with np.errstate(over="ignore"):
            values = values.astype(dtype)
        if (faults := np.isinf(values) if missing else ~np.isfinite(values)).any():
            cell = (cells[at := int(faults.argmax())].as_py() or "").strip()
            found = f"has {cell!r:.60}" if cell else "is empty"
            kind = f"{values.dtype} with the decimal mark {self.mark or '.'!r}"
            raise ValueError(
                f"{place(at)} {found}; expected a finite {kind if is_number(cell) else 'number'}"
            )
        return values

    def _parse_cell(self, cell: str) -> float:
        """NaN stands for a missing value, and infinity for a fault."""
        value = as_number(cell, self.mark or ".")
        return value if value is not None else math.nan if is_missing(cell) else math.inf

    def _find_mark(self, cells: pa.ChunkedArray, place: Place) -> str | None:
        marked = np.flatnonzero(compute.match_substring_regex(cells.fill_null(""), "[.,．，]"))
        doubt = None
        for at in map(int, marked):
            point, comma = (as_number(cells[at].as_py(), mark) for mark in ".,")
            if (point is None) != (comma is None):
                return "," if point is None else "."
            if point != comma and not (self.point_likely and "." in cells[at].as_py()):
                doubt = doubt or f"{place(at)} has {cells[at].as_py()!r}, whose mark may set off"
        if doubt:
            raise ValueError(f"{doubt} decimals or thousands; pass decimal=. or decimal=,")
        return "." if len(marked) else None
