"""What one cell of text holds: a number, a printed vector, an id or a label."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

# A "list" is numbers without square brackets, which may be a vector, a place or some tags.
Kind = Literal["number", "vector", "list", "text", "empty", "other"]

_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?"])
_FAULT = re.compile(r"(?i)[-+]?inf(inity)?|#[A-Z/0]+[!?]")
_WHOLE = re.compile(r"(0|[1-9][0-9]{0,18})(?![.,]000$)([.,]0+)?")  # 1.000 may be a thousand
_JSON_LIST = re.compile(r"\[[-+.0-9eE ]++,[-+.0-9eE ,]++(?<![, ])\]")
_CALL = r"[A-Za-z_][\w.]*+\("
# np.float32(0.5), Decimal('0.5'), tensor(0.5, device='cuda:0')
_SCALAR = re.compile(rf"(?<![\w.]){_CALL}([^\s,()\[\]]++)(?:,\s*\w+=[^()]*)?\)")
_VECTOR = re.compile(
    rf"""(?: [\s\[({{] | {_CALL}('\w',)? | ARRAY | <tf\.Tensor:[^\[]*numpy= )*+
    (?P<values> [^\[\](){{}}]++ )
    (?: [\s\])}}>] | ,\s*\w+=(\([^()]*\)|[^,()]*) | , | ::[\w\[\]()]+ )*+""",
    re.VERBOSE,
)


def _number(mark: str, other: str, fraction: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{other} '’])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    digits = rf"(?:[0-9]+|{grouped})(?:[{mark}]{fraction})?|[{mark}][0-9]+"
    return re.compile(rf"[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?")


# "5." is a number, but "5," is the start of a list.
_NUMBER = {".": _number(".", ",", "[0-9]*"), ",": _number(",", ".", "[0-9]+")}
_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
# Full-width forms, no-break spaces and the minus sign. NFKC would also turn 2² into 22.
_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ASCII |= str.maketrans("\xa0\u2009\u202f\u2212", "   -")


def as_number(cell: str, mark: str) -> float | None:
    """The cell's value with this decimal mark, or None."""
    cell = (cell if cell.isascii() else cell.translate(_ASCII)).strip()
    return float(cell.translate(_PLAIN[mark])) if _NUMBER[mark].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return as_number(cell, ".") is not None or as_number(cell, ",") is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def as_id(cell: str) -> int | None:
    """The id that a cell spells, or None. 007 is a label."""
    whole = _WHOLE.fullmatch(cell)
    return int(whole[1]) if whole and int(whole[1]) < 1 << 63 else None


def as_label(cell: str) -> str:
    """A cell's text, unpadded, with plain spaces and composed accents, so that names match."""
    cell = cell.rstrip("\0").strip()
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def as_texts(path: str, cells: Sequence[object]) -> list[str]:
    """A binary format's cells as text, which is empty for a null."""
    try:
        return [c.decode() if isinstance(c, bytes) else "" if c is None else str(c) for c in cells]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} has the bytes {error.object!r:.60}; expected UTF-8") from None


def vector_values(cell: str) -> str | None:
    """The values of a vector that Python, NumPy, PyTorch, R or a database printed, between bars."""
    if _JSON_LIST.fullmatch(cell):  # the usual form, which needs none of the rest
        return cell[1:-1].replace(",", "|")
    found = _VECTOR.fullmatch(_SCALAR.sub(r"\1", cell) if "(" in cell else cell)
    if not found or sum(map(cell.count, "[({")) != sum(map(cell.count, "])}")):  # cut off
        return None
    text = found["values"].replace("'", "").replace('"', "").strip()
    mark = next((mark for mark in "|;," if mark in text), None)
    text = text.removesuffix(mark).replace(mark, "|") if mark else "|".join(text.split())
    return text if "|" in text or "[" in cell else None


def kind_of(cell: str) -> Kind:
    """Money, `inf` and a cut-off vector are faulty values, and must not pass for text."""
    if is_missing(cell):
        return "empty"
    if is_number(cell.strip("-+−–()$€£¥%', ")) or _FAULT.fullmatch(cell.strip()):
        return "number"
    first = (vector_values(cell) or "").split("|", 3)[:3]  # the parser names any later fault
    if any(map(is_number, first)) and all(kind_of(one) != "text" or "..." in one for one in first):
        return "vector" if "[" in cell else "list"
    return "vector" if re.match(r"[\w.(\s]*\[+\s*-?[0-9]*\.[0-9][-0-9e]*[,\s]", cell) else "text"
