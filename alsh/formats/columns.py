"""Decide which of a table's columns are coordinates, ids and labels."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from alsh.formats.printed import apparent_width, names_vectors, split_vector
from alsh.formats.records import Choices, Column
from alsh.support.checks import Array
from alsh.support.frames import Names

Kind = Literal["number", "packed", "text", "empty", "other"]
Sample = Callable[[int], list[str]]  # a column's first cells, as text

_ID = re.compile(
    r"(?i:(.*[\W_])?(ids?|idx|index|key|uu?id)|id[\W_].*|(user|item|movie|doc|row|product)id"
    r"|no\.?|nr\.?|row|#)|.*[a-z](Id|ID)"
)
_ROW_NUMBER = re.compile(r"|Unnamed: 0|__index_level_0__")
_LABEL = re.compile(
    r"(?i)(labels?|name|word|token|title|term|item|user|text|class|target|category)"
)
_SHORT_LIST = 8  # so few numbers without brackets may be a place, a telephone number or some tags
_WHOLE = re.compile(r"(0|[1-9][0-9]{0,18})([.,]0+)?")


class Roles(NamedTuple):
    """Columns, counted from 0. If `packed`, the one column of values holds whole vectors."""

    values: list[int]
    ids: int | None
    labels: int | None
    packed: bool = False


def names_an_id(name: str) -> bool:
    return _ID.fullmatch(name.strip()) is not None


def names_a_label(name: str) -> bool:
    return _LABEL.fullmatch(name.strip()) is not None


def names_row_numbers(name: str) -> bool:
    return _ROW_NUMBER.fullmatch(name) is not None


def describe(names: Names, column: int) -> str:
    """A column, for a message."""
    named = names is not None and column < len(names) and names[column]
    return f"column {column + 1}" + (f" ({named!r:.40})" if named else "")


def find_column(path: str, names: Names, width: int, choice: Column) -> int | None:
    """The place of the column that the caller names or numbers."""
    if choice is None or choice is False:
        return None
    for fold in (str, str.casefold):
        if isinstance(choice, str) and fold(choice) in (folded := list(map(fold, names or []))):
            return folded.index(fold(choice))
    if str(choice).isdecimal() and 1 <= int(choice) <= width:
        return int(choice) - 1
    listed = ", ".join(map(repr, (names or [])[:12])) + ", …" * (len(names or []) > 12)
    raise ValueError(
        f"{path} has no column {choice!r}; expected a number from 1 to {width}"
        + f", or one of {listed}" * bool(listed)
    )


def assign_roles(
    path: str, names: Names, kinds: Sequence[Kind], sample: Sample, choices: Choices
) -> Roles:
    """The caller's choices come first, then the columns' names, then what they hold."""

    def find(choice: Column) -> int | None:
        return find_column(path, names, len(kinds), choice)

    ids, labels, key = find(choices.id_column), find(choices.label_column), find(choices.key)
    taken = {ids, labels, key, *map(find, choices.ignore_columns)}
    free = [column for column, kind in enumerate(kinds) if column not in taken and kind != "empty"]
    titles = {c: names[c] for c in free if kinds[c] in ("number", "text")} if names else {}
    named_ids = [column for column, name in titles.items() if names_an_id(name)]
    named_ids.sort(key=lambda column: titles[column].lower() != "id")
    counters = [
        c for c, name in titles.items() if names_row_numbers(name) and (name or c == free[0])
    ]
    named_labels = [column for column, name in titles.items() if names_a_label(name)]
    if choices.id_column is None:
        ids = next(iter(named_ids + counters), None)
    apart = {*named_ids, *counters, *named_labels}
    values = [column for column in free if kinds[column] == "number" and column not in apart]
    if key is None:
        others = {column: kind for column, kind in enumerate(kinds) if column not in taken}
        key = _find_vectors(path, names, others, sample, len(values))
    elif kinds[key] == "number":
        raise ValueError(
            f"{path}, {describe(names, key)} holds single numbers; pass key=COLUMN only for a "
            "column of whole vectors"
        )
    if choices.label_column is None:
        texts = [column for column in free if kinds[column] == "text"]
        candidates = [c for c in named_labels if c in texts] + texts + named_labels
        labels = next((column for column in candidates if column not in (ids, key)), None)
    if key is not None:
        return Roles([key], None if ids == key else ids, labels, packed=True)
    if not values:
        raise ValueError(f"{path} has no column of numbers besides its ids and labels")
    unused = set(free) - {*values, ids, labels, *counters}
    unused |= {c for c, name in enumerate(names or []) if name and kinds[c] == "empty"} - taken
    warn_left_out(path, names, unused)
    return Roles(values, ids, labels)


def vector_widths(names: Names, kinds: Mapping[int, Kind], sample: Sample) -> dict[int, int]:
    """The columns that seem to hold whole vectors, readable or not, with their widths."""
    others = (column for column, kind in kinds.items() if kind != "number")
    widths = {c: apparent_width(names[c] if names else "", sample(c)) for c in others}
    return {c: width for c, width in widths.items() if width > 1 or kinds[c] == "packed"}


def _find_vectors(
    path: str, names: Names, kinds: Mapping[int, Kind], sample: Sample, coordinates: int
) -> int | None:
    """The column of whole vectors, unless the table's `coordinates` are more likely the vectors.

    One that cannot be read is chosen all the same, so that reading it says what is wrong.
    """
    widths = vector_widths(names, kinds, sample)
    named = [column for column in widths if names and names_vectors(names[column])]
    sure = [c for c in widths if kinds[c] == "packed"]
    sure += [c for c in named if c not in sure and any(map(split_vector, sample(c)))]
    least = coordinates if coordinates < 2 else max(coordinates, _SHORT_LIST)
    likely = [column for column in widths if column in sure or widths[column] > least]
    if len(preferred := [column for column in likely if column in named]) == 1:
        likely = preferred
    elif len(sure) == 1 and widths[sure[0]] == max(widths.values()):
        likely = sure
    if len(likely) > 1:
        listed = " and ".join(describe(names, column) for column in likely)
        raise ValueError(f"{path} has whole vectors in {listed}; pass key=COLUMN to choose")
    for column in [] if likely else widths:
        warnings.warn(
            f"{path}, {describe(names, column)} may hold vectors; pass key={column + 1} to read "
            "them instead of the columns of numbers",
            stacklevel=3,
        )
    if likely and coordinates > widths[likely[0]]:
        warn_left_out(path, names, [column for column in kinds if kinds[column] == "number"])
    return likely[0] if likely else None


def warn_left_out(path: str, names: Names, columns: Collection[int]) -> None:
    if columns:
        listed = ", ".join(describe(names, column) for column in sorted(columns)[:8])
        warnings.warn(f"{path}: left out {listed}{', …' * (len(columns) > 8)}", stacklevel=3)


def check_coordinates(
    path: str, sample: Array, names: Names, roles: Roles, choices: Choices
) -> None:
    """Refuse a coordinate that looks like an id, and warn of others that stand out."""
    if choices.id_column is False or sample.shape[1] < 2:
        return
    stems = [re.sub(r"[0-9]+|^[xyzXYZ]$", "0", names[c]) if names else "" for c in roles.values]
    stem, members = Counter(stems).most_common(1)[0]
    family = np.array([bool(stem) and members > 1 and other == stem for other in stems])
    whole = (sample == np.floor(sample)).all(axis=0)
    suspect = id_like(sample)
    if suspect is not None and not family[suspect] and roles.ids is None:
        column = roles.values[suspect]
        raise ValueError(
            f"{path}, {describe(names, column)} holds distinct whole numbers, like ids; pass "
            f"id_column={column + 1} if they are, or id_column=False if it is a coordinate"
        )
    if 2 * family.sum() > len(family):
        odd = ~family
    else:
        odd = whole & sample.any(axis=0) & ~family & (2 * whole.sum() <= len(whole))
        if suspect is not None and not family[suspect]:
            odd[suspect] = True
    if odd.any():
        column = roles.values[int(odd.argmax())]
        warnings.warn(
            f"{path}, {describe(names, column)} is unlike the others, and was read as a "
            f"coordinate; pass ignore_columns={column + 1} if it is none",
            stacklevel=2,
        )


def id_like(sample: Array) -> int | None:
    """A column of distinct whole numbers that is alone in being whole, distinct or in order."""
    with np.errstate(invalid="ignore"):
        whole = ((sample == np.floor(sample)) | np.isnan(sample)).all(axis=0)
        ordered = np.sort(sample, axis=0)
        distinct = whole & (np.diff(ordered, axis=0) > 0).all(axis=0) & (ordered[0] >= 0)
        steps = np.diff(sample.astype(np.float64), axis=0)
    rising, counting = distinct & (steps > 0).all(axis=0), distinct & (steps == 1).all(axis=0)
    # A few rows show these traits by chance, so the weaker ones need more rows.
    for trait, rows in [(whole, 3), (counting, 3), (rising, 6), (distinct, 20)]:
        column = int(trait.argmax())
        needed = rows if column in (0, len(trait) - 1) else max(rows, 8)
        if trait.sum() == 1 and distinct[column] and len(sample) >= needed:
            return column
    return None


def identify(
    path: str,
    ids: Sequence[Any] | None,
    labels: Sequence[Any] | None,
    choices: Choices,
    place: Callable[[int], str],
) -> tuple[Array | None, list[str] | None]:
    """Ids and labels from their cells. Ids that are not whole numbers serve as the labels."""
    texts = None if labels is None else as_texts(path, labels)
    if ids is None:
        return None, texts
    cells, numbers = as_texts(path, ids), []
    if "" in cells:
        raise ValueError(f"{path}, {place(cells.index(''))} has no id")
    for row, cell in enumerate(cells):
        if (number := as_id(cell)) is not None:
            numbers.append(number)
        elif choices.label_column is None:
            if texts is not None:
                warnings.warn(
                    f"{path}, {place(row)} has the id {cell!r:.60}, so the ids serve as labels; "
                    "pass id_column=False and label_column=COLUMN for other labels",
                    stacklevel=2,
                )
            return None, cells
        elif choices.id_column is None:
            return None, texts
        else:
            raise ValueError(
                f"{path}, {place(row)} has the id {cell!r:.60}; expected an integer from 0 to "
                "2**63 - 1"
            )
    seen: dict[int, int] = {}
    for row, number in enumerate(numbers):
        if seen.setdefault(number, row) != row:
            raise ValueError(
                f"{path}, {place(row)} repeats the id {number} of {place(seen[number])}; expected "
                "distinct ids (pass id_column=False to number the rows instead)"
            )
    return np.array(numbers, np.int64), texts


def as_id(cell: str) -> int | None:
    """The id that a cell spells, or None. 007 is a label, and 1.000 may be one or a thousand."""
    whole = _WHOLE.fullmatch(cell)
    if whole is None or int(whole[1]) >= 1 << 63 or cell.endswith((".000", ",000")):
        return None
    return int(whole[1])


def as_texts(path: str, cells: Sequence[Any]) -> list[str]:
    """A binary format's cells as text, which is empty for a null."""
    try:
        return [c.decode() if isinstance(c, bytes) else "" if c is None else str(c) for c in cells]
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} has the id or label {error.object!r:.60}; expected UTF-8 text (pass "
            "id_column=False or label_column=False to do without)"
        ) from None
