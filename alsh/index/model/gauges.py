"""The columns by which a query measures the codes' error, and its likeness to the reference."""

import numpy as np
from scipy import linalg

from alsh.index.data.blocks import MIN_SCALE, MISFIT, Blocks
from alsh.index.data.table import Table
from alsh.index.model.centres import Centres
from alsh.index.model.projection import make_projection, narrowest_projection, root_mean_product
from alsh.index.model.quantizer import FittedQuantizer
from alsh.index.model.space import item_places, query_directions, second_moments
from alsh.kernels.common.projection import PANEL, WIDE
from alsh.kernels.search.layout import Gauges
from alsh.support.arrays import Matrix, Reals, Vectors

# The quantiles of the reference queries that are usual: along their mean, and across it.
_ALONG, _ACROSS = (0.02, 0.99), (0.005, 0.97)
_MIXED_ITEMS = 2048
_TINY = 1e-30
_NONE = np.zeros(0, np.float32)
NO_GAUGES = Gauges(make_projection(np.zeros((0, 0, WIDE), np.int8), _NONE), 0, _NONE, _NONE)


def fit_gauges(
    quantizer: FittedQuantizer,
    centres: Centres,
    blocks: Blocks,
    table: Table,
    queries: Vectors,
    others: Vectors,
) -> Gauges:
    """Gauges for filled blocks, and for `queries` like these and the `others`."""
    rng, directions = np.random.default_rng(0), query_directions(quantizer.space, queries)
    mixtures, error_ratio = _mixtures(quantizer, centres, blocks, table, rng)
    likeness, offsets, ranges = _likeness(
        quantizer, query_directions(quantizer.space, others), directions, rng
    )
    columns = np.vstack([mixtures, likeness]).astype(np.float32)
    some = directions[:256]
    deviations = [root_mean_product(some, one) for one in (mixtures[:PANEL], likeness[1:])]
    projection = narrowest_projection(columns, some, np.repeat(deviations, [2 * PANEL, PANEL]))
    return Gauges(projection, error_ratio, offsets, ranges)


def _likeness(
    quantizer: FittedQuantizer, fitted: Vectors, others: Vectors, rng: np.random.Generator
) -> tuple[Matrix, Reals, Reals]:
    """The `fitted` directions give the columns, and the ranges come from the `others`."""
    subspace = quantizer.subspace
    mean = fitted.mean(axis=0)
    root = np.linalg.cholesky(second_moments(subspace.reduce(fitted - mean)).astype(np.float64))
    draws = rng.standard_normal((subspace.rank, PANEL - 1))
    whitening = linalg.solve_triangular(root, draws, trans="T", lower=True).T.astype(np.float32)
    columns = np.vstack([mean, subspace.expand(whitening)])
    squares = np.sum(((others - mean) @ columns[1:].T) ** 2, axis=1)
    ranges = np.quantile(others @ mean, _ALONG), np.log2(np.quantile(squares, _ACROSS) + _TINY)
    return columns, columns @ mean, np.concatenate(ranges).astype(np.float32)


def _mixtures(
    quantizer: FittedQuantizer,
    centres: Centres,
    blocks: Blocks,
    table: Table,
    rng: np.random.Generator,
) -> tuple[Matrix, float]:
    """The first two panels, and the usual ratio of an error to its scale."""
    rows = np.sort(rng.permutation(len(table))[:_MIXED_ITEMS])
    cells, codes, scales, errors = blocks.encoded(rows)
    coded = (scales > 2 * MIN_SCALE) & (errors > 2 * MIN_SCALE) & (errors < MISFIT)
    ratio = float(np.median(errors[coded] / scales[coded])) if coded.any() else 1.0
    mixing = rng.standard_normal((PANEL, len(rows))) * coded / max(coded.sum(), 1) ** 0.5
    mixing /= np.maximum(errors, ratio / 4 * scales)  # a perfect code has next to no error
    decoded = (mixing * scales) @ quantizer.decode(codes)
    if not table.store.has_vectors:  # the estimates are then all there is
        return np.vstack([decoded, decoded]), ratio
    places = item_places(quantizer.space, table.store.read(rows))
    return np.vstack([mixing @ (places - centres.rows(cells, places.shape[1])), decoded]), ratio
