"""Fitting an index with the space and the code that another one has learned.

Cells belong to the items, and so does the calibration. The code only has to suit the queries and
the residuals' spread, which a sample shows as well as the whole.
"""

import numpy as np

from alsh.index.blocks import Blocks, arrange
from alsh.index.build import FEWEST_TO_SCAN, fit_index
from alsh.index.calibration import calibrate
from alsh.index.cell_trials import CellTrials
from alsh.index.coder import Coder
from alsh.index.probes import DEPTH, Probes, draw_probes
from alsh.index.space import query_directions, second_moments
from alsh.index.state import Settings, State, Wear
from alsh.index.table import Table, gathered
from alsh.support.checks import Array
from alsh.support.threads import serial_blas


def fit_like(model: State, vectors: Array, ids: Array, threads: int) -> State:
    """`fit_index` with the settings of `model`, and with its code if it has one."""
    settings = model.settings
    if model.scanner is None or (settings.store and len(vectors) < FEWEST_TO_SCAN):
        return fit_index(settings, vectors, ids, threads)
    with serial_blas():
        coder, cells, probes = _learn_cells(model.scanner.coder, settings, vectors, threads)
        _, codes, scales = coder.encode(vectors, threads, cells)
        slots, block_cells = arrange(cells, scales)
        order = np.argsort(slots)
        rows = np.argsort(order)
        blocks = Blocks.filled(coder.bits, rows, slots, block_cells, codes, scales)
        stored = gathered(vectors, order if settings.store else order[:0])
        table = Table(settings.metric, settings.store, stored, ids[order])
        calibrated = calibrate(coder, blocks, table, probes.renumbered(rows), threads)
    return State(settings, table, Wear(len(ids)), int(ids.max()) + 1, *calibrated)


def _learn_cells(
    model: Coder, settings: Settings, vectors: Array, threads: int
) -> tuple[Coder, Array, Probes]:
    rng = np.random.default_rng(settings.seed)
    fitted, held, own = draw_probes(vectors, settings.sample, rng)
    probes = Probes.answered(settings.metric, vectors, held, own, DEPTH, threads)
    metric = second_moments(query_directions(model.space, fitted))
    partition = CellTrials(vectors, model.space, metric, probes, rng, threads).best_partition()
    coder = Coder.of(model.space, model.code, partition.affinity, partition.centres)
    return coder, partition.cells, probes
