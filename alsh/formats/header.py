"""Tell a table's titles and header from its data, without ever dropping a row of data unseen."""

import statistics
import warnings

from alsh.formats.columns import names_a_label, names_an_id
from alsh.formats.numbers import Row, is_missing, is_number
from alsh.formats.printed import is_vector
from alsh.formats.records import Choices


def extent(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _filled(cells: list[str]) -> int:
    return sum(not is_missing(cell) for cell in cells)


def _has_numbers(cells: list[str]) -> bool:
    return any(is_number(cell) or is_vector(cell) for cell in cells)


def _is_integer(cell: str) -> bool:
    return cell.isascii() and cell.isdigit() and len(cell) < 20


def split_header(
    path: str, rows: list[Row], choices: Choices
) -> tuple[list[str] | None, list[Row]]:
    """The header's cells, if there is a header, and the rows of data."""
    start = _first_with_data(rows)
    if start is None:
        raise ValueError(f"{path} has no rows of numbers")
    header = None if choices.header is False else _find_header(path, rows, start, choices.header)
    if header is None:
        if start:
            title = " ".join(rows[0][1]).strip()
            warnings.warn(
                f"{path}: skipped {title!r:.60} above line {rows[start][0]}", stacklevel=2
            )
        return None, rows[start:]
    names, body = rows[header][1], rows[header + 1 :]
    if not body:
        raise ValueError(f"{path} has no rows below its header, line {rows[header][0]}")
    if names[0].strip() == "#" and len(names) > len(body[0][1]):
        names = names[1:]  # as numpy.savetxt writes it
    elif names[0].startswith("# "):
        names = [names[0][2:], *names[1:]]
    return ([""] + names if _lacks_corner(names, body) else names), body


def _first_with_data(rows: list[Row]) -> int | None:
    """The first row with a number, not counting notes such as `Year,2024` above a header."""
    first = None
    for place, (_, cells) in enumerate(rows):
        if _has_numbers(cells):
            first = place if first is None else first
            remark = cells[0].lstrip().startswith("#") and extent(cells) < extent(rows[-1][1])
            if remark and first == place:
                first = None
            elif not remark and (_filled(cells) > 2 or _has_numbers(cells[:1])):
                break
        elif _filled(cells) > 2:
            first = None
    return first


def _find_header(path: str, rows: list[Row], start: int, promised: bool | None) -> int | None:
    usual = statistics.median_low(extent(cells) for _, cells in rows[start:])
    lengths = statistics.median_low(len(cells) for _, cells in rows[start:])
    wide = [
        place
        for place, (_, cells) in enumerate(rows[:start])
        if not _has_numbers(cells)
        and (_filled(cells) >= 2 or extent(cells) >= usual)
        and extent(cells) >= usual - 1
        and (len(cells) >= usual or 1 < len(cells) == lengths - 1)
    ]
    if not wide:
        rows = rows[start:]
        return (
            start if promised or _is_mixed_header(rows) or _is_numeric_header(path, rows) else None
        )
    most = max(_filled(rows[place][1]) for place in wide)
    fullest = [place for place in wide if _filled(rows[place][1]) == most]
    # Above a single column of numbers, a second row of text is data with one faulty cell.
    if len(fullest) > 1 and (most < 3 or sum(_has_numbers([c]) for c in rows[start][1]) > 1):
        first, second = rows[fullest[0]][0], rows[fullest[1]][0]
        raise ValueError(
            f"{path} has headers on both line {first} and line {second}; delete one, or pass "
            f"skip_lines={second - 1} to use the second"
        )
    return fullest[0]


def _is_mixed_header(rows: list[Row]) -> bool:
    """Whether the first row is mostly names above numbers, as in `,Heat,1984,Jaws`."""
    first, below = rows[0][1], [row for _, row in rows[1:10]]
    names = sum(
        any(map(str.isalpha, cell))
        and not (is_missing(cell) or _has_numbers([cell]) or cell.strip().lower().endswith("inf"))
        and not cell.startswith("#")
        and any(_has_numbers(row[place : place + 1]) for row in below)
        for place, cell in enumerate(first)
    )
    return names > sum(map(is_number, first))


def _mirrors_the_side(rows: list[Row]) -> bool:
    """Whether the first row repeats the first column, and the diagonal lacks only its corner."""
    first = [cell.strip() for cell in rows[0][1]]
    return (
        len(rows) > 2
        and not first[0]
        and first[: len(rows)] == [row[0].strip() for _, row in rows]
        and all(p < len(row) and not is_missing(row[p]) for p, (_, row) in enumerate(rows) if p)
    )


def _header_or_data(path: str, line: int) -> ValueError:
    return ValueError(
        f"{path}, line {line} may be a header or data; pass header=True or header=False"
    )


def _is_numeric_header(path: str, rows: list[Row]) -> bool:
    """Whether the first row names columns by integers, as pandas does."""
    line, first = rows[0][0], [cell.strip() for cell in rows[0][1][: extent(rows[0][1])]]
    places = [place for place, cell in enumerate(first) if is_number(cell)]
    if len(rows) < 2 or not places or not all(_is_integer(first[place]) for place in places):
        if _mirrors_the_side(rows):
            raise _header_or_data(path, line)
        return False
    numbers = [int(first[place]) for place in places]
    if len(set(numbers)) < len(numbers):
        return False
    counting = numbers == list(range(len(numbers))) and len(numbers) > 1
    below = [row[p].strip() for _, row in rows[1:] for p in places if p < len(row)]
    whole = [_is_integer(cell.lstrip("-")) for cell in below if not is_missing(cell)]
    if first[0] and (names_an_id(first[0]) or names_a_label(first[0])):
        return True
    if counting and not any(whole):
        return True
    if not first[0] and len(places) == len(first) - 1:
        # An empty corner, or a matrix whose first entry is unknown?
        side = [row[0].strip() for _, row in rows[1:]]
        if not any(map(is_number, side)) and any(side):
            return True
        if not all(map(_is_integer, side)) or len(set(side)) < len(side):
            return False
        if not all(whole) or (counting and side == [str(row) for row in range(len(side))]):
            return True
    elif not counting or len(numbers) < 3:
        return False
    raise _header_or_data(path, line)


def _lacks_corner(names: list[str], body: list[Row]) -> bool:
    """R leaves out the name of its column of row names."""
    if names_an_id(names[0]) or names_a_label(names[0]) or not names[0].strip():
        return False
    if any(len(row) != len(names) + 1 for _, row in body) or not any(r[-1] for _, r in body):
        return False
    side = [row[0].strip() for _, row in body]
    return not any(map(is_number, side)) or side == [str(row + 1) for row in range(len(side))]
