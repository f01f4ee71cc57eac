"""A seeded generator of tables as people save them, each with what it means.

Every table differs from all its other readings in something that the file shows. So whole numbers
as coordinates come with enough rows to tell them from ids, and no first row counts 0, 1, 2.
"""

import csv
import gzip
import io
import random
from dataclasses import dataclass, field

import numpy as np

WORDS = ["pear", "café noir", "Heat, 1995", 'the "fig"', "a;b", "x|y", "表", "007", "1984", "n/a"]
WORDS += ["name", "two\nlines", '5" disk', "-ish", "[draft]", "Apollo 13", "# one", "it's"]
TITLES = ["My vectors", "Export 2024", "Made by: me, today", "# a remark"]
NOTES = [["Year", "2024"], ["By", "me"], ["Exported", "2024-03-01 10:00"]]
PRINTED = ["[{}]", "tensor([{}])", "{{{}}}", "c({})", "array([{}], dtype=float32)", "[[{}]]"]
FAULTS = ["", "n/a", "$5", "#REF!", "inf", "about 3", "(1.5)", "1.5-", "12%"]


@dataclass
class Awkward:
    """`options` settle every doubt. A `clear` table leaves none, and a `faulty` one is wrong."""

    data: bytes = b""
    values: np.ndarray | None = None
    ids: list[int] | None = None
    labels: list[str] | None = None
    options: dict = field(default_factory=dict)
    faulty: bool = False
    clear: bool = False


def draw(seed):
    rng, table = random.Random(seed), Awkward()
    separator = rng.choice([",", ",", ";", "\t", "|"])
    decimal = "," if separator != "," and rng.random() < 0.4 else "."
    header = rng.random() < 0.7
    columns = _columns(rng, table, decimal, header)
    if rng.random() < 0.3:  # the coordinates keep their order
        columns.sort(key=lambda column: 0.5 if column[0] in ("value", "key") else rng.random())
    if header and rng.random() < 0.2 and table.ids is None:
        columns.insert(0, ("id_column", "", list(map(str, range(len(table.values))))))
        table.ids = list(range(len(table.values)))
    margin = rng.random() < 0.1 and columns[0][1] != ""
    roles = [""] * margin + [role for role, _, _ in columns]
    rows = [[""] * margin + list(row) for row in zip(*(c for _, _, c in columns), strict=True)]
    if rng.random() < 0.15:
        _spoil(rng, table, rows, roles)
    case = rng.choice([str, str, str.upper, str.title])
    names = [[""] * margin + [case(name) for _, name, _ in columns]] * header
    above = [[rng.choice(TITLES)]] * (rng.random() < 0.25)
    above += rng.sample(NOTES, 2) if header and rng.random() < 0.15 else []
    above += [[]] * (bool(above) and rng.random() < 0.5)
    for _ in range(rng.choice([0, 0, 0, 1, 3])):
        rows.insert(rng.randint(1, len(rows)), rng.choice([[], [""] * len(roles)]))
    table.data = _saved(rng, above + names + rows, separator, len(roles))
    table.options = {"separator": separator, "decimal": decimal, "header": header}
    table.options["skip_lines"] = len(above)
    for role in "id_column", "label_column", "key":
        table.options[role] = roles.index(role) + 1 if role in roles else False
    table.options["key"] = table.options["key"] or None
    table.options["ignore_columns"] = [n for n, role in enumerate(roles, 1) if role == "extra"]
    table.options["coordinates"] = None if "key" in roles else ":"
    doubtful = {name for _, name, _ in columns} & {"sku", "year", "0"}
    narrow = len(columns) <= 2 and above  # so that a note is shaped as a row is
    thousands = (separator == ";" or decimal == ",") and np.abs(table.values).min() >= 1
    table.clear = header and not (doubtful or narrow or thousands)
    return table


def _columns(rng, table, decimal, header):
    """The role, the name and the cells of each column."""
    whole = rng.random() < 0.15
    count, width = rng.choice([30, 130] if whole else [3, 5, 12, 130]), rng.choice([2, 3, 5, 12])
    spell = "{:.0f}" if whole else rng.choice(["{:.2f}", "{:.3f}", "{:.5f}", "{:.4e}", "{:g}"])
    scale = rng.choice([1, 1, 10, 2000])

    def number():
        return rng.randint(3, 9) if whole else rng.uniform(-scale, scale)

    texts = [[spell.format(number()) for _ in range(width)] for _ in range(count)]
    table.values = np.array(texts, np.float64).astype(np.float32)
    texts = [[text.replace(".", decimal) for text in row] for row in texts]
    columns = []
    if rng.random() < 0.5:
        first = rng.choice([0, 1, 1000, 2**40])
        table.ids = rng.choice([sorted, list])(rng.sample(range(first, first + 3 * count), count))
        columns.append(
            ("id_column", rng.choice(["id", "item_id", "sku"]), list(map(str, table.ids)))
        )
    if rng.random() < 0.6:
        table.labels = [rng.choice(WORDS) for _ in range(count)]
        table.labels[::2] = [f"item {chr(97 + row % 26)}" for row in range(0, count, 2)]
        columns.append(("label_column", rng.choice(["name", "title", "fruit"]), table.labels))
    if decimal == "." and rng.random() < 0.25:
        form = rng.choice(PRINTED)
        if header and columns and columns[0][1] == "sku":  # beside whole vectors, it is metadata
            columns[0] = (columns[0][0], "id", columns[0][2])
        return [*columns, ("key", "embedding", [form.format(", ".join(row)) for row in texts])]
    style = rng.choice(["e{}", "dim_{}", "V{}", "{}"])
    if style == "{}" and whole:
        style = "e{}"
    columns += [
        ("value", style.format(n), cells) for n, cells in enumerate(zip(*texts, strict=True))
    ]
    if not whole and rng.random() < 0.15:
        columns.append(("extra", "year", [str(rng.randint(1990, 2024)) for _ in range(count)]))
    return columns


def _spoil(rng, table, rows, roles):
    row = rng.choice(rows)
    place = rng.choice([n for n, role in enumerate(roles) if role in ("value", "key")])
    how = rng.randrange(3)
    if how == 0:
        del row[place]
    elif how == 1:
        row.insert(place, "4")
    else:
        row[place] = rng.choice(FAULTS)
    row[:] = row if any(row) else ["n/a"]  # an empty row is no fault
    table.faulty = True


def _saved(rng, rows, separator, width):
    if rng.random() < 0.3:  # a spreadsheet fills every row up
        width += rng.choice([0, 2])
        rows = [row + [""] * (width - len(row)) for row in rows]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL] * 4 + [csv.QUOTE_ALL])
    ending = rng.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows(rows)
    data = text.getvalue().encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32"]))
    return gzip.compress(data) if rng.random() < 0.1 else data
