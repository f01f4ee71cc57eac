"""CSV and TSV. pyarrow splits plain lines; `csv` splits the rest, as it can name a faulty line."""

import csv
import re
import statistics
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest

import pyarrow as pa
from pyarrow import compute
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from alsh.formats.cells import as_label, kind_of
from alsh.formats.layout import NO_SEPARATOR, Row, extent, find_separator, split_header
from alsh.formats.numbers import Numbers
from alsh.formats.records import Choices, lines_of
from alsh.formats.table import SAMPLE_ROWS, Batch, Table, as_column
from alsh.formats.text import MAX_LINE, Line, next_block, read_lines

SEPARATOR_LINE = re.compile(r'(?i)"?sep=([,;|\t])"?[,;\s]*')  # as Excel reads it


def open_delimited(path: str, choices: Choices) -> Table:
    skip, separator = choices.skip_lines, choices.separator
    head = next_block(read_lines(path, choices.encoding, skip), 1 << 20)
    if head and (named := SEPARATOR_LINE.fullmatch(head[0][1])):
        skip, separator = skip + 1, separator or named[1]
    separator = separator or find_separator(path, "".join(text for _, text in head))
    mark = NO_SEPARATOR if separator == "::" else separator

    def lines_after(skip: int) -> Iterator[Line]:
        lines = read_lines(path, choices.encoding, skip)
        if separator == " ":
            return ((number, " ".join(text.split()) + "\n") for number, text in lines)
        return lines if mark == separator else ((n, text.replace("::", mark)) for n, text in lines)

    top = list(islice(tidy(split_rows(path, lines_after(skip), mark)), SAMPLE_ROWS))
    names, body = split_header(path, top, choices.header)
    sample = list(zip_longest(*(cells for _, cells in body), fillvalue=""))
    length = statistics.mode(len(cells) for _, cells in body)
    numeric = (c + 1 for c in reversed(range(len(sample))) if "number" in map(kind_of, sample[c]))
    usual = statistics.median_low(extent(cells) for _, cells in body)
    width = extent(names) or min(length, max(usual, next(numeric, 0)))
    if names and width < len(sample) and set(map(kind_of, sample[width])) == {"text"}:
        width += 1  # labels without a name
    # Beyond a header's last name and an empty column, a spreadsheet may have notes.
    margin = slice(width, width + 1 if names else None)

    def checked(rows: Iterable[Row]) -> Iterator[Row]:
        for line, cells in rows:
            if not any(map(str.strip, cells[: margin.stop])):
                table.gaps += [line] * (len(cells) > 1)
            elif len(cells) < width or any(map(str.strip, cells[margin])):
                advice = f" (if it is a title, pass skip_lines={line})" * (line == body[0][0])
                raise ValueError(
                    f"{path}, line {line} has {extent(cells)} cells; expected {width}{advice}"
                )
            else:
                yield line, cells[:width]

    def batches(wanted: Collection[int]) -> Iterator[Batch]:
        lines = lines_after(body[0][0] - 1)
        while block := next_block(lines):
            columns = _split_plain(block, mark, max(length, width))
            rows: list[Line] | list[Row] = [line for line in block if line[1] != "\n"]
            if not columns or any(cells.unique().to_pylist() != [""] for cells in columns[margin]):
                rows = list(checked(split_rows(path, iter(block), mark, lines)))
                columns = list(map(as_column, zip(*(cells for _, cells in rows), strict=True)))
            if rows:
                yield Batch(lines_of(path, rows), {column: columns[column] for column in wanted})

    table = Table(path, (names + [""] * width)[:width], [], batches, typed=False)
    table.sample = list(map(as_column, zip(*(cells for _, cells in checked(body)), strict=True)))
    table.parser = Numbers(choices.decimal, point_likely=separator != ";")
    first, kinds = body[0][0], list(map(kind_of, body[0][1]))
    if not names or kinds.count("text") > kinds.count("number"):
        option = f"skip_lines={first - 1}" if names else f"header=True, or skip_lines={first}"
        table.doubt = f"{path}, line {first},", f"if that line is no data, pass {option}"
    return table


def _split_plain(block: list[Line], mark: str, length: int) -> list[pa.ChunkedArray]:
    """The columns, if each line is empty or is a row of `length` cells; and otherwise none."""
    text = "".join(text for _, text in block) + "\n"
    code, blank, names = rf"\x{ord(mark):02x}", mark + ' \t\n"', list(map(str, range(length)))
    plain = rf'^(?:(?:"(?:[^"\n]|"")*"|[^"\n{code}]*)[\n{code}])*$'
    if '"' not in text or compute.match_substring_regex(as_column([text]), plain)[0].as_py():
        reading = ReadOptions(use_threads=False, block_size=4 * len(text), column_names=names)
        strings = ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        with suppress(pa.ArrowInvalid):
            table = read_csv(
                pa.BufferReader(text.encode()), reading, ParseOptions(delimiter=mark), strings
            )
            if len(table) == sum(bool(line.strip(blank)) for _, line in block):
                return table.columns
    return []


def split_rows(
    path: str, lines: Iterator[Line], mark: str, more: Iterable[Line] = ()
) -> Iterator[Row]:
    """The rows that begin in `lines`. A quoted cell may go on in `more`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # a long vector passes the default
    rest = (text for _, text in chain(lines, more))
    for number, text in lines:
        rows = csv.reader(chain([text], rest), delimiter=mark, skipinitialspace=True, strict=True)
        try:
            cells = next(rows)
            # Many programs write TSV without quoting, so two stray quotes can enclose whole rows.
            if (
                mark == "\t"
                and rows.line_num > 1
                and any(c.count(mark) >= len(cells) for c in cells)
            ):
                raise csv.Error
        except csv.Error as error:
            advice = f" (if it is a title, pass skip_lines={number})" * (number < 10)
            raise ValueError(f"{path}, line {number} has an unmatched quote{advice}") from error
        yield number, cells


def tidy(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that are not blank, with their cells unpadded."""
    return ((line, cells) for line, row in rows if any(cells := list(map(as_label, row))))
