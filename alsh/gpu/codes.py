"""The blocks of codes on the card, and what a batch of queries makes of their model.

This is the arithmetic of `alsh.kernels.search`, but that every block is rated at once, and that
weights keep 11 bits, which the tensor cores multiply at no extra cost.
"""

from dataclasses import dataclass

import numpy as np
import torch

from alsh.gpu.device import Tensor, put
from alsh.gpu.items import Items
from alsh.index.model.projection import projection_columns
from alsh.index.search.scan import Scanner
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import LENGTH, PANEL, Projection
from alsh.kernels.common.scoring import COSINE, L2
from alsh.kernels.search.layout import Effort
from alsh.kernels.search.proof import LOST_ESTIMATE, LOST_SCORE, SCALE_EXCESS
from alsh.kernels.search.routing import MIN_LENGTH, MIN_LENGTH_SHARE, OPEN
from alsh.kernels.search.weights import DITHERED_UNIT, SURE_SHARE

_TINY = 1e-12  # in the units of estimates, where a query has length 32,000 and an item about 1
_MIN_SLOPE = 0.02  # of estimates on true products; under it the codes say nothing to this query
_MIN_NOISE = 0.05  # of the spread, for the rounding of the columns, which the gauges do not see
# An unlike query's blocks go by their base plus so many deviations, and their odds double so many
# times for each usual deviation.
_DEVIATIONS, _DOUBLINGS = 2.0, 2.5


@dataclass(frozen=True)
class Admitted:
    """Each slot's row, or -1 if it may not be returned; and the `share` of the items that may."""

    rows: Tensor
    share: float


@dataclass(frozen=True)
class Projected:
    """A row of each for each query. A true score is `shift + factor * estimate`.

    `weights` and `terms` are those of `kernels.scan`. For each block, `bases` has the product with
    its centre, and `priorities` log2 of its odds, or minus infinity once it has nothing to offer.
    `radius` times a block's radius, above its base, bounds those of its items that must be bounded.
    """

    shift: Tensor
    factor: Tensor
    weights: Tensor
    terms: Tensor
    bases: Tensor
    priorities: Tensor
    radius: Tensor
    spread: Tensor
    noise: Tensor
    unlikeness: Tensor


