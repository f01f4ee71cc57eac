"""What an index learns once, and then applies to every item: its space, cells and code."""

from dataclasses import dataclass

import numpy as np

from alsh.codes.vector.residuals import ResidualCode
from alsh.index.model.space import item_places, pack_projection, projection_columns
from alsh.kernels.build.signs import pack_signs
from alsh.kernels.common.projection import PANEL, Projection, Space, project_queries
from alsh.kernels.common.scoring import INNER_PRODUCT
from alsh.support.checks import Array, readonly
from alsh.support.threads import map_spans

_SPAN = 1024


def centre_lengths(centres: Array, *metrics: Array) -> Array:
    """A row for each centre: its plain length, then its length in each metric."""
    squares = [np.einsum("ij,ij->i", centres @ metric, centres) for metric in metrics]
    return np.sqrt(np.maximum(np.column_stack([np.sum(centres**2, axis=1), *squares]), 0))


@dataclass(frozen=True)
class Quantizer:
    """The centres live only in the projection, after the decoder. `lengths` has each centre's
    plain length, and those in the code's metric and in the cells' `affinity`."""

    space: Space
    code: ResidualCode
    affinity: Array
    projection: Projection
    lengths: Array

    @classmethod
    def of(cls, space: Space, code: ResidualCode, affinity: Array, centres: Array) -> "Quantizer":
        lengths = centre_lengths(centres, code.metric, affinity)
        return cls(space, code, affinity, pack_projection(code.decoder, centres), lengths)

    @property
    def bits(self) -> int:
        return len(self.code.decoder)

    @property
    def _first_centre(self) -> int:
        return self.bits + -self.bits % PANEL

    def project(self, queries: Array) -> tuple[Array, Array, Array]:
        """As the scan sees queries: their products with the centres, in lengths of their weights;
        and the shift and factor that lead from there to true scores."""
        _, products, units = project_queries(self.space, self.projection, readonly(queries))
        centres = products[:, self._first_centre :][:, : len(self.lengths)]
        lengths = np.linalg.norm(products[:, : self.bits], axis=1)
        lengths = np.maximum(lengths, np.maximum(1e-6 * np.abs(centres).max(axis=1), 1e-20))
        return centres / lengths[:, None], units[:, 0], units[:, 1] * lengths

    def _nearest(self, places: Array) -> Array:
        dimensions = places.shape[1]
        plain = Space(INNER_PRODUCT, np.zeros(dimensions), np.ones(dimensions))
        _, products, units = project_queries(
            plain, self.projection, readonly(places @ self.affinity)
        )
        centres = products[:, self._first_centre :][:, : len(self.lengths)]
        return np.argmax(centres * units[:, 1:].astype("f4") - self.lengths[:, 2] ** 2 / 2, axis=1)

    def encode(
        self, vectors: Array, threads: int, cells: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Each vector's cell (the nearest, unless `cells` are given), packed code and scale."""

        def encode(start: int, stop: int) -> tuple[Array, Array, Array]:
            places = item_places(self.space, vectors[start:stop])
            chosen = self._nearest(places) if cells is None else cells[start:stop]
            distinct, each = np.unique(chosen, return_inverse=True)
            columns = self._first_centre + distinct
            places -= projection_columns(self.projection, columns, places.shape[1])[each]
            signs, scales = self.code.encode(places)
            return chosen, pack_signs(readonly(signs)), scales

        parts = map_spans(encode, len(vectors), _SPAN, threads) or [encode(0, 0)]
        chosen, codes, scales = map(np.concatenate, zip(*parts, strict=True))
        return chosen, codes, scales
