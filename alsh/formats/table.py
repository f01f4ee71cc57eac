"""Find the table in a CSV or TSV file: its separator, its header and its rows."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice

import numpy as np

from alsh.formats.columns import Kind, describe
from alsh.formats.header import extent, split_header
from alsh.formats.numbers import Numbers, Row, batches, is_missing, is_number
from alsh.formats.printed import is_vector, split_vector
from alsh.formats.records import Choices
from alsh.formats.text import MAX_LINE, read_lines
from alsh.support.checks import Array
from alsh.support.lazy import cached_property

_SEPARATORS = (",", "\t", ";", "|", "::")
_SAMPLE_ROWS = 100
# Money, percentages and the like are faulty coordinates, and must not pass for labels.
_DRESSED_NUMBER = re.compile(r"[-+−–($€£¥'\s]*[0-9][0-9.,\s]*[-%)$€£\s]*|[-+]?inf|#[A-Z/0]+[!?]")
_TOTAL = re.compile(r"(?i)(grand |sub)?totale?s?:?|sum(me)?:?|gesamt:?|合計|合计")


class Table:
    """A table that can be read once. `names` is None without a header.

    `sample` holds the first rows of data, and `width` counts the columns in use there.
    """

    def __init__(self, path: str, choices: Choices) -> None:
        self.path, self._decimal = path, choices.decimal
        self.gaps: list[int] = []  # the lines of rows that hold separators alone
        lines = islice(read_lines(path, choices.encoding), choices.skip_lines, None)
        head, skipped = _first_rows(lines), choices.skip_lines
        if head and (named := re.fullmatch(r'(?i)"?sep=([^"\r\n])"?\s*', head[0])):
            self._separator, head, skipped = named[1], head[1:], skipped + 1
        else:
            self._separator = _find_separator(head)
        self._rest = self._rows(chain(head, lines), skipped)
        names, self.sample = split_header(path, list(islice(self._rest, _SAMPLE_ROWS)), choices)
        self.names = None if names is None else [as_label(name) for name in names]
        self.width = max(extent(self.names or []), *(extent(row) for _, row in self.sample))
        if self.names is not None:
            self.names = (self.names + [""] * self.width)[: self.width]

    def _rows(self, lines: Iterable[str], skipped: int) -> Iterator[Row]:
        reader, line = _split(lines, self._separator, strict=True), skipped + 1
        try:
            for cells, read in reader:
                if self._separator == "\t" and skipped + read > line:
                    _refuse_swallowed_rows(cells)
                if any(cell.strip() for cell in cells):
                    yield line, cells
                elif len(cells) > 1:
                    self.gaps.append(line)
                line = skipped + read + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {line} has an unmatched quote or an overlong cell: {error}"
            ) from None

    def column(self, column: int) -> list[str]:
        """The cells of a column in the sample."""
        return [row[column].strip() if column < len(row) else "" for _, row in self.sample]

    @cached_property
    def kinds(self) -> list[Kind]:
        """What each column holds, going by the sample."""
        return list(map(self._kind, range(self.width)))

    def _kind(self, column: int) -> Kind:
        if not any(self.column(column)):
            return "empty"
        cells = [cell for cell in self.column(column) if not is_missing(cell)]
        lists = [cell for cell in cells if not is_number(cell) and split_vector(cell)]
        if 2 * len(lists) > len(cells):  # without brackets they may be labels, as "1|4" may
            return "packed" if all(cell[0] == "[" for cell in lists) else "text"
        numbers = [cell for cell in cells if _DRESSED_NUMBER.fullmatch(cell) or is_number(cell)]
        fractions = column > 0 and not all(map(str.isdigit, numbers))
        return "number" if fractions or 2 * len(numbers) >= len(cells) else "text"

    def numbers(self, columns: Sequence[int]) -> Numbers:
        """A parser for rows that hold these columns."""
        return Numbers(
            self.path,
            self._decimal,
            lambda place: describe(self.names, columns[place]),
            point_likely=self._separator != ";",
            top=self.sample[0][0] if self.names is None else 0,
        )

    def batches(self, needed: int, allowed: int | None) -> Iterator[list[Row]]:
        """Every row of data. Each has `needed` cells, and nothing beyond the first `allowed`."""
        weight = max(self.width, sum(map(len, self.sample[0][1])) // 8)
        for batch in batches(chain(self.sample, self._rest), weight):
            for line, row in batch:
                if len(row) < needed or (allowed and len(row) > allowed and extent(row) > allowed):
                    raise ValueError(self._misfit(line, row, allowed or needed, needed))
            yield batch

    def _misfit(self, line: int, row: list[str], allowed: int, needed: int) -> str:
        if len(row) >= needed:
            advice = " (a cell that holds the separator needs quotes)"
            return f"{self.path}, line {line} has {extent(row)} cells; expected {allowed}{advice}"
        message = f"{self.path}, line {line} ends after {row[-1]!r:.40}, in column {len(row)}"
        advice = f" (if it is a title, pass skip_lines={line})" * (line == self.sample[0][0])
        return f"{message}; expected {needed} columns{advice}"

    def usual_width(self) -> int:
        """The columns that the header names, or else those that most rows have."""
        if self.names is not None:
            named = extent(self.names)  # unnamed labels may follow
            return named + (all(self.column(named)) and self.kinds[named] == "text")
        lengths = Counter(min(len(row), self.width) for _, row in self.sample)
        return lengths.most_common(1)[0][0]

    def has_margin(self) -> bool:
        """Whether every row is padded beyond the named columns, as for a spreadsheet's notes."""
        lengths = {len(row) for _, row in self.sample}
        return self.names is not None and len(lengths) == 1 and min(lengths) > self.usual_width()

    def refuse_totals(self, last: Row, values: Array) -> None:
        """Refuse a last row that is called a total, and is one."""
        if len(values) > 2 and any(_TOTAL.fullmatch(cell.strip()) for cell in last[1]):
            sums = np.nansum(values[:-1], axis=0, dtype=np.float64)
            agree = np.isclose(values[-1], sums, rtol=1e-3, atol=5e-3)[~np.isnan(values[-1])]
            if 2 * agree.sum() >= len(agree):
                raise ValueError(f"{self.path}, line {last[0]} is a row of totals; delete it")


