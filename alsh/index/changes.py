"""Adding and removing items.

Whatever can fail (encoding, allocating, fitting) is done first, beside the readers. What is left is
a function that applies the change and returns the new state.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from alsh.index.blocks import Blocks, arrange
from alsh.index.build import FEWEST_TO_SCAN, fit_index
from alsh.index.exact import search_exactly
from alsh.index.probes import higher_is_better
from alsh.index.requests import plain_request
from alsh.index.scanner import Scanner
from alsh.index.state import State, Wear
from alsh.index.table import Table, as_items
from alsh.kernels.counters import BLOCK
from alsh.support.checks import Array, readonly
from alsh.support.threads import serial_blas

Encoded = tuple[Array, Array, Array]


def needs_calibration(state: State) -> bool:
    """Whether enough has changed to measure the ladders again."""
    return bool(state.scanner and state.table.store) and 4 * state.wear.unchecked > len(state.table)


def prepare_change(
    state: State, leaving: Array, vectors: Array, ids: Array, threads: int
) -> Callable[[], State]:
    """Prepare to drop the distinct rows `leaving`, and then to add vectors under unused ids."""
    table, old = state.table, state.wear
    count = len(table) - len(leaving) + len(ids)
    next_id = max(state.next_id, int(ids.max(initial=-1)) + 1)
    wear = Wear(old.fitted, old.added + len(ids), old.removed + len(leaving))
    worn = wear.added >= wear.fitted or 2 * wear.removed >= wear.fitted
    if table.store and (worn or (state.scanner is None and count >= FEWEST_TO_SCAN)):
        kept = np.delete(np.arange(len(table)), leaving)
        all_vectors = np.empty((count, table.width), vectors.dtype)
        np.take(table.vectors, kept, axis=0, out=all_vectors[: len(kept)], mode="clip")
        all_vectors[len(kept) :] = vectors
        fresh = fit_index(state.settings, all_vectors, np.append(table.ids[kept], ids), threads)
        return lambda: replace(fresh, next_id=next_id)

    if state.scanner is None:
        roomy = table.with_room(count)

        def apply() -> State:
            roomy.delete(leaving)
            roomy.append(vectors, ids)
            return replace(state, table=roomy, wear=wear, next_id=next_id)

        return apply

    with serial_blas():
        encoded = state.scanner.coder.encode(vectors, threads)
    if worn:
        packed = replace(_repacked(state, state.scanner, leaving, encoded, ids), next_id=next_id)
        return lambda: packed
    upset = old.upset
    if table.store:
        upset += _upset(state, vectors) + _upset(state, table.vectors[leaving])
    wear = wear._replace(unchecked=old.unchecked + len(ids) + len(leaving), upset=upset)
    after = replace(state, table=table.with_room(count), wear=wear, next_id=next_id)
    return _in_place(after, state.scanner, leaving, vectors, encoded, ids)


def _in_place(
    after: State, scanner: Scanner, leaving: Array, vectors: Array, encoded: Encoded, ids: Array
) -> Callable[[], State]:
    table, (cells, codes, scales) = after.table, encoded
    slots, new_cells = scanner.blocks.find_room(cells, scales, leaving)
    blocks = scanner.blocks.with_room(scanner.blocks.count + len(new_cells), table.capacity)
    if blocks is not scanner.blocks:
        scanner = Scanner(scanner.coder, scanner.rule, blocks, table.items)

    def apply() -> State:
        freed = blocks.delete(leaving, *table.delete(leaving))
        blocks.insert(table.append(vectors, ids), slots, new_cells, codes, scales)
        scanner.refresh(np.append(freed, slots), table.items)
        return replace(after, scanner=scanner)

    return apply


def _upset(state: State, vectors: Array) -> float:
    """The share of the watched queries' best ten that these vectors make up."""
    if not (len(vectors) and state.calibration):
        return 0.0
    bars, metric = state.calibration.bars, state.table.metric
    request = plain_request(readonly(state.calibration.queries[: len(bars)]))
    items = as_items(metric, vectors, np.arange(len(vectors)))
    scores, _ = search_exactly(items, request, min(len(vectors), 10), 1)
    return np.count_nonzero(higher_is_better(metric, scores) >= bars[:, None]) / (10 * len(bars))


def _repacked(
    state: State, scanner: Scanner, leaving: Array, encoded: Encoded, ids: Array
) -> State:
    """The codes of an index without vectors in new, full blocks. That is all it can do of a refit."""
    table, old = state.table, scanner.blocks
    kept = np.delete(np.arange(len(table)), leaving)
    if len(kept) + len(ids) >= 2 * state.wear.fitted:
        warnings.warn(
            "this index has doubled, but with store=None it cannot refit itself, so its recall may "
            "fall below expected_recall. Build it again from the vectors.",
            stacklevel=5,
        )
    slots = old.slots[kept].astype(np.int64)
    held = old.cells[slots // BLOCK], old.packed(slots), old.scales(slice(None)).ravel()[slots]
    cells, codes, scales = map(np.concatenate, zip(held, encoded, strict=True))
    rows = np.arange(len(cells))
    blocks = Blocks.filled(old.bits, rows, *arrange(cells, scales), codes, scales)
    table = Table(table.metric, None, table.vectors, np.append(table.ids[kept], ids))
    scanner = Scanner(scanner.coder, scanner.rule, blocks, table.items)
    return replace(state, table=table, scanner=scanner, wear=Wear(len(table)))
