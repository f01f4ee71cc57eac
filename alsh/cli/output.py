"""Results, as CSV or as JSON lines, on stdout or in a file."""

import argparse
import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TextIO

import numpy as np

from alsh.cli.inputs import is_archive, require_destination
from alsh.formats.files import FORMATS
from alsh.formats.guards import suffix_of
from alsh.support.atomic import replacing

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
    if format == "jsonl":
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


def emit(options: argparse.Namespace, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print results on stdout, in the format asked for."""
    write_rows(sys.stdout, names, rows, options.format)


def emit_summary(options: argparse.Namespace, summary: Mapping[str, object]) -> None:
    emit(options, list(summary), [list(summary.values())])


def settle_destination(options: argparse.Namespace, *inputs: str | None) -> None:
    """Refuse a bad -o before any long work, and let its extension choose the format."""
    if (path := options.output) is None:
        return
    require_destination(path, *inputs)
    if is_archive(path):
        raise ValueError(f"{path} is a file that alsh saved; expected another file to write")
    misleading = {*FORMATS, "h5", "xlsx", "json", "sqlite"} - {"csv", "txt", "jsonl"}
    if suffix_of(path) in misleading or path.lower().endswith(".gz"):
        raise ValueError(f"{path} cannot be written in that format; expected .csv or .jsonl")
    if suffix_of(path) in ("jsonl", "ndjson"):
        options.format = "jsonl"


def emit_tables(options: argparse.Namespace, tables: Iterator[Mapping[str, Iterable[Any]]]) -> None:
    """Write batches of named columns to stdout, or to -o, which appears whole or not at all."""
    first = next(tables)  # whatever is wrong shows before anything is printed
    rows = (row for table in chain([first], tables) for row in zip(*table.values(), strict=True))
    if options.output is None:
        return emit(options, list(first), rows)
    with replacing(options.output) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        write_rows(text, list(first), rows, options.format)
        text.detach()