def _first_rows(lines: Iterator[str]) -> list[str]:
    """Enough lines to find the separator, and the rest of a quoted cell that they end in."""
    head = list(islice(lines, 40))
    quotes, added = sum(line.count('"') for line in head), 0
    while quotes % 2 and added < 1 << 20 and (line := next(lines, "")):
        head.append(line)
        quotes, added = quotes + line.count('"'), added + len(line)
    return head


def as_label(cell: str) -> str:
    """A cell's text, unpadded, with plain spaces and composed accents, so that names match."""
    cell = cell.rstrip("\0").strip()
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def _refuse_swallowed_rows(cells: list[str]) -> None:
    """Many programs write TSV without quoting, so two stray quotes can enclose whole rows."""
    if len(cells) > 1 and any("\t" in cell and cell.count("\t") >= len(cells) for cell in cells):
        raise csv.Error("the quotes enclose whole rows")


def _split(lines: Iterable[str], separator: str, strict: bool) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, with the number of lines read so far."""
    if separator == "::":
        lines, separator = (line.replace("::", "\x1f") for line in lines), "\x1f"
    elif separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # a long vector passes the default
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((cells, reader.line_num) for cells in reader)


def _find_separator(lines: list[str]) -> str:
    """The separator that leaves the most digits in cells that are numbers or vectors."""

    @cache
    def rows(separator: str) -> list[list[str]]:
        try:
            return [cells for cells, _ in _split(lines, separator, False) if len(cells) > 1]
        except csv.Error:
            return []

    def digits(separator: str, holds_vector: Callable[[str], bool] = _is_bracketed) -> int:
        cells = (cell for row in rows(separator) for cell in row)
        return sum(sum(map(str.isdigit, c)) for c in cells if is_number(c) or holds_vector(c))

    text = "".join(lines)
    scores = {separator: digits(separator) for separator in _SEPARATORS if separator in text}
    best = max(scores, key=scores.__getitem__, default=",")
    if not scores.get(best):
        whole = any(line.lstrip(' "').startswith("[") and is_vector(line) for line in lines)
        best = " " if not whole and digits(" ") else max(_SEPARATORS, key=text.count)
    # In `7;0.5|1.5` the bars part only the values of a vector, which has no brackets to show it.
    for other in [other for other in scores if other != best]:
        if len(rows(other)) > len(rows(best)):  # it parts the header too
            if digits(other, is_vector) > digits(best):
                return other
        elif len(rows(other)) == len(rows(best)) and digits(other, _is_uniform) > max(
            digits(best), digits(best, _is_uniform)
        ):
            return other
    return best


def _is_bracketed(cell: str) -> bool:
    return "[" in cell and is_vector(cell)


def _is_uniform(cell: str) -> bool:
    """Whether a cell is a vector that starts as it goes on, unlike the end of `Heat, 1995;0.5`."""
    values = split_vector(cell) or [""]
    return all(map(is_number, values)) and ("." in values[0]) == ("." in cell) and is_vector(cell)
