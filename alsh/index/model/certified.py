"""The quantizer of a certified index, whose errors have a proven law. See docs/certified.md.

A query q and a residual r become u = qA and v = rA⁻ᵀ, by an invertible map that keeps their
product. Both are turned by one random rotation, and an item keeps the signs of its v.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from alsh.index.data.blocks import MIN_SCALE, MISFIT, lengthen, shorten_upwards
from alsh.index.model.projection import pack_projection, projection_columns
from alsh.index.model.quantizer import Quantizer, lengths_of
from alsh.index.model.subspace import Subspace
from alsh.kernels.common.projection import LARGEST_PLACE, LENGTH, Space
from alsh.kernels.search.layout import Proof
from alsh.kernels.search.proof import SCALE_EXCESS
from alsh.kernels.search.weights import DITHERED_UNIT, SURE_SHARE
from alsh.support.arrays import Matrix, Packed, Reals, Vectors
from alsh.support.products import product

_ROTATION_STREAM = 0x526F7461  # which no fit draws from
_MAX_LENGTH = LARGEST_PLACE / 10  # of a residual or a centre, before a place may be clipped
_UPWARDS = 1 + 1e-4  # outweighs the float32 arithmetic on a scale or an error


@dataclass(frozen=True)
class CertifiedQuantizer(Quantizer):
    """`encoder` takes a residual to its rotated v, and `projection` a query to its rotated u."""

    encoder: Matrix
    terms: Proof

    @classmethod
    def drawn(
        cls, space: Space, subspace: Subspace, axes: Matrix, stretches: Reals, bits: int, seed: int
    ) -> Self:
        """For the map A that stretches along orthonormal `axes`, and elsewhere by the last."""
        rng, size = np.random.default_rng([_ROTATION_STREAM, seed]), space.size
        basis, triangle = linalg.qr(rng.standard_normal((bits, size)), mode="economic")
        rotation = (basis * np.sign(np.diag(triangle))).T  # the signs make it uniform (Haar)
        along = axes.T @ rotation

        def stretched(factors: Reals) -> Matrix:
            return factors[-1] * rotation + (axes * (factors[:-1] - factors[-1])) @ along

        decoder = stretched(stretches).T
        projection = pack_projection(decoder)
        rounding = projection_columns(projection, np.arange(bits), size) - decoder
        worst = linalg.eigvalsh(rounding.T @ rounding, subset_by_index=[size - 1] * 2)[0]
        score = (space.dimensions / 16 + 16) * 2.0**-23
        # A query has the length LENGTH, and rounding moves it by half a unit in each coordinate.
        # The rest stands for float32 in places, weights, estimates and scores.
        moved = 1.01 * np.sqrt(size) / 2 + 1 + score * LENGTH
        length = moved * stretches.max() + (LENGTH + moved) * np.sqrt(abs(worst))
        shortest = LENGTH * stretches.min()
        assert length <= (1 - SURE_SHARE) * (shortest - length)
        dither = np.pad(rng.random(bits, np.float32), (0, -bits % 16))
        proof = Proof(True, dither, length, np.sqrt(bits) * length, moved, moved / shortest, score)
        encoder = np.ascontiguousarray(stretched(1 / stretches), np.float32)
        return cls(space, subspace, projection, encoder, proof)

    @property
    def proof(self) -> Proof:
        return self.terms

    @property
    def bits(self) -> int:
        return self.encoder.shape[1]

    @property
    def nbytes(self) -> int:
        return self.encoder.nbytes + self.subspace.basis.nbytes + self.projection.panels.nbytes

    def _code(self, residuals: Vectors) -> tuple[Packed, Reals, Reals]:
        """An error is an estimate's deviation, by the rotation and the dither, for |u| = 1."""
        rotated, bits = product(residuals, self.encoder), self.bits
        squares = np.einsum("ij,ij->i", rotated, rotated, dtype=np.float64)
        exact = squares / np.maximum(np.abs(rotated).sum(axis=1, dtype=np.float64), 1e-300)
        scales = lengthen(shorten_upwards(_UPWARDS * exact))
        across = np.maximum(bits - squares / np.maximum(exact**2, 1e-300), 0) / max(bits - 1, 1)
        errors = _UPWARDS * scales * np.sqrt(across + DITHERED_UNIT**2 / 4)
        unbounded = lengths_of(residuals) > _MAX_LENGTH  # by no chance, since misfits bring refits
        return np.packbits(rotated > 0, axis=1), scales, np.where(unbounded, MISFIT, errors)

    def radii(self, scales: Matrix, errors: Matrix, centres: Reals) -> Matrix:
        """Bounds on |v|, which follows from a scale and an error; infinite for a clipped place."""
        across = (errors.astype(float) / np.maximum(scales, MIN_SCALE) / (1 + SCALE_EXCESS)) ** 2
        across = np.clip(across - DITHERED_UNIT**2 / 4, 0, 1)
        lengths = scales * np.sqrt(self.bits - (self.bits - 1) * across)
        unbounded = (errors >= MISFIT) | (centres > _MAX_LENGTH)
        return np.where(unbounded, np.inf, lengths + self.terms.centre * centres)
