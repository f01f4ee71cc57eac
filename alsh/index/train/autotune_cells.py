"""Choosing the cells by trying a few kinds, and counting the blocks that held-out queries need."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from alsh.index.data.blocks import arrange, summarize
from alsh.index.data.store import VectorStore
from alsh.index.model.centres import centre_lengths
from alsh.index.model.rating import Rating, block_traits
from alsh.index.model.space import item_places, query_directions
from alsh.index.recall.validation import HeldOut, ValidationQueries
from alsh.index.search import costs
from alsh.index.train.kmeans import Clusterer
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import Space
from alsh.support.checks import Array
from alsh.support.threads import map_spans

_TRIAL_ITEMS = 20_000


@dataclass(frozen=True)
class Partition:
    """Cells, and the number of blocks that a query must visit."""

    affinity: Array
    cells: Array
    centres: Array
    visits: float


@dataclass(frozen=True)
class CellTuner:
    """`metric` is the queries' second moments in the space."""

    vectors: VectorStore
    held_out: Array
    space: Space
    metric: Array
    validation: ValidationQueries
    rng: np.random.Generator
    threads: int

    def places(self, rows: Array) -> Array:
        return item_places(self.space, self.vectors.read(rows))

    def residuals(self, cells: Array, centres: Array, count: int) -> Array:
        """Those of `count` random items, or of all if there are fewer."""
        rows = self.rng.choice(len(cells), min(count, len(cells)), replace=False)
        return self.places(rows) - centres[cells[rows]]

    def best_partition(self) -> Partition:
        """The cells that cost least: first their geometry, then their size."""
        dimensions = len(self.metric)
        # Queries unlike the items want cells in their own metric. Queries like the items each look
        # along their own direction, and then the plain or even the inverse metric may do better.
        evened = self.metric + np.trace(self.metric) / dimensions * np.eye(
            dimensions, dtype=np.float32
        )
        options = [
            self.metric,
            np.eye(dimensions, dtype=np.float32),
            np.linalg.inv(evened) / dimensions,
        ]
        small = self._subsample()
        squares = small._squares()
        visits = [small._partition(option, 1, squares, 5).visits for option in options]
        affinity = options[int(np.argmin(visits))]

        squares, blocks = self._squares(), len(self.vectors) // BLOCK
        size = 1
        while blocks > 600 * size:
            size *= 4
        best = self._partition(affinity, size, squares, 9)
        # Smaller cells are worth a try while their centres cost less than they could save.
        while size > 1 and self._cost(best, 4, 0.6) < self._cost(best):
            size //= 4
            finer = self._partition(affinity, size, squares, 9)
            if self._cost(finer) >= self._cost(best):
                break
            best = finer
        return best

    def _cost(self, partition: Partition, more_cells: int = 1, fewer_visits: float = 1) -> float:
        dimensions, cells = len(self.metric), more_cells * len(partition.centres)
        blocks = fewer_visits * partition.visits
        return costs.setup(dimensions, 0, cells, 0) + blocks * costs.block(max(dimensions, 128))

    def _subsample(self) -> "CellTuner":
        if len(self.vectors) <= _TRIAL_ITEMS:
            return self
        others = np.setdiff1d(np.arange(len(self.vectors)), self.held_out)
        rows = np.sort(self.rng.permutation(others)[:_TRIAL_ITEMS])
        vectors = VectorStore(self.vectors.metric, self.vectors.read(rows))
        held = HeldOut.foreign(self.validation.queries[:500])
        validation = ValidationQueries.answered(vectors, held, 5, self.threads)
        return replace(self, vectors=vectors, held_out=rows[:0], validation=validation)

    def _per_item(self, work: Callable[[slice, Array], Array]) -> Array:
        def run(start: int, stop: int) -> Array:
            return work(
                slice(start, stop), item_places(self.space, self.vectors.read(slice(start, stop)))
            )

        return np.concatenate(map_spans(run, len(self.vectors), 2048, self.threads))

    def _squares(self) -> Array:
        return self._per_item(lambda _, places: np.einsum("ij,ij->i", places @ self.metric, places))

    def _partition(self, affinity: Array, size: int, squares: Array, rounds: int) -> Partition:
        rows = np.arange(len(self.vectors))
        held_out = np.isin(rows, self.held_out)
        clusterer = Clusterer(self.places, held_out, affinity, self.rng, self.threads)
        cells = clusterer.split(rows, size * BLOCK, rounds)
        centres = clusterer.centres(rows, cells)
        pulls, lengths = centres @ self.metric, centre_lengths(centres, self.metric)
        products = self._per_item(
            lambda span, places: np.einsum("ij,ij->i", places, pulls[cells[span]])
        )
        distances = np.sqrt(np.maximum(squares - 2 * products + lengths[cells, 1] ** 2, 0))

        slots, block_cells = arrange(cells, distances)
        scales = np.full((len(block_cells), BLOCK), -1, np.float32)
        scales.reshape(-1)[slots] = distances
        summary = summarize(scales, scales >= 0)
        traits = block_traits(summary, lengths[block_cells])
        validation = self.validation.first(max(256, (1 << 20) // len(block_cells)))
        directions = query_directions(self.space, validation.queries)
        spreads = self._spreads(directions, self.residuals(cells, centres, 512))
        bases = (directions @ centres.T / spreads[:, None])[:, block_cells]
        hits = slots[validation.rows[:, :10]] // BLOCK
        probe_thresholds = Rating.fit(traits, summary[0], bases, hits).probe_thresholds(
            traits, summary[0], bases
        )
        needed = np.quantile(
            np.take_along_axis(probe_thresholds, hits, axis=1), [0.9, 0.95, 0.98, 0.99]
        )
        visits = [
            np.count_nonzero(probe_thresholds <= probe_threshold) / len(bases)
            for probe_threshold in needed
        ]
        return Partition(affinity, cells, centres, float(np.exp(np.mean(np.log(visits)))))

    def _spreads(self, directions: Array, residuals: Array) -> Array:
        """For each query, the root mean square of its product with a residual of length 1."""
        lengths = np.sqrt(
            np.maximum(np.einsum("ij,ij->i", residuals @ self.metric, residuals), 1e-30)
        )
        return np.maximum(np.sqrt(np.mean((directions @ residuals.T / lengths) ** 2, axis=1)), 1e-6)
