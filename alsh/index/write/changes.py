"""Applying changes to a state.

A `Change` says what is to happen, and `plan_maintenance` how. `prepare` does whatever can fail
(encoding, allocating, fitting, calibrating) while searches go on, and returns a `Patch`, whose
`apply` is quick and cannot fail.

Most changes are made in place. Now and then the blocks are packed and calibrated again, or
everything is fitted again. Either costs about as much for each item that changed, whatever the
size of the index. Neither depends on where the items lay, so both can take in the changes that wait
before them, and give the state that those would have led to one by one.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from alsh.index.data import neighbours
from alsh.index.data.blocks import Blocks, Encoded, arrange, lengthen, number_rows, shorten
from alsh.index.data.fingerprints import keys_of
from alsh.index.data.store import VectorStore
from alsh.index.recall.policy import Drift
from alsh.index.search.linking import sketch_new
from alsh.index.search.scan import Scanner
from alsh.index.state import State
from alsh.index.train.build import MIN_TO_SCAN, Extras, fit_index, recalibrated
from alsh.kernels.common.fingerprints import enter_fingerprints
from alsh.support.checks import Array
from alsh.support.threads import serial_blas

_REPACK_SHARE = 1 / 8  # of the items changed: the codes' summaries and the curves age this fast
_REFIT_FACTOR = 2  # by which the items have grown or shrunk: the cells then have the wrong size
_LINK_K, _LINK_RECALL = 10, 0.9  # the search that finds a new item's neighbours, as a build does


class Change(NamedTuple):
    """Drop the items with the distinct ids `leaving`, and then add `vectors` under unused `ids`."""

    leaving: Array
    vectors: VectorStore
    ids: Array


class Step(IntEnum):
    """How a change is made. Each includes those before it."""

    IN_PLACE, REPACK, REFIT = range(3)


class Maintenance(NamedTuple):
    """What is known of a state from counts alone: its number of items, whether they have codes,
    and the `step` that leads to it."""

    items: int
    coded: bool
    drift: Drift
    next_id: int
    step: Step = Step.IN_PLACE

    @classmethod
    def of(cls, state: State) -> "Maintenance":
        return cls(len(state.table), state.scanner is not None, state.drift, state.next_id)


def plan_maintenance(
    before: Maintenance, added: int, removed: int, next_id: int, stored: bool
) -> Maintenance:
    """The plan after a change."""
    count, old = before.items + added - removed, before.drift
    drift = Drift(
        old.fitted, old.added + added, old.removed + removed, old.unchecked + added + removed
    )
    grown = drift.fitted + drift.added >= _REFIT_FACTOR * drift.fitted
    shrunk = _REFIT_FACTOR * (drift.fitted - drift.removed) <= drift.fitted
    if stored and (grown or shrunk or (not before.coded and count >= MIN_TO_SCAN)):
        return Maintenance(count, count >= MIN_TO_SCAN, Drift(count), next_id, Step.REFIT)
    outgrown = not stored and count >= _REFIT_FACTOR * drift.fitted
    if before.coded and (drift.unchecked > _REPACK_SHARE * count or outgrown):
        bare = Drift(count if outgrown else drift.fitted)
        drift = drift._replace(unchecked=0) if stored else bare
        return Maintenance(count, True, drift, next_id, Step.REPACK)
    return Maintenance(count, before.coded, drift, next_id)


def survivors(changes: Sequence[Change]) -> list[Array]:
    """For each change, which of its new items no later one drops."""
    leaving = np.concatenate([change.leaving for change in changes])
    turns = np.repeat(np.arange(len(changes)), [len(change.leaving) for change in changes])
    gone, last = np.unique(leaving[::-1], return_index=True)
    gone, last = np.append(gone, -1), np.append(turns[::-1][last], -1)
    places = (np.searchsorted(gone[:-1], change.ids) for change in changes)
    return [
        (gone[at] != change.ids) | (last[at] <= turn)
        for turn, (change, at) in enumerate(zip(changes, places, strict=True))
    ]


class Placement(NamedTuple):
    """Where the codes of a change go: their slots, and the cells of the new blocks they need."""

    encoded: Encoded
    slots: Array
    new_cells: Array
    keys: Array
    sketches: neighbours.NewSketches | None


class Patch(NamedTuple):
    """The next state, and what is still to be written into its table and its blocks."""

    state: State
    change: Change | None = None
    placement: Placement | None = None

    def is_stale(self, before: State) -> bool:
        """Whether it would write to arrays of `before` that a fork has shared since `prepare`."""
        if self.change is None:
            return False
        table, new, old = self.state.table, self.state.scanner, before.scanner
        if table is before.table and not table.is_own:
            return True
        return bool(new and old and new.blocks is old.blocks and not new.blocks.is_own)

    def apply(self) -> State:
        """Finish the state. No search may run meanwhile."""
        state, change, placement = self
        if change is not None:
            table, scanner = state.table, state.scanner
            leaving = table.find(change.leaving)
            moves = table.delete(leaving)
            rows = table.append(change.vectors, change.ids)
            if scanner and placement:
                freed = scanner.blocks.delete(leaving, *moves)
                scanner.blocks.insert(rows, placement.slots, placement.new_cells, placement.encoded)
                enter_fingerprints(scanner.blocks.fingerprints, placement.keys, placement.slots)
                if placement.sketches:
                    neighbours.insert(scanner.blocks.sketches, placement.slots, placement.sketches)
                scanner.refresh(np.append(freed, placement.slots), table.items)
        return state


def prepare(state: State, changes: Sequence[Change], plan: Maintenance, threads: int) -> Patch:
    """The patch that leads to `plan`. `state` stays as it is.

    In place, there must be just one change.
    """
    after = replace(state, drift=plan.drift, next_id=plan.next_id)
    if plan.step == Step.REFIT:
        kept, _, vectors, ids = _net(state, changes)
        order = np.argsort(np.append(state.table.ids[kept], ids))
        whole = state.table.joined(kept, vectors, ids, order)
        fresh = fit_index(state.settings, whole.store, whole.ids, threads)
        return Patch(replace(fresh, next_id=plan.next_id))
    if state.scanner is None:
        return Patch(replace(after, table=state.table.with_room(plan.items)), changes[0])
    if plan.step == Step.IN_PLACE:
        return _in_place(after, state.scanner, changes[0], state.drift.churn, threads)
    packed = _repacked(after, state.scanner, changes, threads)
    if state.table.store.has_vectors:
        return Patch(recalibrated(packed, None, Extras.of(state.scanner.blocks), threads))
    if plan.drift.fitted > state.drift.fitted:
        _warn_of_growth()
    return Patch(packed)


def _encoded(scanner: Scanner, change: Change, threads: int) -> Encoded:
    with serial_blas():
        encoded = scanner.quantizer.encode(change.vectors, scanner.router.centres, threads)
    return encoded._replace(scales=lengthen(shorten(encoded.scales)))  # as blocks keep them


def _in_place(state: State, scanner: Scanner, change: Change, churn: float, threads: int) -> Patch:
    assert state.calibration
    table, leaving = state.table, state.table.find(change.leaving)
    if table.store.has_vectors:
        left = VectorStore(table.metric, table.store.read(leaving))
        churn += state.calibration.churn(change.vectors) + state.calibration.churn(left)
    encoded, sketches = _encoded(scanner, change, threads), None
    slots, new_cells = scanner.blocks.find_room(encoded, leaving)
    if Extras.of(scanner.blocks).sketches:
        params = state.calibration.curves.point(_LINK_K, _LINK_RECALL).params
        sketches = sketch_new(scanner, table, change.vectors, slots, params, threads)
    table = table.with_room(len(table) + len(change.ids) - len(leaving))
    blocks = scanner.blocks.with_room(scanner.blocks.count + len(new_cells), table.capacity)
    if blocks is not scanner.blocks:
        scanner = scanner.around(blocks, table.items)
    after = replace(state, table=table, scanner=scanner, drift=state.drift._replace(churn=churn))
    placement = Placement(encoded, slots, new_cells, keys_of(change.vectors), sketches)
    return Patch(after, change, placement)


def _net(state: State, changes: Sequence[Change]) -> tuple[Array, Array, VectorStore, Array]:
    """The rows that the changes keep; which of their new items stay; and those, with their ids."""
    rows = state.table.find(np.concatenate([change.leaving for change in changes]))
    kept, stay = np.delete(np.arange(len(state.table)), rows[rows >= 0]), survivors(changes)
    vectors, ids = changes[0].vectors, np.concatenate([change.ids for change in changes])
    if len(changes) > 1:
        arrays = [one.vectors.array[some] for one, some in zip(changes, stay, strict=True)]
        vectors = type(vectors)(vectors.metric, np.concatenate(arrays))
    staying = np.concatenate(stay)
    return kept, staying, vectors, ids[staying]


def _warn_of_growth() -> None:
    warnings.warn(
        "this index has doubled, but with store=None it cannot refit itself, so its recall may "
        "fall below expected_recall. Build it again from the vectors.",
        stacklevel=5,  # the caller of Index.add
    )


def _repacked(state: State, scanner: Scanner, changes: Sequence[Change], threads: int) -> State:
    """A changed copy, with the codes in new, full blocks and the rows in the order of the slots."""
    kept, staying, vectors, ids = _net(state, changes)
    new = Encoded.joined([_encoded(scanner, change, threads) for change in changes])
    new = Encoded(*(array[staying] for array in new))
    encoded = Encoded.joined([scanner.blocks.encoded(kept), new])
    by_id = np.argsort(np.append(state.table.ids[kept], ids))
    slots = np.empty_like(by_id)
    slots[by_id], block_cells = arrange(encoded.cells[by_id], encoded.scales[by_id])
    order, rows = number_rows(slots)
    blocks = Blocks.filled(scanner.blocks.bits, rows, slots, block_cells, encoded)
    table = state.table.joined(kept, vectors, ids, order)
    return replace(state, table=table, scanner=scanner.around(blocks, table.items))
