"""Codes for vectors that a real-valued query will weigh: a scale, and a row of ±1.

A vector r is coded as `scale * signs @ decoder`, so `q · r ≈ scale * signs · (decoder @ q)`. The
error that counts is the one that queries see: `e @ metric @ e`, where `metric` comes from their
second moments.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from alsh.codes.hyperplanes import hyperplanes
from alsh.factor.product import product_maps
from alsh.kernels.build.flips import flip_bits
from alsh.support.checks import Array
from alsh.support.lazy import cached_property
from alsh.support.metrics import unit_rows
from alsh.support.products import product
from alsh.support.threads import map_spans

_SPAN = 1024


def leading_map(queries: Array, vectors: Array, steps: int) -> Array:
    """The items' side of the max-norm factorization, with its leading directions first.

    Rows are scaled to unit length, or a few long ones would decide the map.
    """
    maps = product_maps(unit_rows(queries), unit_rows(vectors), tol=0.05, max_steps=steps)
    return maps[1].astype(np.float32)


@dataclass(frozen=True)
class ResidualCode:
    """`encoder` (width × bits) gives a first guess at the signs, which flips then improve."""

    metric: Array
    encoder: Array
    decoder: Array

    @cached_property
    def gram(self) -> Array:
        return self._weighted(self.decoder) @ self.decoder.T

    @cached_property
    def _is_plain(self) -> bool:
        return np.array_equal(self.metric, np.eye(len(self.metric)))

    def _weighted(self, vectors: Array) -> Array:
        return vectors if self._is_plain else product(vectors, self.metric)

    @classmethod
    def fit(
        cls,
        vectors: Array,
        metric: Array,
        item_map: Array,
        bits: int,
        *,
        rounds: int,
        rng: np.random.Generator,
        threads: int,
    ) -> "ResidualCode":
        """Round the mapped vectors, then alternate a least-squares decoder with bit flips."""
        rank = min(item_map.shape[1], bits)
        encoder = item_map[:, :rank] @ hyperplanes(rank, bits, rng)
        weighted = cls(metric, encoder, encoder.T)._weighted(vectors)
        lengths = np.sqrt(np.maximum(np.einsum("ij,ij->i", weighted, vectors), 0))
        # A few very long vectors would otherwise be all that least squares sees.
        kept = np.minimum(lengths, np.quantile(lengths, 0.99) or lengths.max())
        shrunk = (kept / np.where(lengths > 0, lengths, 1))[:, None]
        vectors, weighted = vectors * shrunk, weighted * shrunk
        signs = _signs(product(vectors, encoder))
        scales = kept / np.float32(np.sqrt(bits))
        code = cls(metric, encoder, _regress(signs * scales[:, None], vectors, threads))
        for _ in range(rounds):

            def refine(start: int, stop: int, code: ResidualCode = code) -> Array:
                return code._refine(signs[start:stop], weighted[start:stop])[0]

            scales = np.concatenate(map_spans(refine, len(vectors), _SPAN, threads))
            code = cls(metric, encoder, _regress(signs * scales[:, None], vectors, threads))
        return code

    def _refine(self, signs: Array, weighted: Array) -> tuple[Array, Array]:
        targets = product(weighted, self.decoder.T)
        return flip_bits(signs, targets, product(signs, self.gram), self.gram, 3), targets

    @cached_property
    def _least_weight(self) -> float:
        return 1.0 if self._is_plain else float(np.linalg.eigvalsh(self.metric)[0])

    def encode(self, vectors: Array, outside: Array | float = 0.0) -> tuple[Array, Array]:
        """Signs and scales. The scales are not those of least squares, which would shrink the
        largest products, but leave the error orthogonal to the vector.

        A vector may be part of a wider one, whose rest has the squared length `outside`. A query
        near it shares that rest, so the scale stands for it too, at the metric's least weight.
        """
        weighted = self._weighted(vectors)
        signs = _signs(product(vectors, self.encoder))
        _, targets = self._refine(signs, weighted)
        squares = np.maximum(np.einsum("ij,ij->i", weighted, vectors), 0)
        squares += self._least_weight * outside
        # Where the code all but misses a vector, the scale stops at ten times a faithful code's.
        least = np.sqrt(squares) * np.sqrt(np.trace(self.gram)) / 10
        agreements = np.maximum(np.einsum("ij,ij->i", targets, signs), least)
        return signs, squares / np.where(agreements > 0, agreements, np.inf)


def _signs(values: Array) -> Array:
    return np.copysign(np.float32(1), values, out=values)


def _regress(inputs: Array, outputs: Array, threads: int) -> Array:
    """The matrix that best maps `inputs` to `outputs`, with a light ridge."""

    def moments(start: int, stop: int) -> Array:
        part = inputs[start:stop]
        return np.hstack([product(part.T, part), product(part.T, outputs[start:stop])])

    width = inputs.shape[1]
    sums = np.array(map_spans(moments, len(inputs), 4 * _SPAN, threads)).sum(axis=0, dtype="f8")
    ridge = 1e-3 * np.trace(sums) / width or 1.0
    root = linalg.cho_factor(sums[:, :width] + ridge * np.eye(width), check_finite=False)
    return linalg.cho_solve(root, sums[:, width:], check_finite=False).astype("f4", order="C")
