"""Find a text table's separator and header, without ever dropping a row of data unseen."""

import re
import statistics
import warnings
from itertools import zip_longest

from alsh.formats.cells import as_id, is_number, kind_of
from alsh.formats.names import is_known, names_rows

Row = tuple[int, list[str]]  # a line's number, and its cells

NO_SEPARATOR = "\x1f"
_ENCLOSED = re.compile(r'(?<![^\s,;|:])"(?:[^"]|"")*+(?:"|\Z)|\[[^\]\n]*\]|\([^)\n]*\)|{[^}\n]*}')
_FRACTION = re.compile(r"\d\.\d\d")
_DECIMAL_COMMA = re.compile(r"(?<![^\t;|]) *[-+−]?\d[\d.\s]*?,\d+([eE][-+]?\d+)?\s*(?![^\t;|])")


def find_separator(path: str, text: str) -> str:
    """The separator that cuts the most lines alike, outside quotes, brackets and numbers."""
    lines = [line.strip(" ") for line in _ENCLOSED.sub("_", text).split("\n")[:100] if line.strip()]
    lines = [_DECIMAL_COMMA.sub("_", one) if re.search("[\t;|]", one) else one for one in lines]
    lower, alike = lines[len(lines) // 2 :], dict[str, int]()  # which are no titles
    for mark in ("\t", ";", "|", ",", "::", " "):
        count = statistics.median_high([line.count(mark) for line in lower] or [0])
        if count and not (mark == " " and alike):
            alike[mark] = sum(line.count(mark) == count for line in lines)
    best = [mark for mark in alike if alike[mark] == max(alike.values())] or [NO_SEPARATOR]
    if len(best) > 1 and best[0] != "\t":
        raise ValueError(
            f"{path} has two separators; pass separator='{best[0]}' or separator='{best[1]}'"
        )
    return best[0]


def extent(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1]), 0)


def _is_value(cell: str) -> bool:
    return kind_of(cell) in ("number", "vector", "list")


def _is_word(cell: str) -> bool:
    return kind_of(cell) == "text" and any(map(str.isalpha, cell)) and not _FRACTION.search(cell)


def split_header(path: str, rows: list[Row], header: bool | None) -> tuple[list[str], list[Row]]:
    """The header's cells, if there is a header, and the rows of data.

    A header has words where the rows below have numbers. Titles and notes may stand above it.
    """
    if not (lower := [cells for _, cells in rows if any(map(_is_value, cells))]):
        raise ValueError(f"{path} has no rows of numbers")
    lower = lower[len(lower) // 2 :][-5:]
    columns = enumerate(zip_longest(*lower, fillvalue=""))
    numeric = {c for c, cells in columns if sum(map(_is_value, cells)) > sum(map(_is_word, cells))}
    usual, ranks = statistics.median_high(map(extent, lower)), {}
    for start, (_, cells) in enumerate(rows):
        ours = [cell for column, cell in enumerate(cells) if column in numeric]
        values, words = list(filter(_is_value, ours)), sum(map(_is_word, ours))
        filled, short = sum(map(bool, cells)), extent(cells) < usual
        note = (filled <= 2 and _is_word(cells[0])) or cells[0].startswith("# ")  # as `Year,2024`
        if words > len(values) and all(map(str.isdigit, values)) and header is not False:
            if extent(cells) >= usual - (filled > 1):  # R leaves out one name
                ranks[start] = not short, filled, sum(map(is_known, cells))
        elif values and not (note and (short or words)):
            break
    top = max(ranks, key=ranks.__getitem__, default=start)
    wide, filled, known = ranks.get(top, (False, 0, 0))
    sure = wide and (known or filled > 2 or start == 1)  # or else it may be one of the notes
    if header is None and not sure and _is_numbered(path, rows[start:]):
        top = start
    elif not (ranks or header):
        return [], _below_titles(path, rows, start, 0 in numeric, header)
    if top + 1 == len(rows):
        raise ValueError(f"{path} has no rows below its header, line {rows[top][0]}")
    return _names(rows[top][1], [cells for _, cells in rows[top + 1 :]]), rows[top + 1 :]


def _below_titles(
    path: str, rows: list[Row], start: int, unlabelled: bool, header: bool | None
) -> list[Row]:
    """Without a header, a title is a remark, or a lone word where no row has a label."""
    for place, (line, cells) in enumerate(rows[:start]):
        if (unlabelled and extent(cells) == 1 and _is_word(cells[0])) or cells[0].startswith("# "):
            warnings.warn(f"{path}: skipped line {line}, {cells[0]!r:.60}", stacklevel=2)
        elif header is False or any(map(_is_value, cells)):
            return rows[place:]
        else:
            raise ValueError(
                f"{path}, line {line} has no numbers, and does not name the columns below; pass "
                f"skip_lines={line} if it is a title, or header=False if it is data"
            )
    return rows[start:]


def _names(header: list[str], body: list[list[str]]) -> list[str]:
    """A name for each column. numpy.savetxt puts # before them, and R has none for its rows'."""
    first, side = header[0], [cells[0] for cells in body]
    if first == "#" and (len(header) > len(body[0]) or as_id(side[0]) is None):
        return header[1:]
    counting = side == [str(row + 1) for row in range(len(side))]
    lacks_one = max(map(extent, body)) == len(header) + 1 and first and not names_rows(first)
    if lacks_one and (counting or not any(map(is_number, side))):
        return ["", *header]
    return [first.removeprefix("# "), *header[1:]]


def _is_numbered(path: str, rows: list[Row]) -> bool:
    """Whether the first row names the columns by distinct numbers, as pandas does."""
    (line, first), below = rows[0], [cells for _, cells in rows[1:]]
    numbers = list(filter(is_number, first))
    if not below or not numbers or len(set(numbers)) < len(numbers):
        return False
    places = [column for column, cell in enumerate(first) if is_number(cell)]
    under = [row[at] for row in below[:20] for at in places if any(row[at : at + 1])]
    whole = [cell.lstrip("-").isdigit() for cell in under]
    corner = not first[0] and all(cells[0] for cells in below)
    if all(map(str.isdigit, numbers)):
        counting = numbers == list(map(str, range(len(numbers))))
        if names_rows(first[0]) or (
            corner and (counting or not all(whole) or _is_word(below[0][0]))
        ):
            return True
        if counting and not any(whole) and len(numbers) >= min(3, extent(first)):
            return True
        doubt = corner or (counting and len(numbers) > 1) or (len(numbers) > 2 and not any(whole))
    else:  # a matrix whose diagonal is unknown has an empty corner too
        doubt = corner and all(any(row[at : at + 1]) for at, row in enumerate(below, 1))
    if doubt:
        raise ValueError(
            f"{path}, line {line} may be a header or data; pass header=True or header=False"
        )
    return False
