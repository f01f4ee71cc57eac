"""Choosing the cells by trying a few kinds, and counting the blocks that held-out queries need."""

from dataclasses import dataclass, replace

import numpy as np

from alsh.index.data.blocks import arrange, summarize
from alsh.index.data.store import VectorStore
from alsh.index.model.centres import UNUSED, Centres, centre_lengths
from alsh.index.model.projection import narrowest_projection, root_mean_product
from alsh.index.model.rating import Rating, block_traits
from alsh.index.model.space import query_directions
from alsh.index.recall.held_out import answer
from alsh.index.search import costs
from alsh.index.train.kmeans import Clusterer, cell_means
from alsh.index.train.training import SPAN, Training
from alsh.kernels.common.counters import BLOCK
from alsh.support.arrays import Matrix, Vectors
from alsh.support.checks import Array
from alsh.support.lazy import cached_property
from alsh.support.products import product
from alsh.support.threads import map_spans

_ROUNDS, _TRIAL_ROUNDS = 8, 4  # of k-means; a trial only has to rank the metrics
# Metrics are tried on a third of the items, so that three trials cost less than the clustering
# that follows. With fewer than the least, a query visits most blocks whatever the metric.
_TRIAL_SHARE, _MIN_TRIAL_ITEMS, _MAX_TRIAL_ITEMS = 1 / 3, 4000, 20_000
_TRIAL_QUERIES, _TRIAL_DEPTH = 400, 5
# Cells are put in groups if they are more, or if there are some and their centres take more values.
_MAX_FLAT_CELLS, _MIN_GROUPED_CELLS, _MAX_FLAT_VALUES = 600, 200, 1 << 18
_SIZE_STEP, _STEP_SAVING = 4, 0.6  # cells a quarter the size have saved at most 40% of the visits
_RECALLS = (0.9, 0.95, 0.98, 0.99)  # the blocks that these need are averaged
_FEW = 256  # queries or items that suffice for a root mean square
_TINY = 1e-15


