"""Adding and removing items.

A `Change` says what is to happen. `prepare` does whatever can fail (encoding, allocating, fitting,
calibrating) while searches go on, and returns a `Patch`, whose `apply` is quick and cannot fail.

Most changes are made in place. Now and then the blocks are packed and calibrated again, or
everything is fitted again. Either costs about as much for each item that changed, whatever the
size of the index.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alsh.index.data import neighbours
from alsh.index.data.blocks import Blocks, Encoded, arrange, number_rows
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
    """Drop the distinct rows `leaving`, and then add `vectors` under unused `ids`."""

    leaving: Array
    vectors: VectorStore
    ids: Array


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

    def apply(self) -> State:
        """Finish the state. No search may run meanwhile."""
        state, change, placement = self
        if change is not None:
            table, scanner = state.table, state.scanner
            moves = table.delete(change.leaving)
            rows = table.append(change.vectors, change.ids)
            if scanner and placement:
                freed = scanner.blocks.delete(change.leaving, *moves)
                scanner.blocks.insert(rows, placement.slots, placement.new_cells, placement.encoded)
                enter_fingerprints(scanner.blocks.fingerprints, placement.keys, placement.slots)
                if placement.sketches:
                    neighbours.insert(scanner.blocks.sketches, placement.slots, placement.sketches)
                scanner.refresh(np.append(freed, placement.slots), table.items)
        return state


def prepare(state: State, change: Change, threads: int) -> Patch:
    """The patch that makes a change. `state` stays as it is."""
    table, scanner, stored = state.table, state.scanner, state.table.store.has_vectors
    added, removed = len(change.ids), len(change.leaving)
    count, old = len(table) + added - removed, state.drift
    drift = old._replace(
        added=old.added + added,
        removed=old.removed + removed,
        unchecked=old.unchecked + added + removed,
    )
    next_id = max(state.next_id, int(change.ids.max(initial=-1)) + 1)
    after = replace(state, drift=drift, next_id=next_id)
    grown = drift.fitted + drift.added >= _REFIT_FACTOR * drift.fitted
    shrunk = _REFIT_FACTOR * (drift.fitted - drift.removed) <= drift.fitted
    if stored and (grown or shrunk or (scanner is None and count >= MIN_TO_SCAN)):
        whole = table.joined(_kept(state, change), change.vectors, change.ids, np.arange(count))
        fresh = fit_index(state.settings, whole.store, whole.ids, threads)
        return Patch(replace(fresh, next_id=next_id))
    if scanner is None or state.calibration is None:
        return Patch(replace(after, table=table.with_room(count)), change)

    with serial_blas():
        encoded = scanner.quantizer.encode(change.vectors, scanner.router.centres, threads)
    outgrown = not stored and count >= _REFIT_FACTOR * drift.fitted
    if drift.unchecked > _REPACK_SHARE * count or outgrown:
        packed = _repacked(after, scanner, change, encoded)
        if stored:
            return Patch(recalibrated(packed, None, Extras.of(scanner.blocks), threads))
        if outgrown:
            _warn_of_growth()
        return Patch(replace(packed, drift=Drift(count if outgrown else drift.fitted)))
    if stored:
        left = type(table.store).gather(table.store, change.leaving)
        churn = state.calibration.churn
        drift = drift._replace(churn=drift.churn + churn(change.vectors) + churn(left))
    table = table.with_room(count)
    slots, new_cells = scanner.blocks.find_room(encoded, change.leaving)
    sketches = None
    if Extras.of(scanner.blocks).sketches:
        params = state.calibration.curves.point(_LINK_K, _LINK_RECALL).params
        sketches = sketch_new(scanner, state.table, change.vectors, slots, params, threads)
    blocks = scanner.blocks.with_room(scanner.blocks.count + len(new_cells), table.capacity)
    if blocks is not scanner.blocks:
        scanner = scanner.around(blocks, table.items)
    after = replace(after, table=table, scanner=scanner, drift=drift)
    return Patch(
        after, change, Placement(encoded, slots, new_cells, keys_of(change.vectors), sketches)
    )


def _kept(state: State, change: Change) -> Array:
    return np.delete(np.arange(len(state.table)), change.leaving)


def _warn_of_growth() -> None:
    warnings.warn(
        "this index has doubled, but with store=None it cannot refit itself, so its recall may "
        "fall below expected_recall. Build it again from the vectors.",
        stacklevel=5,  # the caller of Index.add
    )


def _repacked(state: State, scanner: Scanner, change: Change, encoded: Encoded) -> State:
    """A changed copy, with the codes in new, full blocks and the rows in the order of the slots."""
    kept = _kept(state, change)
    encoded = Encoded.joined([scanner.blocks.encoded(kept), encoded])
    slots, block_cells = arrange(encoded.cells, encoded.scales)
    order, rows = number_rows(slots)
    blocks = Blocks.filled(scanner.blocks.bits, rows, slots, block_cells, encoded)
    table = state.table.joined(kept, change.vectors, change.ids, order)
    scanner = scanner.around(blocks, table.items)
    return replace(state, table=table, scanner=scanner)
