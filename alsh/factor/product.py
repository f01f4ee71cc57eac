"""The max-norm of `queries @ items.T`, without forming that product."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from alsh.factor.algebra import EPSILON, squares, svd
from alsh.factor.ascent import MAX_STEPS, Point, ascend, uniform
from alsh.factor.records import ProductFactorization, checked_lower, warn_if_short
from alsh.factor.span import Span
from alsh.support.checks import Array, as_fraction, as_matched, as_matrix, as_named
from alsh.support.threads import serial_blas

MAX_ROUNDS = 30
WORKING_ROWS = 4096


def factorize_product(queries: Any, items: Any, *, tol: float = 1e-3) -> ProductFactorization:
    """Factorize `queries @ items.T` by max-norm, in time linear in the rows.

    `queries` is (n, d) and `items` is (m, d). `lower` and `upper` enclose the norm, at most `tol`
    apart as a share of `upper`, or else a ConvergenceWarning says how far. Both are computed from
    the given rows with the returned weights and maps, so they hold whatever the solver did.

    `query_map` and `item_map` are (d, r), with r the rank of the product and the weightiest
    direction first; a product of zero gives one column of zeros. They keep the inner products of
    unseen vectors too, as far as those lie in the span of the rows given here. U and V are float32
    if neither input is wider than that, else float64.
    """
    items, columns = as_named(items, "items")
    queries = _as_rows(as_matched(queries, "queries", columns), "queries", None)
    items = _as_rows(items, "items", queries.shape[1])
    tol = as_fraction(tol, "tol")
    with serial_blas():
        Ra, Rb = _root_by_qr(queries), _root_by_qr(items)
        basis = _Basis.of(Ra, Rb, 8 * EPSILON)
        if len(basis.spectrum):
            p, q, *maps = _solve(queries, items, basis, tol)
        else:
            p, q = uniform(len(queries)), uniform(len(items))
            maps = list(np.zeros((2, queries.shape[1], 1)))
        dtype = np.result_type(queries.dtype, items.dtype, np.float32)
        (U, longest_u), (V, longest_v) = (
            _apply(rows, linear, dtype) for rows, linear in zip((queries, items), maps, strict=True)
        )
        upper = longest_u * longest_v
        lower = _proved_lower(_reweighted(queries, Ra, p), _reweighted(items, Rb, q), maps, upper)
        factors = ProductFactorization(
            U,
            V,
            0.0,
            lower,
            upper,
            p,
            q,
            *maps,
            _column_names=columns,
            _query_span=Span.of(Ra),
            _item_span=Span.of(Rb),
        )
    warn_if_short(factors, tol)
    return factors


def _proved_lower(Ra: Array, Rb: Array, maps: list[Array], upper: float) -> float:
    """The nuclear norm of the weighted product, from roots of the two weighted second moments."""
    core = Ra @ Rb.T
    residual = np.abs(core - (Ra @ maps[0]) @ (Rb @ maps[1]).T).max()
    # Where the terms of the inner products cancel, their rounding outweighs what is left.
    terms = np.abs(Ra).sum(axis=0) @ np.abs(Rb).sum(axis=0)
    return checked_lower(
        float(np.linalg.svdvals(core).sum()), upper, residual, 64 * EPSILON * terms
    )


def product_maps(
    queries: Array, items: Array, *, tol: float, max_steps: int
) -> tuple[Array, Array]:
    """The float64 maps of `factorize_product` for a few thousand trusted rows, without a proof.

    It iterates in float32, stops after `max_steps` at the latest, and never warns. Directions
    along which either side is below about a millionth of its length are dropped.
    """
    with serial_blas():
        basis = _Basis.of(_root_by_gram(queries), _root_by_gram(items), 1e-12)
        if not len(basis.spectrum):
            return np.zeros((queries.shape[1], 1)), np.zeros((items.shape[1], 1))
        A = (queries @ basis.left).astype(np.float32)
        B = (items @ basis.right).astype(np.float32)
        evaluate = _Whitened(A, basis.spectrum, B, tol / 8)
        _, above = ascend(evaluate, uniform(len(A)), uniform(len(B)), tol=tol, max_steps=max_steps)
        return basis.maps(*above.factors)


class _Whitened:
    """Evaluates weights on `A diag(spectrum) Bᵀ`, at the cost of a few products with A and B.

    A and B are some rows of two matrices whose second moments are the identity. A share `spread`
    of each side's weight lies evenly on all rows of those, so no direction is ever without weight.
    """

    def __init__(self, A: Array, spectrum: Array, B: Array, spread: float) -> None:
        self.A, self.spectrum, self.B, self.spread = A, spectrum, B, spread
        self.by_gram = True

    def __call__(self, p: Array, q: Array) -> Point:
        La, Lb = self._root(self.A, p), self._root(self.B, q)
        scaled = self.spectrum[:, None] * La
        W, values = self._left_singular(scaled.T @ Lb)
        # These two multiply to diag(spectrum) however inexact `values` is.
        roots = np.sqrt(np.maximum(values, EPSILON * values[0]))
        left = linalg.solve_triangular(La, W * roots, trans="T", lower=True, check_finite=False)
        right = scaled @ (W / roots)
        row_squares = squares(self.A @ left.astype(self.A.dtype, copy=False))
        column_squares = squares(self.B @ right.astype(self.B.dtype, copy=False))
        return Point(p, q, float(values.sum()), row_squares, column_squares, (left, right))

    def _root(self, rows: Array, weights: Array) -> Array:
        weighted = rows * np.sqrt((1 - self.spread) * weights).astype(rows.dtype)[:, None]
        gram = (weighted.T @ weighted).astype(np.float64, copy=False)
        rounding = float(np.finfo(rows.dtype).eps) * np.trace(gram)
        gram[np.diag_indices_from(gram)] += max(self.spread, rounding)
        return np.linalg.cholesky(gram)

    def _left_singular(self, core: Array) -> tuple[Array, Array]:
        """By the Gram matrix, which is twice as fast, for as long as that is accurate enough."""
        if self.by_gram:
            values, W = np.linalg.eigh(core @ core.T)
            rough = self.A.dtype == np.float32
            self.by_gram = rough or values[0] * self.spread > EPSILON * values[-1]
            if self.by_gram:
                return W[:, ::-1], np.sqrt(np.maximum(values[::-1], EPSILON * values[-1]))
        return svd(core)[:2]


@dataclass(frozen=True)
class _Basis:
    """`queries @ items.T == scale * (queries @ left) @ diag(spectrum) @ (items @ right).T`.

    Both bracketed matrices have the identity as their second moment.
    """

    left: Array
    spectrum: Array
    right: Array
    scale: float

    @classmethod
    def of(cls, Ra: Array, Rb: Array, noise: float) -> "_Basis":
        """From roots of the two second moments, without directions that `noise` could explain."""
        a, b = np.abs(Ra).max(axis=0, initial=0), np.abs(Rb).max(axis=0, initial=0)
        used = (a > 0) & (b > 0)
        if not used.any():
            return cls(Ra[:0].T, np.zeros(0), Rb[:0].T, 0.0)
        with np.errstate(over="ignore"):
            size = float((a * b).max())
        if not 1e-290 < size < 1e290:
            raise ValueError(
                f"queries and items have inner products of the order of {size:.0e}; "
                "expected 1e-290 to 1e290, so rescale them"
            )
        # Only the product of a coordinate's two scales matters, so each side gets its root.
        share = np.sqrt(a * b / size)
        a, b = share / np.where(used, a, 1), share / np.where(used, b, 1)
        Ra, Rb = Ra * a, Rb * b
        W, values, Yt = svd(Ra @ Rb.T)
        kept = values > noise * np.linalg.norm(Ra) * np.linalg.norm(Rb)
        left = a[:, None] * (Rb.T @ (Yt[kept].T / values[kept]))
        right = b[:, None] * (Ra.T @ (W[:, kept] / values[kept]))
        return cls(left, values[kept], right, size)

    def maps(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Maps of whitened rows, as maps of the caller's."""
        return self.left @ left * np.sqrt(self.scale), self.right @ right * np.sqrt(self.scale)


