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
from alsh.index.model.subspace import Subspace
from alsh.index.search.efforts import Proven
from alsh.index.search.scan import Model, Scanner
from alsh.index.state import Settings, State
from alsh.index.train.autotune_cells import Partition
from alsh.index.train.training import Training
from alsh.kernels.common.counters import BLOCK
from alsh.support.arrays import Cells, Matrix, Reals, Vectors
from alsh.support.metrics import unit_rows

_MAX_CELLS, _ROUNDS = 600, 4  # many blocks are scanned in any case, so rough cells will do
_MAX_STRETCH = 50  # of one direction against another, so that rounding stays small in every one
_FACTOR_ROWS, _FACTOR_STEPS = 3000, 2
# The map gets the directions of a `Subspace` for half the items, and at most so many. Queries like
# the items differ from the residuals in few directions, so without a sample it gets the fewest.
_MAX_FACTOR_ITEMS = 40_000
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
        axes, stretches = _max_norm_map(training, means, partition.cells, sampled)
        usual = max(size + -size % 16, min(_MIN_BITS, _MAX_BITS_A_DIMENSION * size + -size % 4 * 4))
        bits = max(settings.bits or usual, size)
        model = CertifiedQuantizer.drawn(
            training.space, training.subspace, axes, stretches, bits, settings.seed
        )
    return model, centres, partition.cells


def _max_norm_map(
    training: Training, means: Matrix, cells: Cells, sampled: bool
) -> tuple[Matrix, Reals]:
    """The queries' side of the factorization of queries × residuals, as axes and stretches.

    Wide vectors are factorized in their leading directions, and all the rest counts as one more.
    """
    rows, rng = training.random_rows(_FACTOR_ROWS), training.rng
    queries = query_directions(training.space, training.queries[:_FACTOR_ROWS])
    residuals = unit_rows(training.whole_places(rows) - means[cells[rows]])
    items = min(len(training) // 2, _MAX_FACTOR_ITEMS) * sampled
    basis = Subspace.fit(residuals[::2], queries[::2], items, rng).basis.astype(float)
    sides = [queries, residuals]
    if basis.size:  # the rows that chose the directions would overstate them
        basis = linalg.qr(basis, mode="economic")[0]
        sides = [_with_rest(side[min(len(side) - 1, 1) :: 2], basis, rng) for side in sides]
    rank = basis.shape[1] or len(basis)
    left = product_maps(*map(_with_floor, sides), tol=0.05, max_steps=_FACTOR_STEPS)[0]
    squares, axes = linalg.eigh(left[:rank] @ left[:rank].T)
    squares = np.append(squares, left[rank] @ left[rank] if basis.size else squares[-1])
    stretches = np.sqrt(np.maximum(squares / max(squares.max(), 1e-300), _MAX_STRETCH**-2))
    return basis @ axes if basis.size else axes, stretches


def _with_rest(rows: Vectors, basis: Matrix, rng: np.random.Generator) -> Matrix:
    """Coordinates along the basis, and one of either sign for the length of what is left."""
    along = rows @ basis
    rest = lengths_of(rows - along @ basis.T) * rng.choice([-1, 1], len(rows))
    return np.column_stack([along, rest]).astype(np.float32)


def _with_floor(rows: Matrix) -> Matrix:
    """With a row along every axis, so that no direction is left out, however few the rows."""
    length = min(np.sqrt(4 / len(rows)) + 0.1, 1)
    return np.vstack([rows, length * np.eye(rows.shape[1])], dtype=np.float32)


def certified_model(quantizer: Quantizer, centres: Centres) -> Model:
    """It has no use for a rating, gauges or sketches."""
    sketcher = fit_sketcher(quantizer.space, np.zeros((1, quantizer.space.size), np.float32))
    return Model(quantizer, Router(centres, NO_RATING), NO_GAUGES, sketcher)


def certified_state(state: State, quantizer: Quantizer, centres: Centres, blocks: Blocks) -> State:
    """A state with these blocks, which are filled."""
    blocks.fingerprints = fingerprint_table(state.table.store, blocks.slots)
    scanner = Scanner(certified_model(quantizer, centres), blocks, state.table)
    return replace(state, scanner=scanner, calibration=Proven.of(scanner))
