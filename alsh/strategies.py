"""Tools for testing hash families: hypothesis strategies, and a check of a claimed α.

The strategies need the `strategies` extra. `check_alpha` does not.
"""

import math
import warnings
from collections.abc import Hashable
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.stats import binom

from alsh.support.checks import Array, as_fraction, as_integer, as_matrix, optional
from alsh.support.tensors import to_numpy

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["check_alpha", "cluster_matrices", "low_rank_pairs", "similarity_matrices"]


def similarity_matrices(*, max_side: int = 6, symmetric: bool = False) -> "SearchStrategy[Array]":
    """Float64 matrices with entries in [-1, 1]: 0/1, ternary, or on a grid of thousandths.

    `symmetric` ones are square and have a diagonal of ones.
    """
    st = _strategies()

    def finish(matrix: Array) -> Array:
        upper = np.triu(matrix, 1)
        return upper + upper.T + np.eye(len(matrix)) if symmetric else matrix

    side = st.integers(1, as_integer(max_side, "max_side"))
    shapes = side.map(lambda n: (n, n)) if symmetric else st.tuples(side, side)
    kinds = st.sampled_from([(-1000, 1000), (-1, 1), (0, 1)])
    return st.tuples(shapes, kinds).flatmap(lambda t: _grid(t[0], *t[1])).map(finish)


def cluster_matrices(*, max_side: int = 6, n_clusters: int = 2) -> "SearchStrategy[Array]":
    """Matrices that are +1 where a row's label equals a column's, else -1."""
    st = _strategies()
    label = st.integers(0, as_integer(n_clusters, "n_clusters") - 1)
    labels = st.lists(label, min_size=1, max_size=as_integer(max_side, "max_side"))
    return st.builds(lambda rows, columns: 2.0 * np.equal.outer(rows, columns) - 1, labels, labels)


def low_rank_pairs(
    *, max_rows: int = 12, max_width: int = 6
) -> "SearchStrategy[tuple[Array, Array]]":
    """Pairs of `queries` and `items` of one width, each of any rank up to that width."""
    st = _strategies()
    rows = st.integers(1, as_integer(max_rows, "max_rows"))

    def side(width: int) -> Any:
        return st.tuples(rows, st.integers(1, width)).flatmap(
            lambda shape: st.builds(np.matmul, _grid(shape, -8, 8), _grid((shape[1], width), -8, 8))
        )

    widths = st.integers(1, as_integer(max_width, "max_width"))
    return widths.flatmap(lambda width: st.tuples(side(width), side(width)))


def _strategies() -> Any:
    return optional("hypothesis.strategies", "strategies")


def _grid(shape: tuple[int, int], least: int, most: int) -> Any:
    """Matrices of whole numbers from `least` to `most`, divided by `most`."""
    st, size = _strategies(), shape[0] * shape[1]
    entries = st.lists(st.integers(least, most), min_size=size, max_size=size)
    return entries.map(lambda values: np.reshape(values, shape) / most)


def check_alpha(
    sim: Any,
    row_hashes: Any,
    column_hashes: Any,
    *,
    alpha: float,
    theta: float = 0.0,
    bits: int | None = None,
    failure: float = 1e-6,
) -> float:
    """Raise AssertionError if samples refute that a family has `alpha * E[K] - theta == sim`.

    `row_hashes[i, t]` and `column_hashes[j, t]` are the hash values of row i and column j under the
    t-th independent draw: numbers of any size, strings or bytes. K is +1 where they are equal, else
    -1. With `bits`, they are packed codes of that length instead.

    Every entry gets an exact binomial test, so a true claim is rejected with a probability of at
    most `failure`. The result says what passing is worth: with a probability of at least
    `1 - failure`, no entry is biased by more than that. It warns if the draws are so few that
    hashes which ignore their input would have passed too.
    """
    sim = as_matrix(sim, "sim", dtype=np.float64)
    for name, value in (("alpha", alpha), ("theta", theta)):
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"{name} is {value!r}; expected a finite number")
    if alpha < 0:
        raise ValueError(f"alpha is {alpha}; expected at least 0")
    level = as_fraction(failure, "failure") / (2 * sim.size)
    rows = _as_hashes(row_hashes, "row_hashes", sim.shape[0], bits)
    columns = _as_hashes(column_hashes, "column_hashes", sim.shape[1], bits)
    draws = rows.shape[1]
    if columns.shape[1] != draws:
        raise ValueError(
            f"column_hashes has {columns.shape[1]} draws; expected {draws}, as rows do"
        )
    hint = ""
    if bits is None and rows.dtype == columns.dtype == np.uint8 and rows.max() > 1:
        hint = f" (if these bytes are packed codes, pass their length, as in bits={8 * draws})"
    rows, columns = _comparable(rows, columns)
    equal = np.array([np.count_nonzero(row == columns, axis=1) for row in rows])
    claim = _Claim(sim, float(alpha), float(theta), draws, level)
    errors = np.abs(claim.estimate(equal) - sim)
    if (refuted := claim.refuted_by(equal)).any():
        i, j = np.unravel_index(np.where(refuted, errors, -1).argmax(), sim.shape)
        raise AssertionError(
            f"not an ALSH with alpha={alpha:.6g} and theta={theta:.6g}: {refuted.sum()} of "
            f"{sim.size} entries are biased. In row {i}, column {j}, {draws} draws give "
            f"{claim.estimate(equal[i, j]):.6g}; expected {sim[i, j]:.6g}{hint}"
        )
    if claim.passes_blind_hashes():
        warnings.warn(
            f"{draws} draws are too few to refute alpha={alpha:.6g}: hashes that ignore their "
            f"input would have passed too. Draw more{hint}",
            stacklevel=2,
        )
    return float(errors.max() + alpha * math.sqrt(-2 * math.log(level) / draws))


