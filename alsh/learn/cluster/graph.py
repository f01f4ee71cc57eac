"""A similarity's known entries, and the signed graph that both kinds of clustering reduce to."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from alsh.kernels.fitting.agreement import Edges
from alsh.learn.inputs import refuse_entries, stored, tidy_sparse
from alsh.support.checks import Array, as_array, readonly

LARGEST = 1e290  # so that the sum of all entries is finite
MAX_NODES = 1 << 25


class Known(NamedTuple):
    """The known entries of a matrix, zeros included."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int]

    def agreement(self, row_labels: Array, column_labels: Array) -> float:
        """`Σ sim·K`, correctly rounded."""
        same = row_labels[self.rows] == column_labels[self.columns]
        return math.fsum(np.where(same, self.values, -self.values))


def unmasked(sim: Any) -> Any:
    """A masked array with NaN for its masked entries, and anything else as it is."""
    return np.ma.filled(sim.astype(float), np.nan) if isinstance(sim, np.ma.MaskedArray) else sim


def known_entries(sim: Any) -> Known:
    """Check a caller's `sim`. NaN is unknown, and so is what a sparse matrix does not store."""
    if not sparse.issparse(sim):
        sim = as_array(unmasked(sim), "sim")
    if sim.ndim != 2 or 0 in sim.shape or sum(sim.shape) > MAX_NODES:
        raise ValueError(
            f"sim has shape {sim.shape}; expected 2 dimensions, neither empty, with at most "
            f"{MAX_NODES:,} rows and columns together"
        )
    if sparse.issparse(sim):
        sim = tidy_sparse(sim, "sim")
    values = as_array(stored(sim), "sim").astype(np.float64, copy=False)
    refuse_entries(sim, np.abs(values) > LARGEST, "sim", f"NaN or values up to {LARGEST:g} in size")
    known = ~np.isnan(values)
    if not known.any():
        raise ValueError("sim has no known entry; expected at least one number that is not NaN")
    rows, columns = (
        (c[known] for c in sim.tocoo().coords) if sparse.issparse(sim) else known.nonzero()
    )
    return Known(rows.astype(np.int32), columns.astype(np.int32), values[known], sim.shape)


class Graph:
    """`Σ sim·K == 2**exponent * (diagonal + ⟨W, K⟩)`, with W symmetric and zero on its diagonal.

    In co-clustering the nodes are the rows and then the columns, which start at `offset`. In
    clustering row i and column i are one node, and `offset` is 0.
    """

    def __init__(self, known: Known, offset: int) -> None:
        self.offset, self.size = offset, offset + known.shape[1]
        self.exponent = math.frexp(np.abs(known.values).max())[1]
        self.values = np.ldexp(known.values, -self.exponent)
        self.firsts, self.seconds = known.rows, known.columns + np.int32(offset)
        loops = self.firsts == self.seconds
        self.diagonal = math.fsum(self.values[loops])
        self.W = symmetric(self.firsts, self.seconds, np.where(loops, 0, self.values), self.size)
        self.edges = edges_of(self.W)


def symmetric(firsts: Array, seconds: Array, values: Array, size: int) -> sparse.csr_array:
    """The symmetric matrix whose inner product with K is `Σ values·K[firsts, seconds]`."""
    half = sparse.csr_array((values / 2, (firsts, seconds)), (size, size))
    return half + half.T


def edges_of(W: sparse.csr_array) -> Edges:
    starts, ends = W.indptr.astype(np.int64), W.indices.astype(np.int32, copy=False)
    return Edges(readonly(starts), readonly(ends), readonly(W.data))
