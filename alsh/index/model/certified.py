"""The quantizer of a certified index, whose errors have a proven law. docs/certified.md has the proof.

A query q and a residual r become u = qA and v = rA⁻ᵀ, by an invertible map that keeps their product.
Both are turned by one random rotation, and an item keeps the signs of its v.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from alsh.index.data.blocks import MAX_SCALE, MIN_SCALE, MISFIT
from alsh.index.model.projection import pack_projection, projection_columns
from alsh.index.model.quantizer import Quantizer, lengths_of
from alsh.index.model.subspace import Subspace
from alsh.kernels.common.projection import LARGEST_PLACE, LENGTH, Space
from alsh.kernels.search.layout import Proof
from alsh.kernels.search.weights import DITHERED_UNIT
from alsh.support.arrays import Matrix, Packed, Reals, Vectors

_SCALE_ROUNDING = 2.0**-8  # the most by which a 16-bit scale is off, as a share of itself
_ROTATION_STREAM = 0x526F7461  # which no fit draws from
_MAX_LENGTH = min(LARGEST_PLACE, MAX_SCALE) / 10  # beyond it a place may have been clipped


@dataclass(frozen=True)
class CertifiedQuantizer(Quantizer):
    """`encoder` takes a residual to its rotated v, and `projection` a query to its rotated u."""

    encoder: Matrix
    terms: Proof

    @classmethod
    def drawn(
        cls, space: Space, subspace: Subspace, axes: Matrix, stretches: Reals, bits: int, seed: int
    ) -> Self:
        """For the map A = `axes * stretches`, whose `axes` are orthonormal."""
        rng, size = np.random.default_rng([_ROTATION_STREAM, seed]), space.size
        basis, triangle = linalg.qr(rng.standard_normal((bits, size)), mode="economic")
        rotation = (basis * np.sign(np.diag(triangle))).T  # the signs make it uniform (Haar)
        decoder = ((axes * stretches) @ rotation).T
        projection = pack_projection(decoder)
        rounding = projection_columns(projection, np.arange(bits), size) - decoder
        worst = linalg.eigvalsh(rounding.T @ rounding, subset_by_index=[size - 1] * 2)[0]
        # A rounded query has a length under `longest`, and is within `off` of the true one.
        off = np.sqrt(size) / 2 + 1
        longest = LENGTH + off
        proof = Proof(
            certified=True,
            dither=np.pad(rng.random(bits, np.float32), (0, -bits % 16)),
            length=2 * longest * off / LENGTH * np.linalg.norm(stretches),
            product=_SCALE_ROUNDING * np.sqrt(bits) * (1 + DITHERED_UNIT),
            padding=1.01 * np.sqrt(bits) * (off * stretches.max() + longest * np.sqrt(abs(worst))),
            radius=off * stretches.max(),
            base=off,
            centre=off / ((LENGTH - off) * stretches.min()),
        )
        encoder = np.ascontiguousarray((axes / stretches) @ rotation, np.float32)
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
        """An error is the deviation of an estimate, from the rotation and the dither, for |u| = 1."""
        rotated, bits = residuals @ self.encoder, self.bits
        squares = np.einsum("ij,ij->i", rotated, rotated, dtype=np.float64)
        scales = squares / np.maximum(np.abs(rotated).sum(axis=1, dtype=np.float64), 1e-300)
        variances = np.maximum(bits * scales**2 - squares, 0) / max(bits - 1, 1)
        errors = np.sqrt(variances + (DITHERED_UNIT * scales / 2) ** 2)
        unbounded = np.maximum(lengths_of(residuals), np.sqrt(squares)) > _MAX_LENGTH
        errors = np.where(scales < MIN_SCALE, MIN_SCALE * bits, errors)
        return np.packbits(rotated > 0, axis=1), scales, np.where(unbounded, MISFIT, errors)

    def radii(self, scales: Matrix, errors: Matrix) -> Matrix:
        """Bounds on |v|, which follows from the scale and the error before they were rounded."""
        bits, squares = self.bits, (scales * (1 + 2 * _SCALE_ROUNDING)).astype(float) ** 2
        variances = (errors * (1 - 4 * _SCALE_ROUNDING)).astype(
            float
        ) ** 2 - DITHERED_UNIT**2 / 4 * squares
        lengths = np.sqrt(np.maximum(bits * squares - (bits - 1) * np.maximum(variances, 0), 0))
        return np.where(errors >= MISFIT, MISFIT, np.maximum(lengths, MIN_SCALE * bits))
