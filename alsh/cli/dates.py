"""Dates and times as people and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import date, datetime, time

from alsh.formats.records import Place

_DATE = re.compile(
    r"""(?P<day> \d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d? | \d\d?(?P<b>[-/.])\d\d?(?P=b)\d{4}
      | \d\d?/\d\d?/\d\d | \d\d?\.?[- ](?P<month>[a-z]{3,9})\.?[- ]\d\d(\d\d)?
      | (?P<first>[a-z]{3,9})\.?[ ]\d\d?,?[ ]\d{4} )
    (?: [T ,]+ (?P<time>\d\d?:\d\d.{0,24}) )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def _match(cell: str) -> re.Match[str] | None:
    found = _DATE.fullmatch(cell)
    month = found and (found["month"] or found["first"])
    return None if month and month[:3].lower() not in _MONTHS else found


def is_dates(cells: list[str]) -> bool:
    """Whether most cells are shaped as dates."""
    return 2 * sum(_match(cell) is not None for cell in cells) > len(cells)


def as_dates(cells: list[str], place: Place, order: str | None, advice: str) -> list[date | str]:
    """Each cell that is shaped as a date, as one. Others, such as "unknown", stay as they are.

    Without an `order`, the column must be valid in only one: day first, or month first.
    """
    found = list(map(_match, cells))
    days = {one["day"] for one in found if one}
    readings = [
        {day: _day(day, one) for day in days} for one in ([order] if order else ["dmy", "mdy"])
    ]
    readings.sort(key=lambda reading: list(reading.values()).count(None))
    valid = [reading for reading in readings if all(reading.values())] or readings[:1]
    dates: list[date | str] = list(cells)
    for row, one in enumerate(found):
        if one is None:
            continue
        day, clock = valid[0][one["day"]], one["time"] and _time(one["time"])
        if day is None or (one["time"] and clock is None):
            raise ValueError(
                f"{place(row)} has {cells[row]!r}; expected a valid date (or {advice})"
            )
        if day != valid[-1][one["day"]] or (
            not order and re.fullmatch(r"\d\d?/\d+/\d\d", one["day"])
        ):
            raise ValueError(
                f"{place(row)} has the date {cells[row]!r}, whose order is unclear; pass "
                "date_order=dmy or date_order=mdy"
            )
        dates[row] = datetime.combine(day, clock) if clock else day
    return dates


def _day(text: str, order: str) -> date | None:
    """A year of four digits, a month's name, and the dots of 31.01.2024 all settle the order."""
    parts = re.findall(r"\w+", text.lower())
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif any(map(str.isalpha, text)) or "." in text:
        order = "mdy" if parts[0].isalpha() else "dmy"
    year, month, day = (parts[order.index(part)] for part in "ymd")
    with suppress(ValueError):
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        full = datetime.strptime(year, "%y").year if len(year) == 2 else int(year)
        return date(full, number, int(day))
    return None


def _time(text: str) -> time | None:
    text = re.sub(r"\s|(UTC|GMT)(?=[-+])", "", text.upper()).replace("UTC", "Z").replace("GMT", "Z")
    half = re.search("[AP]M", text)
    with suppress(ValueError):
        clock = time.fromisoformat("0" * (text[1] == ":") + re.sub("[AP]M", "", text))
        return clock.replace(clock.hour % 12 + 12 * (half[0] == "PM")) if half else clock
    return None
