"""One reader for every format of vectors."""

import dataclasses
import warnings
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain

import numpy as np

from alsh.formats.cells import as_id
from alsh.formats.columns import Assign, vector_roles
from alsh.formats.files import format_of, read_pieces
from alsh.formats.guards import BATCH_BYTES, as_file, require_memory
from alsh.formats.records import Choices, Column, Piece, Vectors, other_place
from alsh.formats.shards import Source, is_pattern, list_files, stack_on_disk
from alsh.support.checks import Array, readonly
from alsh.support.frames import in_order


def read_vectors(
    path: Source,
    *,
    format: str | None = None,
    key: str | None = None,
    id_column: Column = None,
    label_column: Column = None,
    ignore_columns: Sequence[str | int] = (),
    coordinates: str | None = None,
    header: bool | None = None,
    skip_lines: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Vectors:
    """The vectors in a file, with their ids and labels where it has them.

    `path` may also be a folder, a glob or a list of shards, which become one mapped float32 array.
    `format` is an extension, by default the file's. Binary values keep their type, and text becomes
    float32. The other arguments are needed only where the file is ambiguous, and then the
    `ValueError` names the one to pass. `key` chooses an array, or a column of vectors, and
    `coordinates="FIRST:LAST"` a range of columns. A column is a name, a number counted from 1, or
    False for none.
    """
    ignored = (ignore_columns,) if isinstance(ignore_columns, str | int) else tuple(ignore_columns)
    roles = key, id_column, label_column, ignored, coordinates
    choices = Choices(*roles, header, skip_lines, separator, decimal, encoding)
    return identify(read_whole(path, format, choices), choices)


def read_whole(
    source: Source,
    format: str | None,
    choices: Choices,
    assign: Assign = vector_roles,
    finite: bool = True,
) -> Piece:
    """All the rows of a file or of shards. Ids that are plain integers come as an array."""
    files = list_files(source, format)
    sharded = len(files) > 1 or is_pattern(source)
    pieces: list[Piece] = []

    def blocks() -> Iterator[Array]:
        known = choices
        for file in map(as_file, files):
            for piece in read_pieces(file, format_of(file, format), known, assign):
                values = _checked(file, piece, pieces[0] if pieces else None, finite, sharded)
                if len(values):
                    outline = np.broadcast_to(0, values.shape)
                    pieces.append(piece._replace(values=outline, ids=_compact(piece.ids)))
                    known = dataclasses.replace(choices, width=values.shape[1])
                    yield values
        if not pieces:
            raise ValueError(f"{files[0]} is empty; expected at least one row")

    if sharded:
        values = stack_on_disk(blocks(), files[0])
    else:
        first = (parts := list(blocks()))[0]
        require_memory(files[0], sum(part.nbytes for part in parts))
        alone = len(parts) == 1 and not isinstance(first, np.memmap) and first.dtype.isnative
        values = first if alone else np.asarray(np.concatenate(parts))
    starts = [0, *accumulate(len(piece.values) for piece in pieces)]

    def place(row: int) -> str:
        return pieces[at := bisect(starts, row) - 1].place(row - starts[at])

    ids = [piece.ids for piece in pieces if piece.ids is not None]
    numbered = ids and all(isinstance(some, np.ndarray) for some in ids)
    return Piece(
        readonly(values),
        place,
        np.concatenate(ids) if numbered else list(map(str, chain(*ids))) or None,
        [label for piece in pieces for label in piece.labels or ()] or None,
        pieces[0].columns,
        [record for piece in pieces for record in piece.records or ()] or None,
    )


def _checked(file: str, piece: Piece, first: Piece | None, finite: bool, narrow: bool) -> Array:
    """A piece's matrix, if it is one and goes with the `first`. `narrow` ones become float32."""
    values = piece.values[None] if piece.values.ndim == 1 else piece.values
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{file} holds {values.dtype} values; expected real numbers")
    if values.ndim != 2 or not values.shape[1]:
        raise ValueError(f"{file} has shape {values.shape}; expected 2 dimensions, and some values")
    if first is not None and len(values):
        if (ours := _outline(piece._replace(values=values))) != (theirs := _outline(first)):
            raise ValueError(f"{file} has {ours}; expected {theirs}, as in {first.place(0)}")
        values = in_order(values, piece.columns, first.columns, file)
    step, dtype = 1 + BATCH_BYTES // (8 * values.shape[1]), np.float32 if narrow else values.dtype
    for start in range(0, len(values), step):
        with np.errstate(over="ignore"):
            some = values[start : start + step].astype(dtype, copy=False)
        if (faults := ~np.isfinite(some) if finite else np.isinf(some)).any():
            row, column = np.argwhere(faults)[0] + (start, 0)
            raise ValueError(
                f"{piece.place(row)} has {values[row, column]} as value {column + 1}; expected a "
                f"finite {some.dtype}"
            )
    return values


def _outline(piece: Piece) -> str:
    ids, labels = ("no " * (part is None) for part in (piece.ids, piece.labels))
    return f"{piece.values.shape[1]} coordinates, {ids}ids and {labels}labels"


def _compact(ids: Array | list[str] | None) -> Array | list[str] | None:
    if ids is not None:
        with suppress(ValueError, OverflowError):
            numbers = list(map(int, ids))
            if min(numbers) >= 0 and list(map(str, numbers)) == ids:
                return np.array(numbers, np.int64)
    return ids


def identify(whole: Piece, choices: Choices) -> Vectors:
    """Distinct integer ids. Those of any other kind serve as the labels."""
    values, place, ids, labels, columns, _ = whole
    if isinstance(ids, list):
        if "" in ids:
            raise ValueError(f"{place(ids.index(''))} has no id")
        if None in (numbers := list(map(as_id, ids))):
            cause = f"{place(row := numbers.index(None))} has the id {ids[row]!r:.60}"
            displaced = choices.label_column is None and labels is not None
            if displaced and 2 * numbers.count(None) > len(ids):
                warnings.warn(f"{cause}, so the ids serve as labels", stacklevel=2)
            elif displaced or None not in (choices.label_column, choices.id_column):
                raise ValueError(
                    f"{cause}; expected an integer from 0 to 2**63 - 1 (to number the rows "
                    "instead, pass id_column=False and label_column=COLUMN)"
                )
            return Vectors(values, None, ids if choices.label_column is None else labels, columns)
        ids = np.array(numbers, np.int64)
    if ids is not None:
        order = np.argsort(ids, kind="stable")
        if len(repeats := order[1:][np.diff(ids[order]) == 0]):
            first = int(np.argmax(ids == ids[row := repeats.min()]))
            raise ValueError(
                f"{place(row)} repeats the id {ids[row]} of {other_place(place, row, first)}; "
                "expected distinct ids (pass id_column=False to number the rows instead)"
            )
    return Vectors(values, ids, labels, columns)
