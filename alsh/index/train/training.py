"""What the steps of a build share: the items and the queries, in the coordinates of the fit."""

from dataclasses import dataclass

import numpy as np

from alsh.index.data.store import VectorStore
from alsh.index.model.space import item_places, query_directions, second_moments
from alsh.index.model.subspace import Subspace
from alsh.index.recall.held_out import Answered
from alsh.kernels.common.projection import Space
from alsh.support.buffers import zeros_beside
from alsh.support.checks import Array
from alsh.support.lazy import cached_property
from alsh.support.threads import map_spans

# Places are computed once if they take no more than 256 MiB, or than half of the vectors.
_MAX_KEPT_VALUES = 1 << 26
SPAN = 2048  # items lifted at a time


@dataclass(frozen=True)
class Training:
    """`queries` are those to fit on. No cell is drawn around an item that is marked `held_out`."""

    vectors: VectorStore
    held_out: Array
    queries: Array
    reference: Answered
    space: Space
    subspace: Subspace
    rng: np.random.Generator
    threads: int
    depth: int = 10  # the answers of each reference query that a trial counts

    def __len__(self) -> int:
        return len(self.vectors)

    def whole_places(self, rows: Array | slice) -> Array:
        return item_places(self.space, self.vectors.read(rows))

    @cached_property
    def _kept(self) -> Array | None:
        if len(self) * self.subspace.rank > max(_MAX_KEPT_VALUES, self.vectors.array.size // 2):
            return None
        kept = zeros_beside(self.vectors.array, (len(self), self.subspace.rank), np.float32)

        def fill(start: int, stop: int) -> None:
            kept[start:stop] = self.subspace.reduce(self.whole_places(slice(start, stop)))

        map_spans(fill, len(self), SPAN, self.threads)
        return kept

    def places(self, rows: Array | slice) -> Array:
        """Where some items stand in the subspace."""
        if self._kept is None:
            return self.subspace.reduce(self.whole_places(rows))
        return self._kept[rows]

    def directions(self, queries: Array) -> Array:
        """Where some queries stand in the subspace."""
        return self.subspace.reduce(query_directions(self.space, queries))

    @cached_property
    def fitted(self) -> Array:
        return self.directions(self.queries)

    @cached_property
    def moments(self) -> Array:
        """The queries' second moments in the subspace."""
        return second_moments(self.fitted)

    def random_rows(self, count: int) -> Array:
        """Those of `count` random items, or of all if there are fewer."""
        return self.rng.choice(len(self), min(count, len(self)), replace=False)
