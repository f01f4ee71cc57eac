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

from alsh.index.data import fingerprints
from alsh.index.data.blocks import MISFIT, Blocks, Encoded, arrange, number_rows
from alsh.index.data.sketches import pruned
from alsh.index.data.store import VectorStore
from alsh.index.model.quantizer import FittedQuantizer
from alsh.index.model.router import crowding
from alsh.index.model.sketcher import sketch
from alsh.index.model.space import item_places
from alsh.index.readiness import ready
from alsh.index.search.efforts import Calibration, Proven
from alsh.index.search.linking import candidates_of_new
from alsh.index.search.scan import Scanner
from alsh.index.state import Drift, State
from alsh.index.train.build import MIN_TO_SCAN, fit_index
from alsh.index.train.finish import Extras, recalibrated
from alsh.kernels.common.counters import BLOCK
from alsh.support.arrays import Cells, Flags, Ids, Matrix, Packed, Rows, Slots
from alsh.support.threads import serial_blas

_REPACK_SHARE = 1 / 8  # of the items changed: the blocks and the calibration age this fast
_REFIT_FACTOR = 2  # by which the items have grown or shrunk: the cells then have the wrong size
# Every search scores the misfits, and a refit takes a pass over all items. It comes when there are
# so many new ones for each root of the number of items, which balances the two.
_MISFITS_A_ROOT = 4
# A repack becomes a refit if this share of the items is the excess of crowded cells.
_CROWDED_SHARE = 1 / 32


class Change(NamedTuple):
    """Drop the items with the distinct ids `leaving`, and then add `vectors` under unused `ids`."""

    leaving: Ids
    vectors: VectorStore
    ids: Ids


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


def survivors(changes: Sequence[Change]) -> list[Flags]:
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
    """Where the codes of a change go: their slots, and the cells of the new blocks they need.

    The items have fingerprints as `keys`, and perhaps `sketches` and `candidates` for their lists.
    """

    encoded: Encoded
    slots: Slots
    new_cells: Cells
    keys: Ids
    sketches: tuple[Packed, Matrix] | None
    candidates: Slots | None


class Patch(NamedTuple):
    """The state after so many changes, and what is still to be written to its table and blocks."""

    state: State
    changes: int = 1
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
        state, _, change, placement = self
        if change is None:
            return state
        table, leaving = state.table, state.table.find(change.leaving)
        moves = table.delete(leaving)
        rows = table.append(change.vectors, change.ids)
        if state.scanner and placement:
            blocks, (encoded, slots, new_cells, keys, sketches, candidates) = (
                state.scanner.blocks,
                placement,
            )
            freed = blocks.delete(leaving, *moves)
            blocks.insert(rows, slots, new_cells, encoded)
            fingerprints.enter(blocks.fingerprints, keys, slots)
            if sketches:
                blocks.sketches.levels[slots], blocks.sketches.factors[slots] = sketches
            if candidates is not None:
                present = np.where(
                    blocks.holds(candidates), candidates, slots[:, None].astype(np.int32)
                )
                forward = pruned(table.items, blocks.codes.rows, slots, present)
                blocks.sketches.link(slots, forward, blocks.codes.planes)
            state.scanner.refresh(np.append(freed, slots), table)
            if isinstance(state.calibration, Proven):
                return replace(state, calibration=Proven.of(state.scanner))
        return state


def prepare(
    state: State, changes: Sequence[Change], plans: Sequence[Maintenance], threads: int
) -> Patch:
    """The patch that leads to the last of the changes' `plans`. `state` stays as it is.

    In place, there must be just one change. The patch takes in only the first few if their misfits
    call for a refit, or for a repack in its turn.
    """
    plan, scanner = plans[-1], state.scanner
    after = replace(state, drift=plan.drift, next_id=plan.next_id)
    if plan.step == Step.REFIT:
        return Patch(_refitted(after, changes, threads), len(changes))
    if scanner is None:
        return Patch(replace(after, table=state.table.with_room(plan.items)), 1, changes[0])
    parts, misfits, quantizer = [], state.misfits, scanner.model.quantizer.for_new_items()
    for change, plan in zip(changes, plans, strict=True):
        with serial_blas():
            parts.append(quantizer.encode(change.vectors, scanner.model.router.centres, threads))
        misfits += int(np.count_nonzero(parts[-1].errors >= MISFIT))
        after = replace(state, drift=plan.drift, next_id=plan.next_id, misfits=misfits)
        stale = misfits > _MISFITS_A_ROOT * plan.items**0.5 or (
            plan.step == Step.REPACK and _is_crowded(state, scanner, changes[: len(parts)], parts)
        )
        if plan.items >= MIN_TO_SCAN and stale:
            return Patch(_refitted(after, changes[: len(parts)], threads), len(parts))
        if misfits and plan.step == Step.REPACK:
            break  # a repack judges them again, so it cannot be left out
    changes = changes[: len(parts)]
    if plan.step == Step.IN_PLACE:
        return _in_place(after, scanner, changes[0], parts[0], threads)
    packed = _repacked(after, scanner, changes, Encoded.joined(parts))
    if state.table.store.has_vectors:
        return Patch(recalibrated(packed, Extras.of(scanner.blocks), threads), len(changes))
    if plan.drift.fitted > state.drift.fitted:
        _warn_of_growth()
    return Patch(packed, len(changes))


