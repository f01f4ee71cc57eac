"""The columns by which a query measures its likeness to the sample, and the codes' error."""

import numpy as np
from scipy import linalg

from alsh.index.data.blocks import MIN_SCALE, Blocks
from alsh.index.data.table import Table
from alsh.index.model.centres import Centres
from alsh.index.model.projection import pack_projection, projection_columns
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.rating import RATED_AT_ONCE, block_traits
from alsh.index.model.router import Router, group_summary
from alsh.index.model.space import item_places, query_directions, second_moments
from alsh.kernels.common.projection import PANEL
from alsh.kernels.search.stopping import GAUGES, Gauges
from alsh.support.checks import Array
from alsh.support.threads import map_spans

# The quantiles of the validation queries at which each limit lies. Other kinds of query nearly
# always point less along the mean, or further into quiet directions: of questions put to passages,
# half lay within the passages' range, but nearly all of those in its lowest tenth.
_TAILS = (0.09, 0.998, 0.001, 0.9, 0.98)
# The same for the router's doubt, to which the kernel's rough powers of two add up to 0.09.
_DOUBT_TAIL, _DOUBT_MARGIN = 0.995, 0.09
_MARGIN = 1e-3  # of a limit, for the rounding of the query
# A mode is so many validation queries whose squared distance from one of them is under this share
# of the variance of them all. Such are the states of one token, or photographs of a blank wall.
_MODE_QUERIES, _MODE_WIDTH = 4, 0.01
_MIXED_ITEMS = 2048
_MAX_SHARE = 10  # times the median: the longest residual, over its scale, that counts in full


def fit_gauges(
    quantizer: Quantizer, router: Router, blocks: Blocks, table: Table, queries: Array
) -> Gauges:
    """Gauges for filled blocks, and for queries like the validation `queries`."""
    rng = np.random.default_rng(0)
    columns, offsets, limits = _likeness(quantizer, queries, rng)
    limits = np.append(limits, np.float32(_most_doubt(quantizer, router, blocks, queries)))
    errors = _mixtures(quantizer, router.centres, blocks, table, rng)
    return Gauges(pack_projection(columns), offsets, limits, pack_projection(errors))


def _likeness(
    quantizer: Quantizer, queries: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Half of the queries give the directions, and the limits come from the others."""
    subspace, directions = quantizer.subspace, query_directions(quantizer.space, queries)
    fitted, others = directions[::2], slice(len(directions) > 1, None, 2)
    mean = fitted.mean(axis=0)
    root = np.linalg.cholesky(second_moments(subspace.reduce(fitted - mean)).astype(np.float64))
    draws = rng.standard_normal((subspace.rank, PANEL - 1))
    whitening = linalg.solve_triangular(root, draws, trans="T", lower=True).T.astype(np.float32)
    columns = np.vstack([mean, subspace.expand(whitening)])
    along, squares = directions @ mean, np.sum(((directions - mean) @ columns[1:].T) ** 2, axis=1)
    limits = np.append(
        np.quantile(along[others], _TAILS[:2]), np.quantile(squares[others], _TAILS[2:])
    )
    limits += _MARGIN * np.abs(limits) * [-1, 1, -1, 1, 1]
    beyond = (along != along.clip(*limits[:2])) | (squares != squares.clip(*limits[2:4]))
    modes, least = _modes(directions[beyond], float(directions.var(axis=0).sum()))
    return np.vstack([columns, modes]), np.append(columns @ mean, least), limits.astype(np.float32)


def _modes(directions: Array, variance: float) -> tuple[Array, Array]:
    """A panel of the largest modes among some directions, or none; and each one's least product.

    The stopping rule would score every near-copy among the items, which calibration shows to be
    needless.
    """
    least = np.float32(1 - _MODE_WIDTH * variance / 2)
    near, modes = directions @ directions.T >= least, list[int]()
    while len(modes) < PANEL and (counts := near.sum(axis=1)).max(initial=0) >= _MODE_QUERIES:
        modes.append(int(counts.argmax()))
        near[:, near[modes[-1]].copy()] = False
    count = PANEL if modes else 0
    return directions[np.resize(np.array(modes, int), count)], np.full(count, least)


def _most_doubt(quantizer: Quantizer, router: Router, blocks: Blocks, queries: Array) -> float:
    centres, rating, summary, cells = router.centres, router.rating, blocks.summary, blocks.cells
    if centres.groups and router.group_rating:
        summary, cells = group_summary(blocks, centres), np.arange(len(centres.groups))
        centres, rating = centres.groups, router.group_rating
    if not len(used := np.flatnonzero(summary[0])):
        return 0.0
    traits = block_traits(summary[:, used], centres.lengths[cells[used]])

    def rate(start: int, stop: int) -> Array:
        bases = quantizer.project(queries[start:stop], centres)[:, cells[used]]
        return rating.gaps(traits, summary[0, used], bases)[1]

    doubts = np.concatenate(map_spans(rate, len(queries), RATED_AT_ONCE, 1))
    return float(np.quantile(doubts, _DOUBT_TAIL)) + _DOUBT_MARGIN


def _mixtures(
    quantizer: Quantizer, centres: Centres, blocks: Blocks, table: Table, rng: np.random.Generator
) -> Array:
    rows = np.sort(rng.permutation(len(table))[:_MIXED_ITEMS])
    (cells, codes, scales), size = blocks.encoded(rows), len(quantizer.space.gains)
    signs = 2 * np.unpackbits(codes, axis=1, count=quantizer.bits).astype(np.float32) - 1
    coded = scales > 2 * MIN_SCALE
    mixing = (
        rng.standard_normal((GAUGES, len(rows)), np.float32) * coded / max(coded.sum(), 1) ** 0.5
    )
    decoder = projection_columns(quantizer.projection, np.arange(quantizer.bits), size)
    if not (table.store.has_vectors and coded.any()):
        return np.tile(mixing @ signs @ decoder, (2, 1))  # the estimates are then all there is
    places = item_places(quantizer.space, table.store.read(rows)) - centres.rows(cells, size)
    residuals = places / np.where(coded, scales, np.inf).astype(np.float64)[:, None]
    lengths = np.linalg.norm(residuals, axis=1)
    longest = _MAX_SHARE * np.median(lengths[coded])
    mixing = mixing * np.where(lengths > longest, longest / np.maximum(lengths, MIN_SCALE), 1)
    return np.vstack([mixing @ residuals, mixing @ signs @ decoder]).astype(np.float32)