class _Claim(NamedTuple):
    """`alpha * E[K] - theta == sim`, tested on so many draws, with each tail at this level."""

    sim: Array
    alpha: float
    theta: float
    draws: int
    level: float

    @property
    def rounding(self) -> float:
        return 1e-6 * self.alpha + 1e-14 * abs(self.theta)

    def estimate(self, equal: Array | float) -> Array | float:
        return self.alpha * (2 * equal / self.draws - 1) - self.theta

    def chance(self, sim: Array | float) -> Array:
        """That of equal hashes, for a similarity."""
        return np.clip((1 + (sim + self.theta) / self.alpha) / 2, 0, 1)

    def refuted_by(self, equal: Array | float) -> Array:
        """The entries for which so many equal hashes are too few or too many."""
        refuted = np.abs(self.sim + self.theta) > self.alpha + self.rounding
        if self.alpha:
            least, most = (self.chance(self.sim + r) for r in (-self.rounding, self.rounding))
            refuted |= binom.cdf(equal, self.draws, least) < self.level
            refuted |= binom.sf(equal - 1, self.draws, most) < self.level
        return refuted

    def passes_blind_hashes(self) -> bool:
        """Whether one count for every entry would pass, though the claim rules it out.

        Such hashes are never equal, or always, or as often as coins. If the entries differ, any
        count will do, and the least that the largest entry admits is the likeliest to pass.
        """
        if not self.alpha:
            return False
        ends = self._replace(sim=np.array([self.sim.min(), self.sim.max()]))
        counts = [0, self.draws / 2, self.draws]
        if np.ptp(ends.sim) > 2 * self.rounding:
            counts.append(binom.ppf(self.level, self.draws, self.chance(ends.sim[1])))
        wrong = (n for n in counts if np.abs(self.estimate(n) - ends.sim).max() > self.rounding)
        return any(not ends.refuted_by(count).any() for count in wrong)


def _as_hashes(value: Any, name: str, count: int, bits: int | None) -> Array:
    """`count` rows. Lists become objects, since NumPy would round large integers to floats."""
    is_array = isinstance(value, np.ndarray) or hasattr(value, "detach") or bits is not None
    hashes = to_numpy(value) if is_array else np.asarray(value, object)
    if hashes.ndim != 2 or len(hashes) != count or not hashes.size:
        raise ValueError(f"{name} has shape {hashes.shape}; expected {count} rows of hash values")
    if (unequal := hashes != hashes).any():
        raise ValueError(f"{name} has NaN in row {unequal.any(axis=1).argmax()}; expected a hash")
    if bits is None:
        return hashes
    width = (as_integer(bits, "bits") + 7) // 8
    if hashes.dtype != np.uint8 or hashes.shape[1] != width:
        raise ValueError(
            f"{name} has rows of {hashes.shape[1]} {hashes.dtype}; expected {width} uint8, "
            f"for {bits} packed bits"
        )
    return np.unpackbits(hashes, axis=1, count=bits)


def _comparable(rows: Array, columns: Array) -> tuple[Array, Array]:
    """Arrays of one dtype, whose entries are equal exactly where Python finds the hashes equal."""
    if rows.dtype == columns.dtype != object:
        return rows, columns
    numbers: dict[Hashable, int] = {}
    rows, columns = (
        np.reshape(
            [numbers.setdefault(one, len(numbers)) for one in side.ravel().tolist()], side.shape
        )
        for side in (rows, columns)
    )
    return rows, columns
