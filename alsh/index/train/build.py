"""Fitting an index to its items, from the first trial to the calibration."""

from dataclasses import replace

import numpy as np

from alsh.index.data.blocks import Blocks, arrange, number_rows
from alsh.index.data.table import Table, gathered
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.space import fit_space, query_directions, second_moments
from alsh.index.recall.calibration import calibrate
from alsh.index.recall.validation import (
    DEPTH,
    MAX_SAMPLE,
    MAX_VALIDATION,
    ValidationQueries,
    draw_validation,
)
from alsh.index.state import Drift, Settings, State
from alsh.index.train.autotune_cells import CellTuner
from alsh.index.train.autotune_code import CodeTuner
from alsh.support.checks import Array
from alsh.support.progress import Report, progress
from alsh.support.threads import serial_blas

MIN_TO_SCAN = 4096  # below this a matrix product is about as fast, and exact


def shuffled_sample(queries: Array, seed: int) -> Array:
    """A copy of as many of the queries as a fit uses, in random order."""
    return queries[np.random.default_rng(seed).permutation(len(queries))[:MAX_SAMPLE]]


def fit_index(
    settings: Settings, vectors: Array, ids: Array, threads: int, model: Quantizer | None = None
) -> State:
    """Fit to `vectors`, which have the dtype that is stored. They and `ids` are copied.

    With a `model`, its space and code are used again. They only have to suit the queries and the
    residuals' spread, whereas the cells and the calibration belong to the items.
    """
    drift, next_id = Drift(len(ids)), int(ids.max(initial=-1)) + 1
    if settings.store and len(vectors) < MIN_TO_SCAN:
        stored = gathered(vectors, np.arange(len(vectors)))
        table = Table(settings.metric, settings.store, stored, ids.copy())
        return State(settings, table, drift, next_id)
    with serial_blas(), progress(f"indexing {len(vectors):,} items") as report:
        quantizer, cells, validation = _learn(settings, vectors, model, threads, report)
        parts = []
        for start in range(0, len(vectors), 1 << 15):
            report("encoding", 0.6 + 0.25 * start / len(vectors))
            span = slice(start, start + (1 << 15))
            parts.append(quantizer.encode(vectors[span], threads, cells[span])[1:])
        codes, scales = map(np.concatenate, zip(*parts, strict=True))
        del parts

        slots, block_cells = arrange(cells, scales)
        order, rows = number_rows(slots)
        blocks = Blocks.filled(quantizer.bits, rows, slots, block_cells, codes, scales)
        validation = validation.renumbered(rows)
        del codes, cells, scales, slots, rows  # the copy of the vectors sets the peak of memory
        stored = gathered(vectors, order if settings.store else order[:0])
        table = Table(settings.metric, settings.store, stored, ids[order])
        del order
        report("calibrating", 0.87)
        calibrated = calibrate(quantizer, blocks, table, validation, threads)
        return State(settings, table, drift, next_id, *calibrated)


def recalibrated(state: State, queries: Array | None, threads: int) -> State:
    """The state with its rule and ladders measured again, on new `queries` or as before."""
    scanner, table, previous = state.scanner, state.table, state.calibration
    if scanner is None or previous is None:
        return state
    held = previous.queries if queries is None else queries[:MAX_VALIDATION]
    own = np.empty((len(held), 0), np.int64)
    if queries is None and previous.of_items:
        rng = np.random.default_rng(state.settings.seed)
        _, held, own = draw_validation(table.vectors, held[:0], rng)
    with serial_blas(), progress("calibrating") as report:
        validation = ValidationQueries.answered(
            table.metric, table.vectors, held, own, DEPTH, threads
        )
        report("measuring recall", 0.3)
        scanner, calibration = calibrate(
            scanner.quantizer, scanner.blocks, table, validation, threads
        )
    drift = state.drift._replace(unchecked=0, churn=0.0)
    return replace(state, scanner=scanner, calibration=calibration, drift=drift)


def _learn(
    settings: Settings, vectors: Array, model: Quantizer | None, threads: int, report: Report
) -> tuple[Quantizer, Array, ValidationQueries]:
    rng = np.random.default_rng(settings.seed)
    report("answering sample queries", 0.0)
    fitted, held, own = draw_validation(vectors, settings.sample, rng)
    validation = ValidationQueries.answered(settings.metric, vectors, held, own, DEPTH, threads)
    some = vectors[rng.choice(len(vectors), min(len(vectors), 8192), replace=False)]
    space = model.space if model else fit_space(settings.metric, some, fitted)
    directions = query_directions(space, fitted)
    metric = second_moments(directions)
    tuner = CellTuner(vectors, space, metric, validation, rng, threads)
    report("clustering", 0.1)
    partition = tuner.best_partition()
    if model:
        code = model.code
    else:
        report("choosing the code", 0.35)
        codes = CodeTuner(tuner, partition, directions)
        power, bits = codes.best(settings.bits)
        if not (settings.bits or settings.store):  # no true score will mend the estimates
            bits = max(bits, min(64 * -(-len(metric) // 16), 2048))
        report("factorizing and refining", 0.5)
        code = codes.final(power, bits)
    return (
        Quantizer.of(space, code, partition.affinity, partition.centres),
        partition.cells,
        validation,
    )
