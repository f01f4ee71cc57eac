"""A whole vector in one cell, as Python, NumPy, PyTorch, R or a database prints it."""

import re
from collections.abc import Sequence

from alsh.formats.numbers import Numbers, Row, is_missing, is_number

_CALL = r"[A-Za-z_][\w.]*+\("
# np.float32(0.5), Decimal('0.5'), tensor(0.5, device='cuda:0')
_SCALAR = re.compile(rf"(?<![\w.]){_CALL}([^\s,()\[\]]++)(?:,\s*\w+=[^()]*)?\)")
_VECTOR = re.compile(
    rf"""(?: [\s\[({{] | {_CALL}('\w',)? | ARRAY | <tf\.Tensor:[^\[]*numpy= )*+
    (?P<values> [^\[\](){{}}]++ )
    (?: [\s\])}}>] | ,\s*\w+=(\([^()]*\)|[^,()]*) | , | ::[\w\[\]()]+ )*+""",
    re.VERBOSE,
)
_STAND_IN = re.compile(r"(?i)[-+]?inf(inity)?|\.\.\.|…")
_NUMBER = re.compile(r"[0-9]++(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_NAME = re.compile(r"(?i)(.*[\W_])?(embs?|embeddings?|vecs?|vectors?)([\W_]?[0-9]+)?")
_CHARACTERS_A_VALUE = 6  # a float32 in base64 takes 5.3


def names_vectors(name: str) -> bool:
    return _NAME.fullmatch(name.strip()) is not None


def split_vector(cell: str) -> list[str] | None:
    """The text of each value, or None if the cell is no vector that we can read."""
    if not (found := _VECTOR.fullmatch(_SCALAR.sub(r"\1", cell) if "(" in cell else cell)):
        return None
    if sum(map(cell.count, "[({")) != sum(map(cell.count, "])}")):  # cut off, or cut up
        return None
    text = found["values"].replace("'", "").replace('"', "").strip()
    separator = next((mark for mark in "|;," if mark in text), None)
    values = text.removesuffix(separator or "").split(separator)
    if len(values) < (1 if "[" in cell else 2):
        return None
    # Faults further on are left for the parser, which names their place.
    first = values[:4]
    sound = all(is_number(v) or is_missing(v) or _STAND_IN.fullmatch(v.strip()) for v in first)
    return values if sound and any(map(is_number, first)) else None


def is_vector(cell: str) -> bool:
    """Whether a cell is surely a vector. A title or a name might read `(1, 2)` or `2023 2024`."""
    if not any(mark in cell for mark in "[,;| "):
        return False
    values = split_vector(cell)
    return values is not None and ("[" in cell or len(values) > 2 or "." in values[0])


def apparent_width(name: str, cells: Sequence[str]) -> int:
    """About how many values a column's cells hold, readable or not; 0 if they are no vectors."""
    cells = [cell for cell in cells if not is_missing(cell)][:8]
    if widths := [len(values) for values in map(split_vector, cells) if values]:
        return max(widths) if 2 * len(widths) > len(cells) or names_vectors(name) else 0
    longest = max(cells, key=len, default="")
    numbers = _NUMBER.findall(longest)
    listed = sum("." in number for number in numbers) > 3 or re.search(r"[\[(,]\s*\[", longest)
    if listed and 4 * sum(map(len, numbers)) > len("".join(longest.split())):
        return len(numbers)
    return max(2, len(longest) // _CHARACTERS_A_VALUE) if names_vectors(name) else 0


class PrintedVectors(Numbers):
    """Parses rows of one cell each into vectors of one width. `column` describes their column."""

    def __init__(self, path: str, column: str, mark: str | None, unit: str = "line") -> None:
        super().__init__(path, mark, lambda place: f"value {place + 1} of {column}", unit=unit)
        self._column, self._width = column, 0

    def _cells(self, row: Row) -> list[str]:
        line, (cell,) = row
        place = f"{self._path}, {self._unit} {line}"
        if is_missing(cell):
            raise ValueError(f"{place}, {self._column} is empty; expected a vector")
        if "..." in cell or "…" in cell:
            raise ValueError(f"{place} has a vector that was cut short with '...'")
        if (values := split_vector(cell)) is None:
            raise ValueError(
                f"{place}, {self._column} has {cell!r:.60}; expected one dense vector, such as "
                "[0.5, 1] (for a column that holds none, pass ignore_columns=COLUMN)"
            )
        self._width = self._width or len(values)
        if len(values) != self._width:
            raise ValueError(f"{place} has {len(values)} values; expected {self._width}")
        return values
