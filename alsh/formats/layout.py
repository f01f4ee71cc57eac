"""Find a text table's separator and header, without ever dropping a row of data unseen."""

import re
import statistics
import warnings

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
    numeric = {c for cells in lower for c, cell in enumerate(cells) if _is_value(cell)}
    usual, headers = statistics.median_high(map(extent, lower)), []
    for start, (_, cells) in enumerate(rows):
        ours = [cell for column, cell in enumerate(cells) if column in numeric]
        values, words = list(filter(_is_value, ours)), sum(map(_is_word, ours))
        filled, short = sum(map(bool, cells)), extent(cells) < usual
        note = (filled <= 2 and _is_word(cells[0])) or cells[0].startswith("# ")  # as `Year,2024`
        if words > len(values) and all(map(str.isdigit, values)) and header is not False:
            if extent(cells) >= usual - (filled > 1):  # R leaves out one name
                headers.append((not short, filled, sum(map(is_known, cells)), -start))
        elif values and not (note and (short or words)):
            break
    whole, filled, known, top = max(
        headers, default=(False, 0, 0, 0)
    )  # the fullest, and then the first
    whole = whole and (
        known > 0 or start < 2 or filled > 2
    )  # among notes, one may be as wide as the table
    if not whole and (
        (header and not headers) or (header is None and _is_numbered(path, rows[start:]))
    ):
        top = -start
    elif not headers:
        # Without a header, a title is a remark, or a lone word that cannot be a row's label.
        for place, (line, cells) in enumerate(rows[:start]):
            lone = extent(cells) == 1 and _is_word(cells[0]) and 0 in numeric
            if lone or cells[0].startswith("# "):
                warnings.warn(f"{path}: skipped line {line}, {cells[0]!r:.60}", stacklevel=2)
                continue
            if header is False or any(map(_is_value, cells)):
                return [], rows[place:]
            raise ValueError(
                f"{path}, line {line} has no numbers, and is no header of the {usual} columns "
                f"below; pass skip_lines={line} if it is a title, or header=False if it is data"
            )
        return [], rows[start:]
    (line, names), body = rows[-top], rows[1 - top :]
    if not body:
        raise ValueError(f"{path} has no rows below its header, line {line}")
    side = [cells[0] for _, cells in body]
    if names[0] == "#" and (len(names) > len(body[0][1]) or as_id(side[0]) is None):
        return names[1:], body  # as numpy.savetxt writes it
    counting = side == [str(row + 1) for row in range(len(side))]
    row_names = (
        names[0] and not names_rows(names[0]) and (counting or not any(map(is_number, side)))
    )
    if row_names and max(extent(cells) for _, cells in body) == len(names) + 1:
        return ["", *names], body  # as R writes it
    return [names[0].removeprefix("# "), *names[1:]], body


def _is_numbered(path: str, rows: list[Row]) -> bool:
    """Whether the first row names the columns by numbers, as pandas does."""
    (line, first), below = rows[0], [cells for _, cells in rows[1:]]
    numbers = {column: cell for column, cell in enumerate(first) if is_number(cell)}
    if not below or not numbers or len(set(numbers.values())) < len(numbers):
        return False
    digits = all(map(str.isdigit, numbers.values()))
    counting = list(numbers.values()) == list(map(str, range(len(numbers))))
    whole = [
        c.lstrip("-").isdigit()
        for row in below[:20]
        for at, c in enumerate(row)
        if c and at in numbers
    ]
    corner = not first[0] and all(cells[0] for cells in below)
    named = names_rows(first[0]) or (
        corner and (counting or not all(whole) or _is_word(below[0][0]))
    )
    if digits and (
        named or (counting and not any(whole) and len(numbers) >= min(3, extent(first)))
    ):
        return True
    # A matrix whose diagonal is unknown has an empty corner too.
    corner = corner and (digits or all(any(row[at : at + 1]) for at, row in enumerate(below, 1)))
    if (
        corner
        or (counting and len(numbers) > 1)
        or (digits and len(numbers) > 2 and not any(whole))
    ):
        raise ValueError(
            f"{path}, line {line} may be a header or data; pass header=True or header=False"
        )
    return False
