"""What each kind of write adds to a draft. New vectors enter the index at once, unseen."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from alsh.collection.database import Database, Erasure, Stored
from alsh.collection.drafts import Draft
from alsh.collection.inputs import BETWEEN_PAUSES, as_json, as_vectors
from alsh.collection.replica import PIECE, Replica
from alsh.collection.selecting import Choice
from alsh.collection.values import Json, merged, reached
from alsh.collection.view import View
from alsh.support.arrays import Ids, Vectors
from alsh.support.frames import Names, in_order
from alsh.support.resources import usable_cores

MAX_SAMPLE = 8192  # queries that are saved, which is more than an index uses


class Changes:
    """Each method takes a draft and returns a later one, some with how many items it concerned.

    `last` is the last number given. `lagging` counts the items that the index may still be working
    on in the background.
    """

    def __init__(self, replica: Replica) -> None:
        self._replica, self._connections = replica, replica.connections
        self.last, self.lagging = replica.views[0].position.number, 0
        self._searches = 0  # at the last large write

    def upsert(
        self, draft: Draft, ids: list[str], vectors: Vectors, columns: Names, metadata: list[str]
    ) -> tuple[Draft, int]:
        if not ids:
            return draft, 0
        draft, vectors = self._matched(draft, vectors, columns, "vectors")
        leaving = draft.run(self._connections, Choice.of(ids, None).numbers)
        return self._replaced(draft, leaving, Erasure.VECTORS, ids, metadata, vectors), len(ids)

    def delete(self, draft: Draft, choice: Choice) -> tuple[Draft, int]:
        leaving = draft.run(self._connections, choice.numbers)
        none = np.empty((0, 0), np.float32)
        return self._replaced(draft, leaving, Erasure.VECTORS, [], [], none), len(leaving)

    def update(
        self, draft: Draft, choice: Choice, patch_of: Callable[[str], dict[str, Json]]
    ) -> tuple[Draft, int]:
        """An item that changes gets a new number, like one that is replaced."""

        def chosen(view: View, database: Database) -> Stored:
            return database.items(choice.numbers(view, database), view.settings.dimensions or 0)

        old, rows, texts = draft.run(self._connections, chosen), [], []
        for row, (id, text) in enumerate(zip(old.ids, old.metadata, strict=True)):
            name = f"the metadata of {id!r:.60}"
            new = as_json(_patched(json.loads(text), patch_of(id), name), name)
            if new != text:
                rows.append(row)
                texts.append(new)
            if not row % BETWEEN_PAUSES:
                self._replica.pause()
        ids, leaving = [old.ids[row] for row in rows], old.numbers[rows]
        draft = self._replaced(draft, leaving, Erasure.METADATA, ids, texts, old.vectors[rows])
        return draft, len(old.ids)

    def tune(self, draft: Draft, queries: Vectors, columns: Names) -> Draft:
        draft, queries = self._matched(draft, queries, columns, "queries")
        assert draft.view.index is not None
        sample = queries[np.random.default_rng(0).permutation(len(queries))[:MAX_SAMPLE]]
        draft.view.index.tune(sample)
        draft = self.configure(draft, tunings=draft.view.settings.tunings + 1)
        return draft.then(draft.view, lambda database: database.set_sample(sample))

    def configure(self, draft: Draft, **settings: Any) -> Draft:
        """Change some settings, and whatever is made with them."""
        view, old = draft.view.fork(), draft.view.settings
        view.settings = new = old._replace(**settings)
        draft = draft.then(view)
        if new._replace(tunings=old.tunings).of_index != old.of_index and new.dimensions:
            view.settings = view.settings._replace(snapshot=None)
            view.index = draft.run(self._connections, self._replica.material).build()
            draft = draft._replace(changes=draft.changes + view.count)
        if new.text_key != old.text_key:
            live = view.numbers[view.alive]
            draft = draft.then(view, lambda database: database.index_words(new.text_key, live))
        return draft

    def _matched(
        self, draft: Draft, vectors: Vectors, columns: Names, name: str
    ) -> tuple[Draft, Vectors]:
        """The first vectors set the dimensions, and the first frame the coordinates' names."""
        settings = draft.view.settings
        if settings.dimensions is None:
            draft = self.configure(draft, dimensions=vectors.shape[1])
        elif settings.dimensions != vectors.shape[1]:
            as_vectors(vectors, name, settings.dimensions)
        if columns and not settings.columns:
            draft = self.configure(draft, columns=tuple(columns))
        return draft, in_order(vectors, columns, settings.columns, name)

    def _replaced(
        self,
        draft: Draft,
        leaving: Ids,
        erasure: Erasure,
        ids: list[str],
        metadata: list[str],
        vectors: Vectors,
    ) -> Draft:
        """The draft without the items `leaving`, and with some new ones."""
        old = draft.view
        if old.index is None or not (len(leaving) or ids):
            return draft
        numbers = np.arange(self.last + 1, self.last + 1 + len(ids))
        self.last += len(ids)
        self._replica.note(old.index, np.append(leaving, numbers))
        self._index(old, numbers, vectors)
        view, text_key = old.after(leaving, numbers, ids, metadata), old.settings.text_key
        if len(leaving):
            view.settings = old.settings._replace(unerased=max(old.settings.unerased, erasure))

        def apply(database: Database) -> None:
            database.remove(leaving, text_key, erasure)
            database.insert(Stored(numbers, ids, metadata, vectors), text_key)

        return draft.then(view, apply, len(leaving) + len(ids))

    def _index(self, view: View, numbers: Ids, vectors: Vectors) -> None:
        """Until the index has worked on new items, searches score every one of them.

        So a large write finishes that work first if the collection is being searched, or if it
        doubles the items. Otherwise that work is left to the background, and delayed while more
        such writes come, so that they share one refit.
        """
        index, replica = view.index, self._replica
        assert index is not None
        large, doubles = len(numbers) > PIECE, len(numbers) > view.count
        # Beside searches on other threads, its work leaves them a core.
        index._writes.threads = max(usable_cores() - 1, 1) if replica.is_shared else None
        at_once = large and (doubles or replica.searches != self._searches)
        if large and not at_once:
            index._writes.delay, replica.delay.until = replica.delay, math.inf
        step = len(numbers) if large and doubles else PIECE
        for start in range(0, len(numbers), step):
            index.add(vectors[start : start + step], ids=numbers[start : start + step])
            replica.pause()
        self.lagging += len(numbers)
        if at_once:
            self._searches = replica.searches
            index.wait()
            self.lagging = 0


def _patched(metadata: dict[str, Json], patch: dict[str, Json], name: str) -> Json:
    """A dotted key would leave the nested value as it is, for filters to go on finding."""
    for key in patch:
        if "." in key and key not in metadata and list(reached(metadata, key)):
            raise ValueError(
                f"metadata has the key {key!r:.60}, which is nested in {name}; expected a dict in "
                "a dict"
            )
    return merged(metadata, patch)