def _is_crowded(
    state: State, scanner: Scanner, changes: Sequence[Change], parts: list[Encoded]
) -> bool:
    """Whether after these changes so many items would crowd a few cells as to need their own."""
    if not (state.table.store.has_vectors and isinstance(state.calibration, Calibration)):
        return False
    kept, staying, *_ = _net(state, changes)
    blocks, new = scanner.blocks, np.concatenate([part.cells for part in parts])[staying]
    sizes = np.bincount(np.append(blocks.cells[blocks.slots[kept] // BLOCK], new)) / BLOCK
    return bool(np.sum(sizes - sizes / crowding(sizes)) > _CROWDED_SHARE * sizes.sum())


def _refitted(state: State, changes: Sequence[Change], threads: int) -> State:
    kept, _, vectors, ids = _net(state, changes)
    order = np.argsort(np.append(state.table.ids[kept], ids))
    whole = state.table.joined(kept, vectors, ids, order)
    fresh = fit_index(state.settings, whole.store, whole.ids, threads)
    return replace(ready(fresh), drift=state.drift, next_id=state.next_id)


def _in_place(
    state: State, scanner: Scanner, change: Change, encoded: Encoded, threads: int
) -> Patch:
    table, leaving, model = state.table, state.table.find(change.leaving), scanner.model
    slots, new_cells = scanner.blocks.find_room(encoded, leaving)
    extras, sketches, candidates = Extras.of(scanner.blocks), None, None
    if extras.sketches:
        places = item_places(model.quantizer.space, change.vectors.read(slice(None)))
        sketches = sketch(model.sketcher, places)
    if extras.lists and len(slots):
        candidates = candidates_of_new(scanner, change.vectors, slots, threads)
    table = table.with_room(len(table) + len(change.ids) - len(leaving))
    blocks = scanner.blocks.with_room(scanner.blocks.count + len(new_cells), table.capacity)
    if blocks is not scanner.blocks:
        scanner = Scanner(model, blocks, table)
    keys = fingerprints.keys_of(change.vectors)
    placement = Placement(encoded, slots, new_cells, keys, sketches, candidates)
    return Patch(replace(state, table=table, scanner=scanner), 1, change, placement)


def _net(state: State, changes: Sequence[Change]) -> tuple[Rows, Flags, VectorStore, Ids]:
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


def _repacked(state: State, scanner: Scanner, changes: Sequence[Change], new: Encoded) -> State:
    """A changed copy, with the codes in new, full blocks and the rows in the order of the slots."""
    kept, staying, vectors, ids = _net(state, changes)
    new = Encoded(*(array[staying] for array in new))
    encoded = Encoded.joined([scanner.blocks.encoded(kept), new])
    by_id = np.argsort(np.append(state.table.ids[kept], ids))
    slots = np.empty_like(by_id)
    slots[by_id], block_cells = arrange(encoded.cells[by_id], encoded.scales[by_id])
    order, rows = number_rows(slots)
    blocks = Blocks.filled(scanner.blocks.bits, rows, slots, block_cells, encoded)
    table, (quantizer, router, *_) = state.table.joined(kept, vectors, ids, order), scanner.model
    misfits = np.sort(rows[encoded.errors >= MISFIT])
    if isinstance(quantizer, FittedQuantizer) and len(misfits):  # which are new no longer
        with serial_blas():
            quantizer.judge(table.store, router.centres, blocks, misfits)
        blocks.summarize(np.unique(blocks.slots[misfits] // BLOCK))
        left = int(np.count_nonzero(blocks.encoded(misfits).errors >= MISFIT))
        state = replace(state, misfits=min(state.misfits, left))
    return replace(state, table=table, scanner=Scanner(scanner.model, blocks, table))
