"""What the norms of A promise, after Kozdoba and Mannor's dimension-free bounds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import svds

from alsh.kernels.fitting.descent import column_squares
from alsh.learn.metric.loss import (
    BLOCK,
    Activation,
    Hidden,
    Margins,
    matched_distances,
    pair_blocks,
)
from alsh.support.checks import Array

DENSE_SIDE = 1000  # up to here, the operator norm comes from a full eigendecomposition


class LayerNorms(NamedTuple):
    """The norms of one layer's weights W."""

    longest_column: float  # ‖W‖₂,∞
    column_sum: float  # ‖W‖₂,₁
    operator_norm: float  # ‖W‖op

    def describe(self, name: str) -> str:
        norms = zip(("₂,∞", "₂,₁", "op"), self, strict=True)
        return ", ".join(f"‖{name}‖{kind} {value:.4g}" for kind, value in norms)


@dataclass(frozen=True)
class Generalization:
    """Norms of A, and what they say for rows no longer than b, an L-Lipschitz φ and n pairs.

    With probability `1 - failure`, the expected loss of a pair, clipped at 1, exceeds its training
    mean by at most `gap`. That is a theorem if `capped`; otherwise a was read off the trained A,
    where the theorem wants it fixed beforehand.

    A hidden layer stretches a row by at most its operator norm, and adds at most its positive
    intercepts, so every b below is `radius` after those steps. The theorem then covers the last
    layer only, on a fixed map.
    """

    longest_column: float  # ‖A‖₂,∞
    column_sum: float  # ‖A‖₂,₁
    operator_norm: float  # ‖A‖op
    radius: float  # b
    pairs: int  # n
    sparse_term: float  # b²L² ‖A‖op ‖A‖₂,₁ / (k√n): a rate, with no known constant
    linear_term: float | None  # b² ‖AAᵀ‖F / (k√n), likewise; for linear φ only
    rademacher: float  # R = 4abL min(2abL, span) / √n, where a is the cap, or else ‖A‖₂,∞
    gap: float  # 2 max(w, 1) R + √(ln(1 / failure) / 2n)
    failure: float
    capped: bool
    hidden: tuple[LayerNorms, ...] = ()

    @property
    def vacuous(self) -> bool:
        """Whether `gap` says nothing, as the clipped loss lies in [0, 1] anyway."""
        return self.gap >= 1

    def __str__(self) -> str:
        linear = "" if self.linear_term is None else f", linear {self.linear_term:.4g}"
        last = LayerNorms(self.longest_column, self.column_sum, self.operator_norm)
        lines = [
            *(f"hidden layer {n}: {one.describe('W')}" for n, one in enumerate(self.hidden, 1)),
            f"norms: {last.describe('A')}",
            f"scaling terms, not bounds: sparse {self.sparse_term:.4g}{linear}",
            f"gap: at most {self.gap:.4g} with probability {1 - self.failure:g}, from "
            f"{self.pairs:,} pairs of rows no longer than {self.radius:.4g}",
        ]
        if self.vacuous:
            lines.append("vacuous: the clipped loss is never above 1")
        if not self.capped:
            lines.append("not a guarantee: no cap on ‖A‖₂,∞ was fixed before training")
        if self.hidden:
            lines.append("not a guarantee: the bound takes the trained hidden layers as fixed")
        return "\n".join(lines)


def generalization(
    layers: list[Hidden],
    A: Array,
    activation: Activation,
    margins: Margins,
    *,
    linear: bool,
    cap: float,
    radius: float,
    pairs: int,
    failure: float,
) -> Generalization:
    hidden = tuple(_norms(layer.W, False)[0] for layer in layers)
    (longest, total, operator), gram = _norms(A, linear)
    capped, k = bool(np.isfinite(cap)), A.shape[1]
    reach = radius
    for norms, layer in zip(hidden, layers, strict=True):
        reach = reach * norms.operator_norm + float(np.linalg.norm(np.maximum(layer.b, 0)))
    bL = reach * activation.lipschitz
    rate = bL**2 / pairs**0.5
    # ρ is a mean over columns, so one column bounds it. Its two outputs each have a complexity of
    # abL / √n, and squaring a difference of at most M multiplies their sum by at most 2M.
    abL = (cap if capped else longest) * bL
    rademacher = 4 * abL * min(2 * abL, activation.span) / pairs**0.5
    return Generalization(
        longest_column=longest,
        column_sum=total,
        operator_norm=operator,
        radius=radius,
        pairs=pairs,
        sparse_term=rate * operator * total / k,
        linear_term=rate * gram / k if linear else None,
        rademacher=rademacher,
        gap=2 * max(margins.w, 1) * rademacher + float(np.sqrt(-np.log(failure) / (2 * pairs))),
        failure=failure,
        capped=capped,
        hidden=hidden,
    )


def _norms(A: Array, with_gram: bool) -> tuple[LayerNorms, float]:
    """A layer's norms, and ‖AAᵀ‖F if that is asked for."""
    lengths = np.sqrt(column_squares(A))
    longest = float(lengths.max())
    operator, gram = _spectral_norms(A / np.float32(longest), with_gram) if longest else (0.0, 0.0)
    return LayerNorms(longest, float(lengths.sum()), operator * longest), gram * longest**2


def _spectral_norms(A: Array, both: bool) -> tuple[float, float]:
    """‖A‖op, and ‖AAᵀ‖F if `both`."""
    tall = A if len(A) >= A.shape[1] else A.T
    if tall.shape[1] <= DENSE_SIDE:
        values = np.linalg.eigvalsh((tall.T @ tall).astype(np.float64))
        return float(np.sqrt(values[-1])), float(np.linalg.norm(values))
    start = np.random.default_rng(0).standard_normal(tall.shape[1], np.float32)
    top = svds(tall, 1, tol=1e-3, v0=start, return_singular_vectors=False)[0]
    return float(top), float(np.sqrt(column_squares(tall.T @ tall).sum())) if both else 0.0


def cut_guarantee(activation: Activation, reach: float, pairs: int, kept: int) -> float:
    """`M √(ln(4n) / 2l)`, where M bounds one squared difference, given `|Aᵀx| ≤ reach`."""
    M = min(2 * reach * activation.lipschitz, activation.span) ** 2
    return M * float(np.sqrt(np.log(4 * pairs) / (2 * kept)))


def distortion(outputs: Array, coordinates: Array, pairs: Array | None) -> float:
    """The most that keeping only `coordinates` moves ρ, over `pairs` or else over all pairs."""
    kept = outputs[:, coordinates]
    if pairs is None:
        blocks = zip(pair_blocks(outputs), pair_blocks(kept), strict=True)
        return max(float(np.abs(whole[2] - cut[2]).max()) for whole, cut in blocks)
    moves = (
        matched_distances(*outputs[block.T]) - matched_distances(*kept[block.T])
        for block in np.array_split(pairs, -(-len(pairs) // BLOCK))
    )
    return max(float(np.abs(move).max()) for move in moves)
