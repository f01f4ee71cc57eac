"""The quantizer: from an item to its code, and from a query to a weight for each bit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from alsh.codes.vector.residuals import ResidualCode
from alsh.index.data.blocks import (
    MIN_SCALE,
    MISFIT,
    Blocks,
    Encoded,
    lengthen,
    shorten,
    shorten_upwards,
)
from alsh.index.data.store import VectorStore
from alsh.index.model.centres import Centres
from alsh.index.model.projection import multiply
from alsh.index.model.space import item_places, query_directions
from alsh.index.model.subspace import Subspace
from alsh.kernels.common.projection import Projection, Space
from alsh.kernels.common.scoring import INNER_PRODUCT
from alsh.kernels.search.layout import Proof
from alsh.kernels.search.routing import MIN_LENGTH, MIN_LENGTH_SHARE
from alsh.support.arrays import Cells, Matrix, Packed, Reals, Rows, Vectors
from alsh.support.products import product
from alsh.support.threads import map_spans

_SPAN = 1024  # items encoded at a time, whose products then stay in cache
# An item is a misfit if the ratio of its error to its scale is above the median by the factor of
# the upper decile to this power, within limits; or if its error is so many times its residual. On
# ten real sets next to no item is, and every item of a topic in directions that the fit lacked.
_MISFIT_POWER, _MISFIT_FACTORS, _MISFIT_LENGTHS = 4, (1.6, 4.0), 2.0
# No calibration has seen an item that was added since. It is a misfit from a lower power on, if it
# is also beyond this quantile of the fit's items. That tells most of a new topic from ordinary
# items.
_NEW_SHARE, _NEW_QUANTILE = 0.4, 0.997  # the share is of the way from high to misfit
# Items that are coded worse than usual share their errors with their topic, and so with the queries
# that seek them. From the upper decile on an error counts more, up to this much for a near-misfit.
_WORST_WEIGHT = 3
# Many copies of one item differ from their centre only by its rounding, which no code fits.
_SMALL_SHARE = 0.1  # of the upper decile of the residuals' lengths
_SCALE_ROOM = 1.25  # times the greatest scale of the fit, that the router still rates well
# Even a perfect code's estimate errs by about this share, since a query's weights are rounded.
_LEAST_ERROR = 0.1
_NO_PROOF = Proof(False, np.empty(0, np.float32), 0, 0, 0, 0, 0)


_UNKNOWN = 1e30
_EQUAL_LENGTHS = 1 + 4e-6  # the greatest ratio of lengths that differ only by rounding


class Limits(NamedTuple):
    """Ratios of an error to its scale: one that is `high`, that of a `misfit`, and that of a misfit
    among `new` items. `length` is the ratio of a misfit's error to its residual's length. The
    router has seen no item beyond the `scale`, so such an item is a misfit too. If the fit's
    vectors were equally long, so is one that is longer than their `longest`. A residual shorter
    than `small` is none, however it is coded: the item is as good as its centre."""

    high: float
    misfit: float
    new: float
    length: float
    scale: float = 1e100
    longest: float = _UNKNOWN
    small: float = 0.0


NO_LIMITS = Limits(1e100, 1e101, 1e101, 1e100)


def lengths_of(rows: Matrix) -> Reals:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


@dataclass(frozen=True)
class Quantizer(ABC):
    """Cells are found in the `subspace`. `projection` gives a whole query its weights."""

    space: Space
    subspace: Subspace
    projection: Projection

    @property
    @abstractmethod
    def bits(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @property
    def proof(self) -> Proof:
        return _NO_PROOF

    @property
    def longest(self) -> float:
        """No vector is longer than this, unless it is a misfit."""
        return _UNKNOWN

    def for_new_items(self) -> "Quantizer":
        """The quantizer of items that are added between two calibrations."""
        return self

    def covering(self, scales: Reals) -> "Quantizer":
        """The quantizer of an index that is fitted to items of these scales."""
        return self

    @abstractmethod
    def _code(self, residuals: Vectors) -> tuple[Packed, Reals, Reals]:
        """The codes, scales and errors of some residuals."""

    def _are_too_long(self, vectors: Vectors) -> Reals | slice:
        most = self.longest * _EQUAL_LENGTHS**0.5  # which allows for rounding
        return lengths_of(vectors) > most if self.longest < _UNKNOWN else slice(0)

    def bases(self, queries: Vectors, centres: Centres) -> Matrix:
        """Queries' products with the centres, in lengths of their weights."""
        directions = query_directions(self.space, queries)
        weights = multiply(self.projection, directions)
        bases = multiply(centres.projection, directions)[:, : len(centres)]
        least = np.maximum(MIN_LENGTH_SHARE * np.abs(bases).max(axis=1), MIN_LENGTH)
        return bases / np.maximum(lengths_of(weights), least)[:, None]

    def residuals(
        self, vectors: Vectors, centres: Centres, cells: Cells | None = None
    ) -> tuple[Cells, Vectors]:
        """The vectors' `cells`, by default the nearest, and their places less those cells'
        centres."""
        places = item_places(self.space, vectors)
        cells = centres.nearest(places, self.subspace) if cells is None else cells
        places -= centres.rows(cells, self.space.size)
        return cells, places

    def encode(
        self, vectors: VectorStore, centres: Centres, threads: int, cells: Cells | None = None
    ) -> Encoded:
        """The codes of the vectors' `residuals`, with scales and errors as blocks keep them."""

        def encode(start: int, stop: int) -> Encoded:
            some = None if cells is None else cells[start:stop]
            read = vectors.read(slice(start, stop))
            chosen, residuals = self.residuals(read, centres, some)
            codes, scales, errors = self._code(residuals)
            errors[self._are_too_long(read)] = MISFIT
            return Encoded(
                chosen, codes, lengthen(shorten(scales)), lengthen(shorten_upwards(errors))
            )

        return Encoded.joined(map_spans(encode, len(vectors), _SPAN, threads) or [encode(0, 0)])