class _WorkingSet:
    """The rows of one side that may carry weight, whitened."""

    def __init__(self, rows: Array, whiten: Array, spectrum: Array) -> None:
        self.rows, self.whiten = rows, whiten
        self.chosen = np.arange(len(rows))
        size = max(WORKING_ROWS, 8 * len(spectrum))
        if len(rows) > size:
            lengths = self.squares(np.diag(np.sqrt(spectrum)))
            self.chosen = np.sort(np.argpartition(lengths, -size)[-size:])
        self.whitened = rows[self.chosen] @ whiten
        self.weights = uniform(len(self.chosen))

    def squares(self, linear: Array) -> Array:
        """The squared length of every row, chosen or not, under a map of whitened rows."""
        whole = self.whiten @ linear
        return np.concatenate([squares(piece @ whole) for piece in _pieces(self.rows)])

    def grow(self, lengths: Array, weights: Array) -> None:
        """Take in the rows that are longer than all chosen ones, at most doubling the set."""
        longer = np.flatnonzero(lengths > lengths[self.chosen].max())
        new = longer[np.argsort(-lengths[longer], kind="stable")[: len(self.chosen)]]
        self.chosen = np.concatenate([self.chosen, new])
        self.whitened = np.concatenate([self.whitened, self.rows[new] @ self.whiten])
        self.weights = np.concatenate([weights, np.full(len(new), 1 / len(self.chosen))])

    def all_weights(self, weights: Array, spread: float) -> Array:
        everywhere = spread * uniform(len(self.rows))
        everywhere[self.chosen[: len(weights)]] += (1 - spread) * weights
        return everywhere / everywhere.sum()


