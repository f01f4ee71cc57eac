"""Check every byte of a collection that its answers depend on."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from alsh.collection import snapshots
from alsh.collection.database import CHUNK, Database
from alsh.index.index import Index
from alsh.support.arrays import Ids


def verify(database: Database, folder: Path | None) -> None:
    """Raise a `ValueError` that names the first damage."""
    database.begin()
    settings, index = database.settings(), None
    if folder and settings.snapshot:
        with suppress(FileNotFoundError):  # then it is built again, and nothing is lost
            try:
                index = snapshots.load(folder, settings, mmap=False)
            except ValueError as error:
                raise ValueError(f"{error}; delete it, and it will be built again") from error
    [(verdict,)] = database.rows("PRAGMA integrity_check(1)")
    database.require(verdict == "ok", " ".join(verdict.split()))
    numbers = database.names(0)[0]
    [(vectors,)] = database.rows("SELECT count(*) FROM vectors")
    database.require(vectors <= len(numbers), "it has vectors without an item")
    database.require(numbers.max(initial=0) <= database.position().number, "it lacks a commit")
    for start in range(0, len(numbers), CHUNK):
        database.items(numbers[start : start + CHUNK], settings.dimensions or 0)
    database.sample(settings.dimensions or 0)
    if database.version == 1 and index is not None:
        _compare_vectors(database, index, numbers)
    if settings.text_key is not None:
        _compare_words(database, settings.text_key, numbers)


def _compare_vectors(database: Database, index: Index, numbers: Ids) -> None:
    """Format 1 has no checksums, but its snapshot has."""
    numbers = np.intersect1d(numbers, index.ids)
    for start in range(0, len(numbers), CHUNK):
        items = database.items(numbers[start : start + CHUNK], index.dimensions)
        for row in np.flatnonzero((items.vectors != index.get(items.numbers)).any(axis=1)):
            database.require(False, f"item {items.ids[row]!r:.60} is not as it was written")


def _compare_words(database: Database, text_key: str, numbers: Ids) -> None:
    """FTS5's own check needs a writer, and cannot see the texts. So they are indexed again."""
    try:
        database.index_words(text_key, numbers, "temp")
        sums = []
        for schema in ("main", "temp"):
            words = f"temp.words_in_{schema}"
            database.rows(
                f"CREATE VIRTUAL TABLE {words} USING fts5vocab({schema}, words, instance)"
            )
            sql = f"SELECT term, count(*), sum(doc), sum(offset) FROM {words} GROUP BY term"
            sums.append(sum(map(hash, database.sqlite.execute(sql))))
        database.require(sums[0] == sums[1], "its index of words does not match the texts")
    finally:
        database.sqlite.rollback()
