"""Any max-norm factorization, rounded by random hyperplanes to codes with exact intervals."""

from typing import Any, Self

import numpy as np
from scipy.special import betaincinv

from alsh.codes.matrix.sides import TOLERANCE, InputMap, Side, least_squares, longest_row
from alsh.codes.packed import MAX_BITS, NO_DISTANCE
from alsh.factor.records import Factorization, ProductFactorization
from alsh.factor.span import Span
from alsh.support.archive import Archive
from alsh.support.checks import Array, as_array, as_fraction, as_integer, as_matrix, as_number
from alsh.support.resources import usable_memory
from alsh.support.saving import Contents, Saveable
from alsh.support.sealed import Sealed
from alsh.support.threads import serial_blas, thread_count

MAX_HEADROOM = 1e6
# Callers often draw their data from the same seed, and the hyperplanes must be independent of it.
_STREAM = 0x726F756E


class FactorCodes(Saveable, Sealed):
    """Packed codes for the rows and columns of a factorization. `round_factors` makes them.

    The Hamming distance of row i and column j is binomial over the seed: each of the `bits` bits
    differs with probability `arccos((sim[i, j] + theta) / scale) / π`. So the nearest codes in a
    `HammingIndex` are the entries with the largest estimates.
    """

    _KIND = "FactorCodes"
    _LAZY = ("row_codes", "column_codes")

    def __init__(self, rows: Side, columns: Side, row_codes: Array, column_codes: Array) -> None:
        self._rows, self._columns = rows, columns
        self._row_codes, self._column_codes = row_codes, column_codes

    @property
    def row_codes(self) -> Array:
        """A row of uint8 for each row of U, in the order of `numpy.packbits`."""
        return self._row_codes

    @property
    def column_codes(self) -> Array:
        """The same for each row of V."""
        return self._column_codes

    @property
    def bits(self) -> int:
        """The length of a code."""
        return self._rows.planes.shape[1]

    @property
    def scale(self) -> float:
        """The factorization's `upper` times `headroom` squared. Errors are in proportion to it."""
        return self._rows.radius * self._columns.radius

    @property
    def theta(self) -> float:
        """The factorization's shift."""
        return self._rows.shift

    def __repr__(self) -> str:
        return (
            f"<FactorCodes of {len(self._row_codes):,} rows and {len(self._column_codes):,} "
            f"columns: {self.bits:,} bits, scale {self.scale:.4g}>"
        )

    def encode_rows(self, new: Any, *, threads: int | None = None) -> Array:
        """Codes for unseen rows, or for one, with the guarantee of those that were seen.

        After `factorize_product`, `new` is queries. After `factorize`, it is each new row's
        similarities to all the columns. A row outside the span of those seen, or with a factor
        longer than `headroom` allows, raises `ValueError`.
        """
        return self._rows.encode(new, thread_count(threads))

    def encode_columns(self, new: Any, *, threads: int | None = None) -> Array:
        """As `encode_rows`, for items, or for each new column's similarities to all the rows."""
        return self._columns.encode(new, thread_count(threads))

    def estimate(self, distances: Any) -> Array:
        """The similarity that each Hamming distance makes likeliest, in an array of their shape.

        It is slightly biased, by at most about `1.3 * scale / bits`. A search's missing place
        gives NaN.
        """
        counts, places = self._as_distances(distances)
        return self._similarity(counts / self.bits)[places]

    def interval(self, distances: Any, confidence: float = 0.95) -> tuple[Array, Array]:
        """Bounds that hold each pair's similarity with at least this probability over the seed.

        They are Clopper and Pearson's. The pair must be chosen without sight of the codes. For the
        results of a search among n columns, pass `1 - failure / n`, which covers all n at once.
        """
        counts, places = self._as_distances(distances)
        tail = (1 - as_fraction(confidence, "confidence")) / 2

        def least_chance(count: Array) -> Array:
            return np.where(count == 0, 0, betaincinv(count, self.bits - count + 1, tail))

        # An unseen row may be off by the tolerance, in its span and in its length.
        margin = 2 * TOLERANCE * self.scale
        low = self._similarity(1 - least_chance(self.bits - counts)) - margin
        return low[places], (self._similarity(least_chance(counts)) + margin)[places]

    def _similarity(self, chances: Array) -> Array:
        return self.scale * np.cos(np.pi * chances) - self.theta

    def _as_distances(self, value: Any) -> tuple[Array, Array]:
        """The distances that occur, with NaN for a missing one, and each entry's place there."""
        distances = as_array(value, "distances")
        if distances.size and distances.dtype.kind == "b":
            raise TypeError("distances has dtype bool; expected numbers of bits")
        missing = distances == NO_DISTANCE
        sound = missing | ((distances >= 0) & (distances <= self.bits))
        if distances.dtype.kind == "f":  # as pgvector gives them
            sound &= distances == np.floor(distances)
        if not sound.all():
            raise ValueError(
                f"distances has {distances[~sound].flat[0]}; expected whole numbers of bits, from "
                f"0 to {self.bits:,}"
            )
        places = np.where(missing, self.bits + 1, distances.astype(np.int64))
        occurs = np.bincount(places.ravel(), minlength=self.bits + 2) > 0
        counts = np.append(np.arange(self.bits + 1), np.nan)[occurs]
        return counts, (np.cumsum(occurs) - 1)[places]

    def _to_archive(self) -> Contents:
        rows, columns = self._rows.contents("row"), self._columns.contents("column")
        fields = {"theta": self.theta, "headroom": self._rows.headroom}
        codes = {"row_codes": self._row_codes, "column_codes": self._column_codes}
        return fields | rows[0] | columns[0], rows[1] | columns[1] | codes

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        theta, headroom = archive.real("theta"), archive.real("headroom", 1, MAX_HEADROOM)
        rows, columns = (Side.from_archive(archive, n, theta, headroom) for n in ("row", "column"))
        bits = rows.planes.shape[1]
        fits = rows.planes.shape == columns.planes.shape and 1 <= bits <= MAX_BITS
        archive.require(fits and rows.radius * columns.radius < np.inf, "its sizes are impossible")
        codes = (archive.array(name, np.uint8, (None, (bits + 7) // 8)) for name in cls._LAZY)
        return cls(rows, columns, *codes)


def round_factors(
    factorization: Factorization,
    bits: int,
    *,
    headroom: float = 1.0,
    seed: int = 0,
    threads: int | None = None,
) -> FactorCodes:
    """Round the U and V of `factorize` or `factorize_product` by `bits` random hyperplanes.

    Rows are padded to one length, and columns to another, in a coordinate of their own. The lengths
    are `headroom` times the longest of each side. More than 1 admits longer unseen rows, and
    widens the intervals by its square. The time is linear in the rows.
    """
    if not isinstance(factorization, Factorization):
        raise TypeError(
            f"factorization is a {type(factorization).__name__}; expected the result of factorize "
            "or factorize_product"
        )
    bits, threads = as_integer(bits, "bits", most=MAX_BITS), thread_count(threads)
    if not 1 <= (headroom := as_number(headroom, "headroom")) <= MAX_HEADROOM:
        raise ValueError(f"headroom is {headroom:g}; expected 1 to {MAX_HEADROOM:,.0f}")
    stream = np.random.SeedSequence(as_integer(seed, "seed", least=0), spawn_key=[_STREAM])
    dtype = np.result_type(factorization.U, factorization.V, np.float32)
    U = as_matrix(factorization.U, "U", dtype=dtype)
    V = as_matrix(factorization.V, "V", dimensions=U.shape[1], dtype=dtype)
    if (size := (len(U) + len(V)) * bits // 8) > usable_memory():
        raise ValueError(f"bits is {bits:,}, so the codes take {size:,} bytes; expected fewer")
    # Drawn bit by bit, so that a shorter code is the start of a longer one.
    normals = np.random.default_rng(stream).standard_normal((bits, U.shape[1] + 2), np.float32).T
    lengths = longest_row(U), longest_row(V)
    with serial_blas():
        maps = _input_maps(factorization, lengths)
    rows, columns = (
        Side(inputs, float(factorization.theta), headroom * length, headroom, planes)
        for inputs, length, planes in zip(
            maps, lengths, (normals[:-1], np.delete(normals, -2, axis=0)), strict=True
        )
    )
    return FactorCodes(rows, columns, rows.codes(U, threads), columns.codes(V, threads))


def _input_maps(found: Factorization, lengths: tuple[float, float]) -> tuple[InputMap, InputMap]:
    """How unseen rows, and unseen columns, get their factors."""
    if not isinstance(found, ProductFactorization):
        largest = lengths[0] * lengths[1]
        return (
            InputMap(*least_squares(found.V, lengths[1], largest), found._column_names),
            InputMap(*least_squares(found.U, lengths[0], largest), found._row_names),
        )
    # A pickle of 0.1.0 has no spans, but each contains the columns of the other side's map.
    query_span = found._query_span or Span.of(found.item_map.T)
    item_span = found._item_span or Span.of(found.query_map.T)
    return (
        InputMap(found.query_map, query_span, found._column_names),
        InputMap(found.item_map, item_span, found._column_names),
    )