@dataclass(frozen=True)
class Partition:
    """Each item's cell, and the cells' centres in the subspace. `group_cells` may be 0."""

    training: Training
    affinity: Array
    cells: Array
    centres: Array
    group_cells: int

    @classmethod
    def fit(
        cls, training: Training, affinity: Array, size: int, rounds: int = _ROUNDS
    ) -> "Partition":
        """Cells of `size` blocks."""
        places, held_out, count = training.places, training.held_out, len(training)
        clusterer = Clusterer(places, held_out, affinity, training.rng, rounds, training.threads)
        if _are_grouped(count // BLOCK // size, len(training.space.gains)):
            cells, each = clusterer.split_in_groups(size * BLOCK)
        else:
            cells, each = clusterer.split(np.arange(count), size * BLOCK), 0
        total = cells.max() + 1
        centres = cell_means(places, cells, held_out, total + -total % (each or 1))
        return cls(training, affinity, cells, centres, each)

    def residuals(self, rows: Array) -> Array:
        return self.training.places(rows) - self.centres[self.cells[rows]]

    @cached_property
    def visits(self) -> float:
        """The number of blocks that a query must visit, were it to see every true score there."""
        training, moments = self.training, self.training.moments

        def lengths(residuals: Array) -> Array:
            squares = np.einsum("ij,ij->i", product(residuals, moments), residuals)
            return np.sqrt(np.maximum(squares, 0))

        def distances(start: int, stop: int) -> Array:
            return lengths(self.residuals(np.arange(start, stop)))

        spreads = np.concatenate(map_spans(distances, len(training), SPAN, training.threads))
        slots, cells = arrange(self.cells, spreads)
        scales = np.full((len(cells), BLOCK), -1, np.float32)
        scales.reshape(-1)[slots] = spreads
        summary = summarize(scales, scales >= 0)
        traits = block_traits(summary, centre_lengths(self.centres, moments)[cells])
        reference = training.reference.some(slice(_TRIAL_QUERIES))
        directions = training.directions(reference.queries)
        # The router sees bases in units of a query's product with a residual of length 1.
        some = self.residuals(training.random_rows(2 * _FEW))
        products = directions @ some.T / np.maximum(lengths(some), _TINY)
        units = np.maximum(np.sqrt(np.mean(products**2, axis=1, keepdims=True)), _TINY**0.4)
        bases, hits = (
            (directions @ self.centres.T / units)[:, cells],
            slots[reference.rows[:, : training.depth]],
        )
        rating = Rating.fit(traits, summary[0], bases, hits // BLOCK)
        thresholds = rating.probe_thresholds(traits, summary[0], bases)
        needed = np.quantile(np.take_along_axis(thresholds, hits // BLOCK, axis=1), _RECALLS)
        return float(
            np.exp(np.mean([np.log(np.sum(thresholds <= one) / len(bases)) for one in needed]))
        )

    def whole_centres(self) -> Vectors:
        """The centres in the whole space."""
        training = self.training
        if not training.subspace.basis.size:
            return self.centres
        return cell_means(training.whole_places, self.cells, training.held_out, len(self.centres))

    def lengths(self, centres: Vectors, code_metric: Matrix) -> Matrix:
        """Those of the `whole_centres`, as `Centres` has them."""
        lengths = centre_lengths(self.training.subspace.reduce(centres), code_metric, self.affinity)
        lengths[np.bincount(self.cells, minlength=len(centres)) == 0] = UNUSED
        return lengths

    def rounded(self, code_metric: Matrix) -> Centres:
        """The centres as the index keeps them."""
        training, centres = self.training, self.whole_centres()
        rows, sizes = training.random_rows(_FEW), np.bincount(self.cells, minlength=len(centres))
        queries = query_directions(training.space, training.queries[:_FEW])
        deviation = root_mean_product(
            queries, training.whole_places(rows) - centres[self.cells[rows]]
        )

        groups = None
        if self.group_cells:
            shares = sizes.reshape(-1, 1, self.group_cells).astype(np.float32)
            means = (
                shares / shares.sum(axis=2, keepdims=True) @ centres.reshape(*shares.shape[::2], -1)
            )
            lengths = centre_lengths(
                training.subspace.reduce(means[:, 0]), code_metric, self.affinity
            )
            groups = Centres(
                self.affinity, narrowest_projection(means[:, 0], queries, deviation), lengths
            )
        projection = narrowest_projection(centres, queries, deviation)
        return Centres(self.affinity, projection, self.lengths(centres, code_metric), groups)


def best_partition(training: Training, walks: bool) -> Partition:
    """The cells that cost least: first their metric, then their size.

    A search that `walks` only starts from its cells, and the smallest give it the best start.
    """
    affinity, size = _best_affinity(training), 1
    while not walks and len(training) // BLOCK > _MAX_FLAT_CELLS * size:
        size *= _SIZE_STEP
    best = Partition.fit(training, affinity, size)
    while size > 1 and _cost(best, _SIZE_STEP, _STEP_SAVING) < _cost(best):
        size //= _SIZE_STEP
        finer = Partition.fit(training, affinity, size)
        if _cost(finer) >= _cost(best):
            break
        best = finer
    return best


def _are_grouped(cells: int, dimensions: int) -> bool:
    wide = cells >= _MIN_GROUPED_CELLS and cells * dimensions > _MAX_FLAT_VALUES
    return wide or cells > _MAX_FLAT_CELLS


def _cost(partition: Partition, more_cells: int = 1, fewer_visits: float = 1) -> float:
    cells, visits = more_cells * len(partition.centres), fewer_visits * partition.visits
    dimensions = len(partition.training.space.gains)
    rated = costs.rated_centres(cells, visits) if _are_grouped(cells, dimensions) else cells
    return costs.columns(dimensions, rated) + visits * costs.block(
        costs.usual_bits(dimensions), len(partition.training)
    )


def _best_affinity(training: Training) -> Array:
    """Queries unlike the items want cells in their own metric. Queries like the items each look
    along their own direction, and then the plain or even the inverse metric may do better."""
    moments, count = training.moments, min(int(_TRIAL_SHARE * len(training)), _MAX_TRIAL_ITEMS)
    if count < _MIN_TRIAL_ITEMS:
        return moments
    small, plain = _subsample(training, count), np.eye(len(moments), dtype=np.float32)
    own, plainly = (Partition.fit(small, one, 1, _TRIAL_ROUNDS).visits for one in (moments, plain))
    if own <= plainly:
        return moments
    inverse = np.linalg.inv(len(moments) * moments + np.trace(moments) * plain)
    return inverse if Partition.fit(small, inverse, 1, _TRIAL_ROUNDS).visits < plainly else plain


def _subsample(training: Training, count: int) -> Training:
    rows = np.sort(training.rng.permutation(np.flatnonzero(~training.held_out))[:count])
    vectors = VectorStore(training.vectors.metric, training.vectors.read(rows))
    queries = training.reference.queries[:_TRIAL_QUERIES]
    reference, held_out = (
        answer(vectors, queries, _TRIAL_DEPTH, training.threads),
        training.held_out[rows],
    )
    return replace(
        training, vectors=vectors, held_out=held_out, reference=reference, depth=_TRIAL_DEPTH
    )
