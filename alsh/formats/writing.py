"""Write rows as CSV or as JSON lines."""

import csv
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import numpy as np

from alsh.support.checks import as_choice

OUTPUT_FORMATS = ("csv", "jsonl")

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
# What a spreadsheet would run as a formula, or turn into a number, a date, a time or a truth value.
_CONVERTED = re.compile(
    rf"""[\t\r\n].* | \s*[-=+@＝＋－＠].* | \s*(true|false)\s* | \#[a-z/0]+[!?]?
    | (?=\D*\d) ([\d\s.,:/%()$€£¥+-] | (?<=[\d.])[et](?=[-+]?\d) | [ap]m?\b | {_MONTH})+""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_SHOWN_AS_IT_IS = re.compile(r"0|[1-9][0-9]{0,10}")


def as_spreadsheet_text(label: str) -> str:
    """`label`, behind an apostrophe if a spreadsheet would run it or change it."""
    if _SHOWN_AS_IT_IS.fullmatch(label) or not _CONVERTED.fullmatch(label):
        return label
    return f"'{label}"


def write_rows(
    file: TextIO, names: Sequence[str], rows: Iterable[Sequence[Any]], format: str = "csv"
) -> None:
    """Write a header and `rows` as CSV, or one object for each row as JSON lines.

    Strings are labels: JSON has them exactly, and CSV keeps them text in a spreadsheet. None and
    numbers that are not finite are empty cells, or null.
    """
    if as_choice(format, "format", OUTPUT_FORMATS) == "jsonl":
        for row in rows:
            record = dict(zip(names, map(_plain, row), strict=True))
            file.write(json.dumps(record, ensure_ascii=False).translate(_LINE_BREAKS) + "\n")
        return
    writer = csv.writer(_UnixLines(file))
    writer.writerow(map(as_spreadsheet_text, names))
    for row in rows:
        writer.writerow([as_spreadsheet_text(c) if isinstance(c, str) else _plain(c) for c in row])


_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class _UnixLines:
    """`csv` quotes only the line breaks in its terminator, so it must be left to write CRLF."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, line: str) -> None:
        self._file.write(line[:-2] + "\n")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        # By way of its text, a float32 keeps its few digits.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
