"""Fitting a certified index: its cells, and the max-norm map under which its errors are least.

Nothing is calibrated, and nothing is fitted after the rotation is drawn.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from alsh.factor.product import product_maps
from alsh.index.data.blocks import Blocks
from alsh.index.data.fingerprints import fingerprint_table
from alsh.index.model.centres import Centres
from alsh.index.model.certified import CertifiedQuantizer
from alsh.index.model.gauges import NO_GAUGES
from alsh.index.model.projection import pack_projection
from alsh.index.model.quantizer import Quantizer, lengths_of
from alsh.index.model.rating import NO_RATING
from alsh.index.model.router import Router
from alsh.index.model.sketcher import fit_sketcher
from alsh.index.model.space import query_directions
from alsh.index.search.efforts import Proven
from alsh.index.search.scan import Model, Scanner
from alsh.index.state import Settings, State
from alsh.index.train.autotune_cells import Partition
from alsh.index.train.training import Training
from alsh.kernels.common.counters import BLOCK
from alsh.support.arrays import Cells, Matrix, Reals
from alsh.support.metrics import unit_rows

_MAX_CELLS, _ROUNDS = (
    600,
    4,
)  # nearly every block is scanned, so the cells only shorten the residuals
_MAX_STRETCH = 50  # of one direction against another, so that rounding stays small in every one
_FACTOR_ROWS, _FACTOR_ROWS_A_DIMENSION, _FACTOR_STEPS = 3000, 2, 2
# Without a sample the map gains little, and beyond so many dimensions it takes long to fit.
_MAX_UNSAMPLED_SIZE = 512
# Short vectors get more bits than dimensions, as an item costs far more to rescore than to scan.
_MIN_BITS, _MAX_BITS_A_DIMENSION = 256, 4


def fit_certified(
    settings: Settings, training: Training, model: Quantizer | None
) -> tuple[Quantizer, Centres, Cells]:
    """The quantizer, unless there is a `model`; the centres; and each item's cell."""
    sampled, size = len(settings.sample) > 0, training.space.size
    affinity = training.moments if sampled else np.eye(training.subspace.rank, dtype=np.float32)
    partition = Partition.fit(
        training, affinity, -(-len(training) // (BLOCK * _MAX_CELLS)), _ROUNDS
    )
    means = partition.whole_centres()
    lengths = partition.lengths(means, affinity)
    lengths[:, 0] = 1.001 * lengths_of(means)  # which bounds that of the rounded centre
    centres = Centres(affinity, pack_projection(means), lengths)
    if model is None:
        axes, stretches = np.eye(size), np.ones(size)
        if sampled or size <= _MAX_UNSAMPLED_SIZE:
            axes, stretches = _max_norm_map(training, means, partition.cells)
        usual = max(size + -size % 16, min(_MIN_BITS, _MAX_BITS_A_DIMENSION * size + -size % 4 * 4))
        bits = max(settings.bits or usual, size)
        model = CertifiedQuantizer.drawn(
            training.space, training.subspace, axes, stretches, bits, settings.seed
        )
    return model, centres, partition.cells


def _max_norm_map(training: Training, means: Matrix, cells: Cells) -> tuple[Matrix, Reals]:
    """The queries' side of the factorization of queries × residuals, as axes and their stretches."""
    size = training.space.size
    count = max(_FACTOR_ROWS, _FACTOR_ROWS_A_DIMENSION * size)
    rows = np.sort(training.random_rows(count))
    sides = (
        query_directions(training.space, training.queries[:count]),
        training.whole_places(rows) - means[cells[rows]],
    )
    # Rows along every axis, so that no direction is left out, however few the queries.
    floors = (
        np.eye(size, dtype=np.float32) * min(np.sqrt(4 / len(side)) + 0.1, 1) for side in sides
    )
    queries, residuals = (
        np.vstack([unit_rows(side), floor]) for side, floor in zip(sides, floors, strict=True)
    )
    left = product_maps(queries, residuals, tol=0.05, max_steps=_FACTOR_STEPS)[0]
    squares, axes = linalg.eigh(left @ left.T)
    stretches = np.sqrt(np.maximum(squares / max(squares[-1], 1e-300), _MAX_STRETCH**-2))
    return axes, stretches


def certified_model(quantizer: Quantizer, centres: Centres) -> Model:
    """It has no use for a rating, gauges or sketches."""
    sketcher = fit_sketcher(quantizer.space, np.zeros((1, quantizer.space.size), np.float32))
    return Model(quantizer, Router(centres, NO_RATING), NO_GAUGES, sketcher)


def certified_state(state: State, quantizer: Quantizer, centres: Centres, blocks: Blocks) -> State:
    """A state with these blocks, which are filled."""
    blocks.fingerprints = fingerprint_table(state.table.store, blocks.slots)
    scanner = Scanner(certified_model(quantizer, centres), blocks, state.table)
    return replace(state, scanner=scanner, calibration=Proven.of(scanner))