class Codes:
    """A copy of what a scanner reads, with the same slots. Its sketches and lists stay behind."""

    def __init__(self, scanner: Scanner, items: Items) -> None:
        layout, blocks, device = scanner.layout, scanner.blocks, items.device
        space, level, every = layout.space, layout.routes.blocks, slice(blocks.count)

        def columns(projection: Projection, numbers: range | np.ndarray) -> Tensor:
            rows = projection_columns(projection, np.asarray(numbers), space.size)
            return put(rows, device, torch.float64).T

        self.count, self._metric, self._proof = blocks.count, space.metric, layout.proof
        self.planes = put(blocks.codes.planes[every].view(np.int32), device)
        self.scales, self.errors = (
            put(blocks.scales(every), device),
            put(blocks.errors(every), device),
        )
        used, rows = blocks.used(every), np.full((blocks.count, BLOCK), -1, np.int32)
        rows[used] = items.places[blocks.codes.rows[every][used]]
        self.everything = Admitted(put(rows, device), 1.0)

        self._origin, self._gains = put(space.origin, device), put(space.gains, device)
        self._decoder = columns(layout.decoder, range(blocks.bits))
        cells, homes = np.unique(blocks.cells[every], return_inverse=True)
        self._centres, self._homes = columns(layout.routes.centres, cells), put(homes, device)
        own = np.unique(level.names, return_index=True)[1]  # the level repeats some blocks
        self._slopes, self._pulls, self._biases, self._spreads, self._reaches = (
            put(one[own], device, torch.float32)
            for one in (level.slopes, level.pulls, level.biases, level.scales, level.radii)
        )
        radii = level.radii[own] if level.bounded else np.full(blocks.count, -np.inf)
        radii[layout.codes.misfits // BLOCK] = np.inf  # so that their blocks are always visited
        self.radii = put(radii, device, torch.float32)
        self.typical, self.bounded = float(level.typical), bool((radii >= 0).any())
        if self._proof.certified:
            self._dither = put(self._proof.dither[: blocks.bits], device)
            self._lifts = put(self._proof.base * layout.codes.extremes[every, 3], device).float()
        else:
            gauges = layout.gauges
            self._gauges = columns(gauges.projection, range(3 * PANEL))
            self._offsets, self._ranges = put(gauges.offsets, device), gauges.ranges.tolist()
            self._error_ratio = float(gauges.error_ratio)

    def admitted(self, flags: Tensor, share: float) -> Admitted:
        """The slots that have these flags."""
        return Admitted(self.everything.rows.where(flags, -1), share)

    def project(self, queries: Tensor, admitted: Admitted, effort: Effort) -> Projected:
        """For `prepared` queries. Each one's own number is a column, to broadcast over blocks."""
        rounded, shift, factor = self._place(queries)
        weights, bases = rounded @ self._decoder, (rounded @ self._centres).float()[:, self._homes]
        length, proof = weights.norm(dim=1, keepdim=True), self._proof
        if proof.certified:
            sure = (length - proof.length).maximum(SURE_SHARE * length)
            unit = (DITHERED_UNIT * sure / weights.shape[1] ** 0.5).clamp(min=1e-30)
            weights = (weights / unit + self._dither).floor()  # whole, so float16 is exact
            spread = noise = radius = length + proof.length
            padding, unlikeness = torch.full_like(length, proof.padding), torch.ones_like(length)
            shift = shift + self._rounding(queries, shift, factor)
        else:
            slope, spread, noise, unlikeness = self._gauge(rounded @ self._gauges)
            peak = weights.abs().amax(1, keepdim=True).clamp(min=1e-30)
            weights, unit = weights / peak, peak / slope
            padding, radius = torch.zeros_like(length), torch.full_like(length, LENGTH)
        slack = noise * (effort.like.slack + unlikeness * (effort.unlike.slack - effort.like.slack))
        terms = torch.cat([unit, padding, slack], 1).float()
        radius, spread, noise, unlikeness = (
            one.float() for one in (radius, spread, noise, unlikeness)
        )
        priorities = self._rate(bases, admitted, length.float(), spread, unlikeness)
        return Projected(
            shift,
            factor,
            weights.half(),
            terms,
            bases,
            priorities,
            radius,
            spread,
            noise,
            unlikeness,
        )

    def likely_scores(self, asked: Projected) -> Tensor:
        """For each unlike query, the highest score that many items of an open block would reach."""
        unlike = asked.unlikeness
        reach = asked.spread * (unlike * self._reaches - (1 - unlike) * self.typical)
        counts = (asked.priorities > -torch.inf) & (unlike > 0)
        return (asked.bases + reach).where(counts & (not self._proof.certified), -torch.inf).amax(1)

    def scan_bases(self, asked: Projected, blocks: Tensor, threshold: Tensor) -> Tensor:
        """The bases of each query's `blocks`, which under a proof are those of `proven_base`."""
        bases = asked.bases.gather(1, blocks)
        if not self._proof.certified:
            return bases
        reach = asked.radius * self.radii[blocks]
        shortfall = (bases - threshold).minimum(reach).clamp(min=0)
        raised = bases + self._lifts[blocks] + SCALE_EXCESS * shortfall
        return raised.where(reach < torch.inf, torch.inf)

    def _rounding(self, queries: Tensor, shift: Tensor, factor: Tensor) -> Tensor:
        """What `prove` allows for the rounding of a true score."""
        if self._metric == COSINE:
            sizes = torch.ones_like(shift)
        else:
            sizes = (
                shift.abs() if self._metric == L2 else queries.abs() @ self._origin.abs()[:, None]
            )
        return self._proof.score * sizes + LOST_ESTIMATE * factor + LOST_SCORE

    def _place(self, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `round_query` gives: the rounded places, and the shift and the factor."""
        origin = self._origin[: queries.shape[1]]
        if self._metric == L2:
            queries = queries - origin
            shift, factor = 2 * self._origin[-1] - queries.square().sum(1, keepdim=True), 2
            queries = torch.cat([queries, torch.ones_like(shift)], 1)
        else:
            shift, factor = queries @ origin[:, None], 1
        places = queries / self._gains
        lengths = places.norm(dim=1, keepdim=True)
        scales = LENGTH / lengths.where(lengths > 0, LENGTH)
        return (places * scales).round(), shift, factor / scales

    def _gauge(self, products: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What `gauge` measures: the slope of estimates, the spread, the noise and unlikeness."""
        true, decoded, likeness = products.split(PANEL, 1)
        along = likeness[:, :1] / LENGTH
        across = (likeness / LENGTH - self._offsets)[:, 1:].square().sum(1, keepdim=True).log2()
        low, high, narrow, wide = self._ranges
        beyond = torch.maximum(low - along, along - high) / max((high - low) / 2, 1e-6)
        unlikeness = beyond.maximum(narrow - across).maximum(across - wide).clamp(0, 1)
        square, cross = ((true * one).mean(1, keepdim=True) for one in (true, decoded))
        spread = (square.sqrt() * self._error_ratio).clamp(min=_TINY)
        slope = 1 + unlikeness * ((cross / square).where(square > 0, 1).clamp(_MIN_SLOPE, 1) - 1)
        errors = (decoded - slope * true).square().mean(1, keepdim=True)
        return (
            slope,
            spread,
            (errors + _MIN_NOISE**2 * square).sqrt().clamp(min=_TINY) / slope,
            unlikeness,
        )

    def _rate(
        self, bases: Tensor, admitted: Admitted, length: Tensor, spread: Tensor, unlikeness: Tensor
    ) -> Tensor:
        """The fitted priorities for a like query, and plain ones for an unlike one."""
        best, fills = bases.amax(1, keepdim=True), (admitted.rows >= 0).float().mean(1)
        length = length.maximum(MIN_LENGTH_SHARE * best.abs()).clamp(min=MIN_LENGTH)
        fitted = (self._slopes * bases + self._pulls * best) / length + self._biases
        plain = ((bases - best) / spread + _DEVIATIONS * self._spreads) * (
            _DOUBLINGS / self.typical
        )
        priorities = fitted.lerp(plain, unlikeness).nan_to_num().clamp(OPEN, -OPEN)
        return priorities + fills.log2()
