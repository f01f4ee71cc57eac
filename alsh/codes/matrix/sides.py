"""The rows, or the columns, of a rounded factorization: from unseen input to factors and codes."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from alsh.factor.algebra import squares, svd
from alsh.factor.span import Span
from alsh.kernels.fitting.rounding import COLUMNS, cut_rows, in_panels, map_rows, plane_panels
from alsh.support.archive import Archive
from alsh.support.checks import Array, as_matched, as_matrix, readonly
from alsh.support.frames import Names
from alsh.support.lazy import cached_property
from alsh.support.saving import Contents
from alsh.support.threads import map_spans, serial_blas

# The share by which a row may miss the span, or exceed the length: well above float32's rounding,
# and far below what 65,536 bits can tell.
TOLERANCE = 2e-5
_VALUES_AT_ONCE, _PRODUCTS_AT_ONCE = 1 << 18, 1 << 28  # in one span of rows


class InputMap(NamedTuple):
    """An input x within the `span` has the factor `x @ linear`. `names` are its coordinates'."""

    linear: Array
    span: Span
    names: Names


@dataclass(frozen=True, eq=False)
class Side:
    """Input is moved by `shift` and mapped to a factor, which is padded to the length `radius`.

    That is `headroom` times the longest seen. The last row of `planes` is for the padding.
    """

    inputs: InputMap
    shift: float
    radius: float
    headroom: float
    planes: Array

    @cached_property
    def _cuts(self) -> Array:
        return readonly(plane_panels(self.planes))

    @cached_property
    def _map(self) -> Array:
        return readonly(in_panels(self.inputs.linear, COLUMNS))

    def codes(self, factors: Array, threads: int) -> Array:
        """The codes of factors that are no longer than `radius`."""
        codes = self._empty_codes(len(factors))

        def cut(start: int, stop: int) -> None:
            self._cut(factors[start:stop], codes[start:stop])

        map_spans(cut, len(factors), self._rows_at_once(), threads)
        return codes

    def encode(self, value: Any, threads: int) -> Array:
        """The codes of a caller's unseen input: a matrix, or one row."""
        array = as_matched(value, "new", self.inputs.names)
        single, (size, rank) = array.ndim == 1 and len(array) > 0, self.inputs.linear.shape
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        rows = as_matrix(
            array[None] if single else array, "new", dimensions=size, dtype=dtype, empty=True
        )
        codes, lengths = self._empty_codes(len(rows)), np.empty(len(rows))

        def encode(start: int, stop: int) -> None:
            mapped = np.empty((stop - start, COLUMNS * len(self._map)))
            with np.errstate(over="ignore", invalid="ignore"):  # such rows are refused
                shifted = readonly(rows[start:stop] + np.float64(self.shift))
                _require_in_span(self.inputs.span.misses(shifted), start)
                map_rows(shifted, self._map, mapped)
                lengths[start:stop] = np.sqrt(squares(mapped[:, :rank] / (self.radius or 1)))
                self._cut(mapped[:, :rank], codes[start:stop])

        with serial_blas():
            map_spans(encode, len(rows), self._rows_at_once(), threads)
        self._require_short(lengths)
        return codes[0] if single else codes

    def _require_short(self, lengths: Array) -> None:
        """`lengths` are shares of the radius. The remedy for the longest serves them all."""
        if len(lengths) and not (longest := lengths.max()) <= 1 + TOLERANCE:
            needed = longest * self.headroom
            raise ValueError(
                f"new has a factor {needed:.4g} times as long as any seen in row "
                f"{lengths.argmax()}; expected at most {self.headroom:g} times (round again with "
                f"headroom={1.001 * needed:.4g} or more)"
            )

    def _cut(self, factors: Array, codes: Array) -> None:
        """A power of two brings the factors into float32's range, and rounds nothing."""
        radius, exponent = np.frexp(self.radius or 1.0)
        scaled = np.empty(factors.shape, np.float32)
        np.multiply(factors, np.ldexp(1.0, -exponent), out=scaled, dtype=np.float64)
        cut_rows(readonly(scaled), float(radius), self._cuts, codes)

    def _empty_codes(self, count: int) -> Array:
        return np.empty((count, (self.planes.shape[1] + 7) // 8), np.uint8)

    def _rows_at_once(self) -> int:
        linear = self.inputs.linear
        products = self.planes.size + linear.size
        return 4 + min(_VALUES_AT_ONCE // max(linear.shape), _PRODUCTS_AT_ONCE // products)

    def contents(self, side: str) -> Contents:
        """What `from_archive` needs, besides the shift and the headroom."""
        linear, span, names = self.inputs
        arrays = {"linear": linear, **span._asdict(), "planes": self.planes}
        fields = {f"{side}_radius": self.radius, f"{side}_names": names}
        return fields, {f"{side}_{name}": array for name, array in arrays.items()}

    @classmethod
    def from_archive(cls, archive: Archive, side: str, shift: float, headroom: float) -> Self:
        def reals(name: str, *shape: int | None) -> Array:
            return archive.array(f"{side}_{name}", np.float64, shape, finite=True)

        size, rank = (linear := reals("linear", None, None)).shape
        span = Span(reals("scales", size), reals("basis", size, None))
        archive.require(linear.size and (span.scales > 0).all(), "a map is empty, or has no scale")
        planes = archive.array(f"{side}_planes", np.float32, (rank + 1, None), finite=True)
        inputs = InputMap(linear, span, archive.names(f"{side}_names", size))
        return cls(inputs, shift, archive.real(f"{side}_radius", 0), headroom, planes)


def longest_row(factors: Array) -> float:
    """The length of the longest, summed in float64."""
    return float(np.sqrt(np.einsum("ij,ij->i", factors, factors, dtype=np.float64).max()))


def least_squares(others: Array, length: float, largest: float) -> tuple[Array, Span]:
    """The map from a factor's products with the `others` to the shortest factor that has them.

    None of the `others` is longer than `length`, and no product is above `largest`, by which the
    span measures them. A direction that no product needs would only magnify the input's rounding.
    """
    left, values, right = svd(others.astype(np.float64, copy=False))
    kept = values > TOLERANCE / 2 * length
    span = Span(np.full(len(others), largest or np.finfo(np.float64).tiny), left[:, kept])
    return (span.basis / values[kept]) @ right[kept], span


def _require_in_span(misses: Array, first_row: int) -> None:
    if len(rows := np.flatnonzero(~(misses <= TOLERANCE))):
        raise ValueError(
            f"new lies outside the span of the factorization's input in row {first_row + rows[0]}, "
            "so no factor keeps its products; expected a row in that span (factorize again, with "
            "rows like it)"
        )
