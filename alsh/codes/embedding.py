"""Binary codes for the rows and columns of a matrix, whose Hamming distances estimate it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from alsh.codes.matrix.annealing import anneal
from alsh.codes.matrix.unseen import fit_rows
from alsh.codes.packed import MAX_BITS as MAX_SEARCHED_BITS
from alsh.factor.units import in_units
from alsh.kernels.build.signs import pack_signs
from alsh.support.archive import Archive
from alsh.support.checks import (
    Array,
    as_array,
    as_flag,
    as_integer,
    as_matched,
    as_matrix,
    as_named,
    readonly,
)
from alsh.support.frames import Names, columns_as_rows
from alsh.support.saving import Contents, Saveable
from alsh.support.threads import serial_blas

MAX_BITS = 1 << 24
MAX_GOAL = 1e6  # times alpha; a code reaches 1, and much more would overflow float32 in the fit


@dataclass(frozen=True, eq=False)
class Embedding(Saveable):
    """One packed code for each row and column: uint8, in `numpy.packbits` order, padded with 0.

    Entry (i, j) is estimated as `alpha * (1 - 2 * hamming / bits) - theta`. Since alpha is never
    negative, the nearest codes in a `HammingIndex` are the entries with the largest estimates.
    """

    _KIND = "Embedding"
    _LAZY = ("row_codes", "column_codes")

    row_codes: Array = field(repr=False)
    column_codes: Array = field(repr=False)
    bits: int
    alpha: float
    theta: float
    _names: Names = field(default=None, repr=False, kw_only=True)  # of a data frame's columns

    def estimate(self) -> Array:
        """The whole matrix, as the codes tell it."""
        agreement = np.zeros((len(self.row_codes), len(self.column_codes)))
        step = _bits_at_once(sum(agreement.shape))
        for start in range(0, self.bits, step):
            rows, columns = (
                _signs(codes[:, start // 8 :], min(step, self.bits - start))
                for codes in (self.row_codes, self.column_codes)
            )
            agreement += rows @ columns.T
        return self.alpha * (agreement / self.bits) - self.theta

    def encode_rows(self, similarities: Any) -> Array:
        """Codes for unseen rows, to search `column_codes` with.

        `similarities` has shape (rows, columns), or (columns,) for one code. NaN is unknown, and is
        inferred from how the embedding's own rows vary. The codes are fitted, as those of `embed`
        are, so they are not unbiased even where the embedding's are.
        """
        array = as_matched(similarities, "similarities", self._names)
        single = array.ndim == 1 and len(array) > 0
        shape = {"dimensions": len(self.column_codes), "empty": True}
        values, known = _as_partial(array[None] if single else array, "similarities", **shape)
        _require_some_known(known, "similarities", "row")
        if self.bits > MAX_SEARCHED_BITS:
            raise ValueError(
                f"the embedding has {self.bits:,} bits; expected at most {MAX_SEARCHED_BITS:,}, "
                "as for HammingIndex"
            )
        with np.errstate(over="ignore"):
            agreement = np.clip((values + self.theta) / (self.alpha or 1), -MAX_GOAL, MAX_GOAL)
        rows, columns = (_signs(codes, self.bits) for codes in (self.row_codes, self.column_codes))
        with serial_blas():
            codes = _pack(fit_rows(np.where(known, self.bits * agreement, np.nan), rows, columns))
        return codes[0] if single else codes

    def _to_archive(self) -> Contents:
        fields: dict[str, object] = {"bits": self.bits, "alpha": self.alpha, "theta": self.theta}
        fields |= {"columns": self._names} if self._names else {}
        return fields, {"row_codes": self.row_codes, "column_codes": self.column_codes}

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        bits = archive.integer("bits", 1, MAX_BITS)
        rows, columns = (archive.array(n, np.uint8, (None, (bits + 7) // 8)) for n in cls._LAZY)
        archive.require(len(rows) and len(columns), "it has no codes")
        alpha, theta = archive.real("alpha", 0), archive.real("theta")
        return cls(rows, columns, bits, alpha, theta, _names=archive.names("columns", len(columns)))


def embed(sim: Any, bits: int, *, symmetric: bool = False, seed: int = 0) -> Embedding:
    """Codes of `bits` bits for a matrix, with alpha and theta, chosen for the least squared error.

    Short codes come out far more accurate than those that `hash_family` samples, but they are a
    local optimum for this matrix: their estimates are neither unbiased nor independent.
    `symmetric` gives row i and column i of a square matrix the same code, for comparison.

    NaN marks an unknown entry, which counts for nothing. Each row and column needs a known one.
    """
    symmetric = as_flag(symmetric, "symmetric")
    sim, names = as_named(columns_as_rows(sim) if symmetric else sim, "sim")
    values, known = _as_partial(sim, "sim")
    units = in_units(np.where(known, values, values.flat[known.argmax()]), True)
    bits = as_integer(bits, "bits", most=MAX_BITS)
    generator = np.random.default_rng(as_integer(seed, "seed", least=0))
    shape = units.matrix.shape
    if symmetric and shape[0] != shape[1]:
        raise ValueError(f"sim has shape {shape}; expected a square matrix, as symmetric=True")
    reached = known | known.T if symmetric else known
    _require_some_known(reached, "sim", "row")
    _require_some_known(reached.T, "sim", "column")
    with serial_blas():
        rows, columns, alpha, theta = anneal(units.matrix, known, bits, symmetric, generator)
    alpha, theta = units.scale * alpha, units.theta(theta)
    return Embedding(_pack(rows), _pack(columns), bits, alpha, theta, _names=names)


def draw_codes(
    draw: Callable[[np.random.Generator, int], Array],
    shape: tuple[int, int],
    alpha: float,
    theta: float,
    bits: Any,
    seed: Any,
) -> Embedding:
    """Sample a family. `draw(generator, count)` gives that many signs for rows, then columns."""
    bits = as_integer(bits, "bits", most=MAX_BITS)
    generator = np.random.default_rng(as_integer(seed, "seed", least=0))
    step = _bits_at_once(sum(shape))
    with serial_blas():
        pieces = [_pack(draw(generator, min(step, bits - start))) for start in range(0, bits, step)]
    rows, columns = np.split(np.hstack(pieces), [shape[0]])
    return Embedding(rows, columns, bits, alpha, theta)


def _as_partial(value: Any, name: str, **shape: Any) -> tuple[Array, Array]:
    """`value` as a checked matrix with 0 for NaN, and which of its entries are known."""
    array = as_array(value, name)
    known = ~np.isnan(array)
    matrix = as_matrix(np.where(known, array, 0), name, dtype=np.float64, **shape)
    return matrix, known.reshape(matrix.shape)


def _require_some_known(known: Array, name: str, line: str) -> None:
    if len(blank := np.flatnonzero(~known.any(axis=1))):
        raise ValueError(f"{name} has only NaN in {line} {blank[0]}; expected a known entry")


def _signs(codes: Array, bits: int) -> Array:
    return np.unpackbits(codes, axis=1, count=bits) * np.float32(2) - 1


def _pack(values: Array) -> Array:
    return pack_signs(readonly(values.astype(np.float32, copy=False)))


def _bits_at_once(codes: int) -> int:
    """A whole number of bytes that keeps the unpacked codes to a few megabytes."""
    return 8 * max(8, (1 << 17) // codes)
