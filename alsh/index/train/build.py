"""Fitting an index to its items, from autotuning to calibration."""

from dataclasses import replace

import numpy as np

from alsh.index.data.blocks import Blocks, arrange, number_rows
from alsh.index.data.idmap import IdMap
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.centres import Centres
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.space import fit_space, query_directions, second_moments
from alsh.index.recall.calibration import calibrate
from alsh.index.recall.policy import Drift
from alsh.index.recall.validation import (
    DEPTH,
    MAX_SAMPLE,
    MAX_VALIDATION,
    HeldOut,
    ValidationQueries,
    draw_validation,
)
from alsh.index.state import Settings, State
from alsh.index.train.autotune_cells import CellTuner
from alsh.index.train.autotune_code import CodeTuner
from alsh.support.checks import Array
from alsh.support.progress import Report, progress
from alsh.support.threads import serial_blas

MIN_TO_SCAN = 4096  # below this a matrix product is about as fast, and exact
_SPACE_ITEMS = 8192  # enough for the mean and the scale of each coordinate
# Without vectors no true score mends the estimates, so codes get this many bits a dimension.
_BARE_BITS, _MAX_BARE_BITS = 4, 2048
NO_ROWS = np.empty(0, np.int64)


def shuffled_sample(queries: Array, seed: int) -> Array:
    """A copy of as many of the queries as a fit uses, in random order."""
    return queries[np.random.default_rng(seed).permutation(len(queries))[:MAX_SAMPLE]]


def fit_index(
    settings: Settings,
    vectors: VectorStore,
    ids: Array,
    threads: int,
    model: Quantizer | None = None,
    held_out: Array = NO_ROWS,
) -> State:
    """Fit to `vectors`. They and `ids` are copied. No cell is drawn around the rows `held_out`.

    With a `model`, its space and code are used again. They only have to suit the queries and the
    residuals' spread, whereas the cells and the calibration belong to the items.
    """
    drift, next_id = Drift(len(ids)), int(ids.max(initial=-1)) + 1
    if settings.store.has_vectors and len(vectors) < MIN_TO_SCAN:
        table = Table(settings.store.gather(vectors, np.arange(len(ids))), IdMap(ids.copy()))
        return State(settings, table, drift, next_id)
    with serial_blas(), progress(f"indexing {len(vectors):,} items") as report:
        learnt = _learn(settings, vectors, held_out, model, threads, report)
        quantizer, centres, cells, validation = learnt
        report("encoding", 0.6)
        encoded = quantizer.encode(vectors, centres, threads, cells)
        slots, block_cells = arrange(cells, encoded.scales)
        order, rows = number_rows(slots)
        blocks = Blocks.filled(quantizer.bits, rows, slots, block_cells, encoded)
        validation = validation.renumbered(rows)
        del learnt, encoded, cells, slots, rows  # the copy of the vectors sets the peak of memory
        table = Table(settings.store.gather(vectors, order), IdMap(ids[order]))
        del order
        report("calibrating", 0.87)
        calibrated = calibrate(quantizer, centres, blocks, table, validation, threads)
        return State(settings, table, drift, next_id, *calibrated)


def recalibrated(state: State, queries: Array | None, threads: int) -> State:
    """The state with its router and curves measured again, on new `queries` or as before."""
    scanner, table, previous = state.scanner, state.table, state.calibration
    if scanner is None or previous is None:
        return state
    held = HeldOut.foreign(previous.queries if queries is None else queries[:MAX_VALIDATION])
    if queries is None and previous.of_items:
        rng = np.random.default_rng(state.settings.seed)
        _, held = draw_validation(table.store, held.queries[:0], rng)
    with serial_blas(), progress("calibrating") as report:
        validation = ValidationQueries.answered(table.store, held, DEPTH, threads)
        report("measuring recall", 0.3)
        scanner, calibration = calibrate(
            scanner.quantizer, scanner.router.centres, scanner.blocks, table, validation, threads
        )
    drift = state.drift._replace(unchecked=0, churn=0.0)
    return replace(state, scanner=scanner, calibration=calibration, drift=drift)


def _learn(
    settings: Settings,
    vectors: VectorStore,
    held_out: Array,
    model: Quantizer | None,
    threads: int,
    report: Report,
) -> tuple[Quantizer, Centres, Array, ValidationQueries]:
    rng = np.random.default_rng(settings.seed)
    report("answering sample queries", 0.0)
    fitted, held = draw_validation(vectors, settings.sample, rng)
    validation = ValidationQueries.answered(vectors, held, DEPTH, threads)
    some = vectors.read(rng.choice(len(vectors), min(len(vectors), _SPACE_ITEMS), replace=False))
    space = model.space if model else fit_space(settings.metric, some, fitted)
    directions = query_directions(space, fitted)
    metric = second_moments(directions)
    tuner = CellTuner(
        vectors, np.append(held_out, held.own), space, metric, validation, rng, threads
    )
    report("clustering", 0.1)
    partition = tuner.best_partition()
    if model is None:
        report("choosing the code", 0.35)
        codes = CodeTuner(tuner, partition, directions)
        power, bits = codes.best(settings.bits)
        if not (settings.bits or settings.store.has_vectors):
            bits = max(bits, min(64 * -(-len(metric) * _BARE_BITS // 64), _MAX_BARE_BITS))
        report("factorizing and refining", 0.5)
        model = Quantizer.of(space, codes.final(power, bits))
    centres = Centres.of(partition.centres, model.code.metric, partition.affinity)
    return model, centres, partition.cells, validation