@dataclass(frozen=True)
class FittedQuantizer(Quantizer):
    """`code` works in the subspace, and `projection` is its decoder.

    A residual beyond the `limits` is a misfit: its code says too little about it to rule it out.
    """

    code: ResidualCode
    limits: Limits = NO_LIMITS

    @property
    def bits(self) -> int:
        return len(self.code.decoder)

    @property
    def nbytes(self) -> int:
        code = self.code
        arrays = code.metric, code.encoder, code.decoder, code.gram, self.subspace.basis
        return sum(array.nbytes for array in (*arrays, self.projection.panels))

    @property
    def longest(self) -> float:
        return self.limits.longest

    def decode(self, codes: Packed) -> Vectors:
        """What codes stand for, at scale 1."""
        return self.subspace.expand(self._signs(codes) @ self.code.decoder)

    def _signs(self, codes: Packed) -> Matrix:
        return 2 * np.unpackbits(codes, axis=1, count=self.bits).astype(np.float32) - 1

    def _code(self, residuals: Vectors) -> tuple[Packed, Reals, Reals]:
        reduced = self.subspace.reduce(residuals)
        signs, scales = self.code.encode(reduced, self._outside(residuals, reduced))
        errors = self._errors(residuals, reduced, signs, scales)
        return np.packbits(signs > 0, axis=1), scales, errors

    def _outside(self, residuals: Vectors, reduced: Vectors) -> Reals | float:
        """The squared lengths of what the subspace leaves out."""
        if not self.subspace.basis.size:
            return 0.0
        return np.maximum(lengths_of(residuals) ** 2 - lengths_of(reduced) ** 2, 0)

    def for_new_items(self) -> "FittedQuantizer":
        return replace(self, limits=self.limits._replace(misfit=self.limits.new))

    def covering(self, scales: Reals) -> "FittedQuantizer":
        return replace(self, limits=self.limits._replace(scale=_SCALE_ROOM * float(scales.max())))

    def judge(self, vectors: VectorStore, centres: Centres, blocks: Blocks, rows: Rows) -> None:
        """Measure the errors of some rows afresh, and write them to their blocks."""
        cells, codes, scales, _ = blocks.encoded(rows)
        residuals = self.residuals(read := vectors.read(rows), centres, cells)[1]
        reduced, signs = self.subspace.reduce(residuals), self._signs(codes)
        errors = self._errors(residuals, reduced, signs, scales)
        errors[self._are_too_long(read)] = MISFIT
        blocks.codes.errors.reshape(-1)[blocks.slots[rows]] = shorten_upwards(errors)

    def _errors(self, residuals: Vectors, reduced: Vectors, signs: Matrix, scales: Reals) -> Reals:
        lengths = lengths_of(residuals)
        errors = lengths_of(reduced - scales[:, None] * product(signs, self.code.decoder))
        errors = np.sqrt(errors**2 + self._outside(residuals, reduced))
        high, misfit, _, length, scale, _, small = self.limits
        errors = np.maximum(errors, _LEAST_ERROR * np.linalg.norm(self.code.decoder) * scales)
        ratios = np.maximum(errors, MIN_SCALE).astype(float) / np.maximum(scales, MIN_SCALE)
        excess = np.maximum(np.log(ratios / high) / np.log(misfit / high), 0)
        misfits = (excess > 1) | (errors.astype(float) / length > np.maximum(lengths, MIN_SCALE))
        misfits = (misfits | (scales.astype(float) > scale)) & (lengths >= small)
        return np.where(misfits, MISFIT, errors * (1 + (_WORST_WEIGHT - 1) * excess.clip(max=1)))

    def limited(self, vectors: Vectors, residuals: Vectors) -> "FittedQuantizer":
        """This quantizer, with the limits that random items and their residuals call for."""
        lengths = lengths_of(residuals)
        _, scales, errors = replace(self, limits=NO_LIMITS)._code(residuals)
        if not (coded := (scales > MIN_SCALE) & (lengths > MIN_SCALE)).any():
            return replace(self, limits=Limits(1.0, *_MISFIT_FACTORS[:1] * 2, _MISFIT_LENGTHS))
        ratios = errors[coded].astype(float) / np.stack([scales[coded], lengths[coded]])
        usual, high = np.maximum(np.quantile(ratios, [0.5, 0.9], axis=1), MIN_SCALE)
        misfit = usual * np.clip(np.minimum(high / usual, 10) ** _MISFIT_POWER, *_MISFIT_FACTORS)
        least, most = min(high[0], misfit[0] / 1.4), misfit[0]
        new = max(least * (most / least) ** _NEW_SHARE, np.quantile(ratios[0], _NEW_QUANTILE))
        small = _SMALL_SHARE * float(np.quantile(lengths, 0.9))
        limits = least, most, min(new, most), max(misfit[1], _MISFIT_LENGTHS)
        fitted = Limits(*map(float, limits))._replace(longest=self._longest(vectors), small=small)
        return replace(self, limits=fitted)

    def _longest(self, vectors: Vectors) -> float:
        lengths = lengths_of(vectors).astype(float)
        equal = 0 < lengths.max() < _EQUAL_LENGTHS * lengths.min()
        known = equal and self.space.metric == INNER_PRODUCT
        return lengths.max() if known else _UNKNOWN