def _solve(
    queries: Array, items: Array, basis: _Basis, tol: float
) -> tuple[Array, Array, Array, Array]:
    """Solve on the working sets, check every row, and repeat: p, q and the two maps."""
    rows = _WorkingSet(queries, basis.left, basis.spectrum)
    columns = _WorkingSet(items, basis.right, basis.spectrum)
    spread = max(tol / 8, 1e-12)
    for _ in range(MAX_ROUNDS):
        evaluate = _Whitened(rows.whitened, basis.spectrum, columns.whitened, spread)
        below, above = ascend(
            evaluate, rows.weights, columns.weights, tol=0.9 * tol, max_steps=MAX_STEPS
        )
        left, right = above.factors
        row_squares, column_squares = rows.squares(left), columns.squares(right)
        upper = np.sqrt(row_squares.max() * column_squares.max())
        if below.lower >= (1 - 0.99 * tol) * upper or upper <= above.upper * (1 + 0.01 * tol):
            break
        rows.grow(row_squares, above.p)
        columns.grow(column_squares, above.q)
    even = (column_squares.max() / row_squares.max()) ** 0.25
    p, q = rows.all_weights(below.p, spread), columns.all_weights(below.q, spread)
    return p, q, *basis.maps(left * even, right / even)


def _as_rows(array: Array, name: str, width: int | None) -> Array:
    """Checked rows in their own type: they are widened piece by piece, never as a whole."""
    dtype = array.dtype if array.dtype.itemsize <= 8 else np.dtype(np.float64)
    return as_matrix(array, name, dimensions=width, dtype=dtype)


def _pieces(rows: Array) -> Iterator[Array]:
    step = max(8 * rows.shape[1], (1 << 18) // rows.shape[1])
    for start in range(0, len(rows), step):
        yield rows[start : start + step].astype(np.float64, copy=False)


def _apply(rows: Array, linear: Array, dtype: DTypeLike) -> tuple[Array, float]:
    """`rows @ linear`, and the length of its longest row."""
    mapped = np.empty((len(rows), linear.shape[1]), dtype)
    start, longest = 0, 0.0
    for piece in _pieces(rows):
        mapped[start : start + len(piece)] = exact = piece @ linear
        start, longest = start + len(piece), max(longest, squares(exact).max())
    return mapped, float(np.sqrt(longest))


def _root_by_qr(rows: Array) -> Array:
    """R with `RᵀR` the second moment of the rows, accurate to rounding in every column."""
    R = np.zeros((0, rows.shape[1]))
    for piece in _pieces(rows):
        R = np.asarray(np.linalg.qr(np.vstack([R, piece / np.sqrt(len(rows))]), mode="r"))
    return R


def _reweighted(rows: Array, root: Array, weights: Array) -> Array:
    """The same for `weights`, from that `root` and only the rows above the least weight."""
    least = weights.min()
    heavy = np.flatnonzero(weights > least)
    extra = rows[heavy].astype(np.float64) * np.sqrt(weights[heavy] - least)[:, None]
    return np.asarray(np.linalg.qr(np.vstack([root * np.sqrt(least * len(rows)), extra]), mode="r"))


def _root_by_gram(rows: Array) -> Array:
    """The same at a fraction of the cost, with half the digits."""
    gram = np.sum([piece.T @ piece for piece in _pieces(rows)], axis=0) / len(rows)
    lengths = np.sqrt(np.diag(gram))
    divisors = np.where(lengths > 0, lengths, 1)
    R, order, rank, _ = linalg.lapack.dpstrf(gram / divisors / divisors[:, None], tol=1e-12)
    return np.triu(R[:rank])[:, np.argsort(order)] * lengths
