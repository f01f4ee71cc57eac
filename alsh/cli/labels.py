"""The labels of an index's items, and the names of its coordinates, in a file beside it."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from alsh.formats import Vectors
from alsh.support.archive import Archive, archive_kind, load_archive, save_archive
from alsh.support.checks import Array

KIND = "Labels"
_LABELLED = {"id": "label", "neighbor": "neighbor_label"}


@dataclass(frozen=True)
class Texts:
    """Strings in one buffer of UTF-8, which is much smaller than Python's own."""

    text: bytes
    starts: Array

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        encoded = [text.encode(errors="backslashreplace") for text in texts]
        return cls(b"".join(encoded), np.cumsum([0, *map(len, encoded)], dtype=np.int64))

    @classmethod
    def load(cls, archive: Archive, name: str, count: int | None) -> Self:
        text = archive.array(f"{name}_text", np.uint8, (None,))
        starts = archive.array(f"{name}_starts", np.int64, (count,))
        ends_fit = len(starts) and starts[0] == 0 and starts[-1] == len(text)
        archive.require(ends_fit and (starts[1:] >= starts[:-1]).all(), f"its {name}s overlap")
        texts, whole = cls(text.tobytes(), starts), False
        with suppress(UnicodeDecodeError):
            texts.text.decode()
            whole = not (text[starts[starts < len(text)]] >> 6 == 2).any()  # none starts mid-letter
        archive.require(whole, f"its {name}s are not UTF-8")
        return texts

    def arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}_text": np.frombuffer(self.text, np.uint8), f"{name}_starts": self.starts}

    def __getitem__(self, place: int) -> str:
        return self.text[self.starts[place] : self.starts[place + 1]].decode()

    def tolist(self) -> list[str]:
        return [self.text[start:stop].decode() for start, stop in pairwise(self.starts.tolist())]


@dataclass(frozen=True)
class Labels:
    """A label for each of the ascending `ids`. `columns` is None if the coordinates had no names.

    `stale` is the file that was left out, because the index has changed since it was written.
    """

    ids: Array
    texts: Texts
    columns: list[str] | None = None
    stale: str | None = None

    @classmethod
    def of_pairs(
        cls, pairs: dict[int, str], columns: list[str] | None = None, stale: str | None = None
    ) -> Self:
        ids = sorted(pairs)
        return cls(np.array(ids, np.int64), Texts.of([pairs[id] for id in ids]), columns, stale)

    @classmethod
    def of_items(cls, items: Vectors) -> Self:
        labels = items.labels or []
        ids = np.arange(len(labels)) if items.ids is None else items.ids[: len(labels)]
        order = np.argsort(ids)
        return cls(ids[order], Texts.of([labels[row] for row in order]), items.columns)

    @classmethod
    def load(cls, path: str) -> tuple[Self, bytes]:
        """A file's labels, and the fingerprint of the index that they were saved for."""
        archive = load_archive(path, KIND)
        ids = archive.array("ids", np.int64, (archive.integer("count", 0, 1 << 56),))
        archive.require((ids[1:] > ids[:-1]).all(), "its ids are out of order")
        columns = Texts.load(archive, "column", None).tolist() or None
        labels = cls(ids, Texts.load(archive, "label", len(ids) + 1), columns)
        return labels, archive.array("fingerprint", np.uint8, (32,)).tobytes()

    def save(self, index: str) -> None:
        """Write these beside a saved index. If there are none, remove those of an old one."""
        path = labels_path(index)
        if len(self) or self.columns:
            arrays = {"fingerprint": np.frombuffer(_fingerprint(index), np.uint8), "ids": self.ids}
            arrays |= self.texts.arrays("label") | Texts.of(self.columns or []).arrays("column")
            return save_archive(path, KIND, {"count": len(self)}, arrays)
        with suppress(FileNotFoundError, ValueError):
            if archive_kind(path) == KIND:
                os.unlink(path)

    def __len__(self) -> int:
        return len(self.ids)

    def pairs(self) -> dict[int, str]:
        return dict(zip(self.ids.tolist(), self.texts.tolist(), strict=True))

    def updated(
        self, present: Array, ids: Array | None = None, labels: list[str] | None = None
    ) -> Self:
        """Those of the `present` ids, with new `labels` for `ids`."""
        pairs = self.pairs()
        for id in np.setdiff1d(self.ids, present).tolist():
            del pairs[id]
        if ids is not None and labels is not None:
            pairs.update(zip(ids.tolist(), labels, strict=True))
        return self.of_pairs(pairs, self.columns)

    def of(self, ids: Array) -> list[str | None]:
        """The label of each id, or None for an id that has none."""
        if not len(self):
            return [None] * len(ids)
        places = np.minimum(np.searchsorted(self.ids, ids), len(self) - 1)
        found = zip(places.tolist(), self.ids[places] == ids, strict=True)
        return [self.texts[place] if known else None for place, known in found]

    def beside(self, columns: dict[str, Array]) -> dict[str, Sequence[Any] | Array]:
        """Columns of results, with one of labels after each of ids."""
        table: dict[str, Sequence[Any] | Array] = {}
        for name, column in columns.items():
            table[name] = column.tolist() if column.dtype.kind == "i" else column
            if len(self) and name in _LABELLED:
                table[_LABELLED[name]] = self.of(column)
        return table

    def refuse_stale_order(self, columns: list[str] | None) -> None:
        """Names that were left out with the labels cannot be trusted, and nor can places."""
        old = self.load(self.stale)[0].columns if self.stale and columns else None
        if old and columns != old and set(columns or ()) & set(old):
            raise ValueError(
                f"the columns are not in the order that {self.stale} has, and its index has "
                f"changed; pass --labels {self.stale} if it still holds, and otherwise delete it"
            )


def labels_path(index: str) -> str:
    return f"{index}.labels"


def load_labels(index: str, named: str | None = None, strict: bool = False) -> Labels:
    """Those in the `named` file; or else those beside an index, unless it has changed since.

    `strict` makes that an error, for a command that would go on to write over them.
    """
    if not (named or os.path.exists(labels_path(index))):
        return Labels.of_pairs({})
    labels, fingerprint = Labels.load(path := named or labels_path(index))
    if named or fingerprint == _fingerprint(index):
        return labels
    cause = f"{index} has changed since its labels were written"
    advice = f"if its ids still mean the same, pass --labels {path}"
    if strict:
        raise ValueError(f"{cause}; {advice}, and otherwise delete that file")
    warnings.warn(f"{cause}, so they are left out; {advice}", stacklevel=2)
    return Labels.of_pairs({}, stale=path)


def _fingerprint(index: str) -> bytes:
    """An archive begins with its header's checksum, and the header has those of all its arrays."""
    with open(index, "rb") as file:
        return hashlib.sha256(file.read(4096)).digest()
