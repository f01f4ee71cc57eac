"""The labels of an index's items, and the names of its coordinates, in a file beside it."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from alsh.formats import Vectors
from alsh.support.archive import Archive, archive_kind, load_archive, save_archive
from alsh.support.checks import Array

KIND = "Labels"


class Labels:
    """A labels file. `columns` is None if the items' coordinates had no names."""

    def __init__(self, path: str) -> None:
        archive = load_archive(path, KIND)
        self.fingerprint = archive.array("fingerprint", np.uint8, (32,)).tobytes()
        self._ids = archive.array("ids", np.int64, (archive.integer("count", 0, 1 << 56),))
        archive.require((self._ids[1:] > self._ids[:-1]).all(), "its ids are out of order")
        self._labels = _unpack(archive, "label", len(self._ids) + 1)
        self.columns = _unpack(archive, "column", None).to_pylist() or None

    def __len__(self) -> int:
        return len(self._ids)

    def of(self, ids: Array) -> list[str | None]:
        """The label of each id, or None for an id that has none."""
        places = np.minimum(np.searchsorted(self._ids, ids), len(self) - 1)
        found = zip(places.tolist(), self._ids[places] == ids, strict=True)
        return [self._labels[place].as_py() if known else None for place, known in found]

    def pairs(self) -> Iterator[tuple[int, str]]:
        """Each id that has a label, with that label."""
        return zip(self._ids.tolist(), self._labels.to_pylist(), strict=True)


def labels_path(index: str) -> str:
    return f"{index}.labels"


def save_labels(index: str, items: Vectors) -> None:
    """Keep the items' labels and column names for a saved index, or remove those of an old one."""
    path = labels_path(index)
    if items.labels is None and items.columns is None:
        with suppress(FileNotFoundError, ValueError):
            if archive_kind(path) == KIND:
                os.unlink(path)
        return
    labels = items.labels or []
    ids = (np.arange(len(labels)) if items.ids is None else items.ids)[: len(labels)]
    order = np.argsort(ids)
    arrays: dict[str, Array] = {
        "fingerprint": np.frombuffer(_fingerprint(index), np.uint8),
        "ids": ids[order].astype(np.int64),
        **_pack("label", [labels[row] for row in order]),
        **_pack("column", items.columns or []),
    }
    save_archive(path, KIND, {"count": len(labels)}, arrays)


def load_labels(index: str, strict: bool = False) -> Labels | None:
    """The labels beside an index, unless it has changed since they were written.

    `strict` makes that an error, for a command that would go on to write over them.
    """
    path = labels_path(index)
    if not os.path.exists(path):
        return None
    labels = Labels(path)
    if labels.fingerprint == _fingerprint(index):
        return labels
    if strict:
        raise ValueError(
            f"{index} has changed since its labels were written; if its ids still mean the same, "
            f"pass --labels {path}, and otherwise delete that file"
        )
    warnings.warn(
        f"{index} has changed since its labels were written, so they are left out; if its ids "
        f"still mean the same, search with --labels {path}",
        stacklevel=2,
    )
    return None


def _fingerprint(index: str) -> bytes:
    """An archive begins with its header's checksum, and the header has those of all its arrays."""
    with open(index, "rb") as file:
        return hashlib.sha256(file.read(4096)).digest()


def _pack(name: str, texts: list[str]) -> dict[str, Array]:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    return {
        f"{name}_text": np.frombuffer(b"".join(encoded), np.uint8),
        f"{name}_starts": np.cumsum([0, *map(len, encoded)], dtype=np.int64),
    }


def _unpack(archive: Archive, name: str, count: int | None) -> Any:
    import pyarrow as pa

    text = archive.array(f"{name}_text", np.uint8, (None,))
    starts = archive.array(f"{name}_starts", np.int64, (count,))
    ends_fit = len(starts) and starts[0] == 0 and starts[-1] == len(text)
    archive.require(ends_fit and (starts[1:] >= starts[:-1]).all(), f"its {name}s overlap")
    texts = pa.LargeStringArray.from_buffers(len(starts) - 1, *map(pa.py_buffer, (starts, text)))
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        archive.require(False, f"its {name}s are not UTF-8")
    return texts
