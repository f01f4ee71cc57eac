"""Adding and removing items.

Whatever can fail (encoding, allocating, fitting, calibrating) is done first, beside the readers.
What is left is a function that applies the change and returns the new state.

Most changes are made in place. Once they amount to a quarter of the items, the blocks are packed
and calibrated again; once the items have doubled or halved, everything is fitted again. Each costs
about as much for an item that changed, whatever the size of the index.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from alsh.index.data.blocks import Blocks, arrange, number_rows
from alsh.index.data.table import Table, as_items, gathered
from alsh.index.recall.validation import higher_is_better
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import plain_request
from alsh.index.search.scan import Scanner
from alsh.index.state import Drift, State
from alsh.index.train.build import MIN_TO_SCAN, fit_index, recalibrated
from alsh.kernels.common.counters import BLOCK
from alsh.support.checks import Array, readonly
from alsh.support.threads import serial_blas

Encoded = tuple[Array, Array, Array]


def prepare_change(
    state: State, leaving: Array, vectors: Array, ids: Array, threads: int
) -> Callable[[], State]:
    """Prepare to drop the distinct rows `leaving`, and then to add vectors under unused ids."""
    table, old = state.table, state.drift
    count = len(table) - len(leaving) + len(ids)
    next_id = max(state.next_id, int(ids.max(initial=-1)) + 1)
    changed = old.unchecked + len(ids) + len(leaving)
    drift = Drift(old.fitted, old.added + len(ids), old.removed + len(leaving), changed, old.churn)
    worn = drift.added >= drift.fitted or 2 * drift.removed >= drift.fitted
    if table.store and (worn or (state.scanner is None and count >= MIN_TO_SCAN)):
        kept = np.delete(np.arange(len(table)), leaving)
        all_vectors = np.empty((count, table.dimensions), vectors.dtype)
        np.take(table.vectors, kept, axis=0, out=all_vectors[: len(kept)], mode="clip")
        all_vectors[len(kept) :] = vectors
        fresh = fit_index(state.settings, all_vectors, np.append(table.ids[kept], ids), threads)
        return lambda: replace(fresh, next_id=next_id)

    if state.scanner is None:
        roomy = table.with_room(count)

        def apply() -> State:
            roomy.delete(leaving)
            roomy.append(vectors, ids)
            return replace(state, table=roomy, drift=drift, next_id=next_id)

        return apply

    with serial_blas():
        encoded = state.scanner.quantizer.encode(vectors, threads)
    if 4 * changed > count or (not table.store and count >= 2 * drift.fitted):
        drift = drift if table.store else _outgrown(drift, count)
        packed = _repacked(state, state.scanner, leaving, vectors, encoded, ids)
        packed = replace(packed, drift=drift, next_id=next_id)
        checked = recalibrated(packed, None, threads) if table.store else packed
        return lambda: checked
    if table.store:
        churn = old.churn + _churn(state, vectors) + _churn(state, table.vectors[leaving])
        drift = drift._replace(churn=churn)
    after = replace(state, table=table.with_room(count), drift=drift, next_id=next_id)
    return _in_place(after, state.scanner, leaving, vectors, encoded, ids)


def _in_place(
    after: State, scanner: Scanner, leaving: Array, vectors: Array, encoded: Encoded, ids: Array
) -> Callable[[], State]:
    table, (cells, codes, scales) = after.table, encoded
    slots, new_cells = scanner.blocks.find_room(cells, scales, leaving)
    blocks = scanner.blocks.with_room(scanner.blocks.count + len(new_cells), table.capacity)
    if blocks is not scanner.blocks:
        scanner = Scanner(scanner.quantizer, scanner.router, blocks, table.items)

    def apply() -> State:
        freed = blocks.delete(leaving, *table.delete(leaving))
        blocks.insert(table.append(vectors, ids), slots, new_cells, codes, scales)
        scanner.refresh(np.append(freed, slots), table.items)
        return replace(after, scanner=scanner)

    return apply


def _churn(state: State, vectors: Array) -> float:
    """The share of the watched queries' best ten that these vectors make up."""
    if not (len(vectors) and state.calibration):
        return 0.0
    thresholds, metric = state.calibration.thresholds, state.table.metric
    request = plain_request(readonly(state.calibration.queries[: len(thresholds)]))
    items = as_items(metric, vectors, np.arange(len(vectors)))
    scores, _ = search_exactly(items, request, min(len(vectors), 10), 1)
    return np.count_nonzero(higher_is_better(metric, scores) >= thresholds[:, None]) / (
        10 * len(thresholds)
    )


def _outgrown(drift: Drift, count: int) -> Drift:
    """The wear of repacked codes without vectors, with a warning each time that they double."""
    if count < 2 * drift.fitted:
        return Drift(drift.fitted)
    warnings.warn(
        "this index has doubled, but with store=None it cannot refit itself, so its recall may "
        "fall below expected_recall. Build it again from the vectors.",
        stacklevel=5,
    )
    return Drift(count)


def _repacked(
    state: State, scanner: Scanner, leaving: Array, vectors: Array, encoded: Encoded, ids: Array
) -> State:
    """A changed copy, with the codes in new, full blocks and the rows in the order of the slots."""
    table, old = state.table, scanner.blocks
    kept = np.delete(np.arange(len(table)), leaving)
    slots = old.slots[kept].astype(np.int64)
    held = old.cells[slots // BLOCK], old.packed(slots), old.scales(slice(None)).ravel()[slots]
    cells, codes, scales = map(np.concatenate, zip(held, encoded, strict=True))
    slots, block_cells = arrange(cells, scales)
    order, rows = number_rows(slots)
    blocks = Blocks.filled(old.bits, rows, slots, block_cells, codes, scales)
    stored = table.vectors
    if table.store:
        stored = gathered(stored, np.append(kept, np.zeros(len(ids), np.int64))[order])
        stored[rows[len(kept) :]] = vectors
    table = Table(table.metric, table.store, stored, np.append(table.ids[kept], ids)[order])
    scanner = Scanner(scanner.quantizer, scanner.router, blocks, table.items)
    return replace(state, table=table, scanner=scanner)
