"""An index at one moment: its settled state, and the writes that are still to be applied to it.

Writes gather in batches. Nothing here changes once it is made, so a write takes effect, whole,
with the one assignment that puts a new snapshot in the old one's place.
"""

from dataclasses import dataclass

import numpy as np

from alsh.index.data.filter import IdFilter
from alsh.index.data.idmap import IdMap
from alsh.index.data.table import Table
from alsh.index.search.run import Part
from alsh.index.search.searcher import Searcher
from alsh.index.state import Settings, State
from alsh.index.write.changes import Change, Maintenance, plan_maintenance, survivors
from alsh.support.arrays import Flags, Ids, Vectors
from alsh.support.lazy import cached_property

# A batch is full at so many bytes of vectors, which a query scores in about ten microseconds; but
# it takes at least so many items, to repay applying it, and at most so many, as each write copies.
_BATCH_BYTES, _MIN_BATCH, _MAX_BATCH = 1 << 17, 16, 256


@dataclass(frozen=True, eq=False)
class Batch:
    """Writes that drop the earlier items `leaving`, and add the stored rows `entering`, by id."""

    settings: Settings
    dimensions: int
    leaving: frozenset[int]
    entering: dict[int, Vectors]

    def after(self, leaving: list[int], entering: dict[int, Vectors]) -> "Batch":
        kept, gone = self.entering.copy(), self.leaving
        if leaving:
            gone = gone.union([id for id in leaving if kept.pop(id, None) is None])
        kept.update(entering)
        return Batch(self.settings, self.dimensions, gone, kept)

    @property
    def row_bytes(self) -> int:
        return self.settings.store.row_bytes(self.dimensions)

    @property
    def is_full(self) -> bool:
        room = min(max(_BATCH_BYTES // self.row_bytes, _MIN_BATCH), _MAX_BATCH)
        return max(len(self.leaving), len(self.entering)) >= room

    @cached_property
    def change(self) -> Change:
        store, count = self.settings.store, len(self.entering)
        rows: Vectors = np.array(list(self.entering.values()), store.dtype)
        return Change(
            np.sort(np.fromiter(self.leaving, np.int64, len(self.leaving))),
            store(self.settings.metric, rows.reshape(count, store.head + self.dimensions)),
            np.fromiter(self.entering, np.int64, count),
        )

    @cached_property
    def searcher(self) -> Searcher:
        """That of its new items, which is exact."""
        _, vectors, ids = self.change
        return Searcher(Table(vectors, IdMap(ids)), None, None)


class Snapshot:
    """The first `batches` are sealed, and have `plans`. One more may take further writes.

    `count` and `next_id` include them all, and `applied` counts the batches before them.
    """

    def __init__(
        self,
        state: State,
        count: int,
        next_id: int,
        batches: tuple[Batch, ...] = (),
        plans: tuple[Maintenance, ...] = (),
        applied: int = 0,
    ) -> None:
        self.state, self.count, self.next_id = state, count, next_id
        self.batches, self.plans, self.applied = batches, plans, applied

    def written(self, change: Change) -> "Snapshot":
        """This snapshot after a change, whose vectors are copied."""
        state, batches, plans = self.state, self.batches, self.plans
        sealed, ids = len(plans), change.ids.tolist()
        empty = state.settings, state.table.dimensions, frozenset[int](), dict[int, Vectors]()
        batch = batches[sealed] if len(batches) > sealed else Batch(*empty)
        rows = dict(zip(ids, change.vectors.array.copy(), strict=True))
        batch = batch.after(change.leaving.tolist(), rows)
        count = self.count + len(ids) - len(change.leaving)
        next_id = max(self.next_id, max(ids, default=-1) + 1)
        after = Snapshot(state, count, next_id, (*batches[:sealed], batch), plans, self.applied)
        return after.sealed() if batch.is_full else after

    def sealed(self) -> "Snapshot":
        """This snapshot with no batch left open."""
        state, batches, plans = self.state, self.batches, self.plans
        if len(batches) == len(plans):
            return self
        sizes = len(batches[-1].entering), len(batches[-1].leaving)
        last = plan_maintenance(
            plans[-1] if plans else Maintenance.of(state), *sizes, self.next_id, True
        )
        return Snapshot(state, self.count, self.next_id, batches, (*plans, last), self.applied)

    def settled(self, state: State, batches: int) -> "Snapshot":
        """This snapshot around a state that has taken in its first few batches."""
        left = self.batches[batches:], self.plans[batches:]
        return Snapshot(state, self.count, self.next_id, *left, self.applied + batches)

    @property
    def pending_bytes(self) -> int:
        return sum(len(batch.entering) * batch.row_bytes for batch in self.batches)

    @cached_property
    def parts(self) -> list[Part]:
        """The settled state first, and then each batch that has new items."""
        changes = [batch.change for batch in self.batches]
        leaving = [change.leaving for change in changes if len(change.leaving)]
        parts = [Part(self.state.searcher, IdFilter(np.concatenate(leaving)) if leaving else None)]
        stays = survivors(changes) if leaving and len(changes) > 1 else [None] * len(changes)
        for batch, stay in zip(self.batches, stays, strict=True):
            if batch.entering:
                hidden = None if stay is None or stay.all() else IdFilter(batch.change.ids[~stay])
                parts.append(Part(batch.searcher, hidden))
        return parts

    def _pending(self, ids: Ids) -> dict[int, Vectors | None]:
        """For those of some ids that a batch names, the stored row, or None if they are gone."""
        found: dict[int, Vectors | None] = {}
        wanted = set(ids.tolist()) if self.batches else set()
        for batch in self.batches:
            if not batch.leaving.isdisjoint(wanted):
                found.update(dict.fromkeys(batch.leaving & wanted))
            if not batch.entering.keys().isdisjoint(wanted):
                found.update({id: batch.entering[id] for id in batch.entering.keys() & wanted})
        return found

    def holds(self, ids: Ids) -> Flags:
        """Whether each id is that of an item."""
        held = self.state.table.find(ids) >= 0
        if pending := self._pending(ids):
            for place, id in enumerate(ids.tolist()):
                held[place] = pending[id] is not None if id in pending else held[place]
        return held

    def read(self, ids: Ids) -> Vectors:
        """The vectors of ids that it holds, as float32."""
        table, pending = self.state.table, self._pending(ids)
        if not pending:
            return table.store.read(table.find(ids))
        vectors, new = np.empty((len(ids), table.dimensions), np.float32), np.isin(ids, [*pending])
        rows = np.array([pending[id] for id in ids[new].tolist()])
        vectors[new] = type(table.store)(table.metric, rows).read(slice(None))
        vectors[~new] = table.store.read(table.find(ids[~new]))
        return vectors

    def ids(self) -> Ids:
        """Those of all items, in no order."""
        return np.concatenate(
            [
                searcher.table.ids[searcher.everything.under(None, None, hidden).rows]
                if hidden
                else searcher.table.ids
                for searcher, hidden in self.parts
            ]
        )
