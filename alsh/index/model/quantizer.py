"""The quantizer: from an item to its code, and from a query to a weight for each bit."""

from dataclasses import dataclass

import numpy as np

from alsh.codes.vector.residuals import ResidualCode
from alsh.index.data.blocks import Encoded
from alsh.index.data.store import VectorStore
from alsh.index.model.centres import Centres
from alsh.index.model.projection import narrowest_projection, root_mean_product
from alsh.index.model.space import item_places
from alsh.index.model.subspace import Subspace
from alsh.kernels.build.signs import pack_signs
from alsh.kernels.common.projection import Projection, Space, project_queries
from alsh.kernels.search.routing import MIN_LENGTH, MIN_LENGTH_SHARE
from alsh.support.checks import Array, readonly
from alsh.support.threads import map_spans

_SPAN = 1024  # items encoded at a time, whose products then stay in cache


@dataclass(frozen=True)
class Quantizer:
    """`code` works in the subspace. `projection` is its decoder, for whole queries."""

    space: Space
    subspace: Subspace
    code: ResidualCode
    projection: Projection

    @classmethod
    def of(
        cls, space: Space, subspace: Subspace, code: ResidualCode, queries: Array
    ) -> "Quantizer":
        """`queries` are directions in the space, which say how coarse the decoder may be."""
        decoder = subspace.expand(code.decoder)
        projection = narrowest_projection(decoder, queries, root_mean_product(queries, decoder))
        return cls(space, subspace, code, projection)

    @property
    def bits(self) -> int:
        return len(self.code.decoder)

    @property
    def nbytes(self) -> int:
        code = self.code
        arrays = (
            code.metric,
            code.encoder,
            code.decoder,
            code.gram,
            *self.subspace,
            *self.projection,
        )
        return sum(array.nbytes for array in arrays)

    def project(self, queries: Array, centres: Centres) -> Array:
        """Queries' products with the centres, in lengths of their weights."""
        weights = project_queries(self.space, self.projection, readonly(queries))[0]
        bases = project_queries(self.space, centres.projection, readonly(queries))[0]
        least = np.maximum(MIN_LENGTH_SHARE * np.abs(bases).max(axis=1), MIN_LENGTH)
        lengths = np.maximum(np.linalg.norm(weights[:, : self.bits], axis=1), least)
        return bases[:, : len(centres)] / lengths[:, None]

    def encode(
        self, vectors: VectorStore, centres: Centres, threads: int, cells: Array | None = None
    ) -> Encoded:
        """The codes of the vectors' residuals from their `cells`, by default the nearest."""

        def encode(start: int, stop: int) -> Encoded:
            places = item_places(self.space, vectors.read(slice(start, stop)))
            chosen = centres.nearest(places, self.subspace) if cells is None else cells[start:stop]
            places -= centres.rows(chosen, places.shape[1])
            signs, scales = self.code.encode(self.subspace.reduce(places))
            return Encoded(chosen, pack_signs(readonly(signs)), scales)

        return Encoded.joined(map_spans(encode, len(vectors), _SPAN, threads) or [encode(0, 0)])
