"""Write a matrix as a sum of cuts uvᵀ, for sign vectors u and v, of nearly the least total weight.

That weight is the best α of any one-bit family, and the least is a linear programme with a column
for every cut. Here cuts are taken in as they are found to pay (column generation), and their
weights are fitted loosely, by coordinate descent on an augmented Lagrangian. A simplex solver takes
minutes over one such dense programme at 30 × 30. The caller accounts for the small remainder.
"""

from typing import NamedTuple

import numpy as np

from alsh.codes.matrix.rounding import Rounding
from alsh.kernels.fitting.cuts import LANES, weigh_cuts
from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array

# About one cut is kept for each entry, so time grows as the square of the entries.
MAX_ENTRIES, MAX_SIDE = 22_500, 1000
# A round fits the weights and then looks for new cuts. Small matrices need few rounds, and large
# ones get few, as their α settles long before their prices, which are too many to certify anyway.
MIN_ROUNDS, MAX_ROUNDS = 50, 300
EFFORT = 400_000  # rounds times entries
CLOSING_ROUNDS = 20  # these only fit the weights, to squeeze the remainder out
SWEEPS = 2  # over the weights, in a round
# The cost of weight against the squared remainder: in the first round, the last and the last
# closing one. A high cost keeps few cuts and smooth prices, and a low one fits closely.
COSTS = 0.6, 0.1, 0.0005
PRICE_MEMORY = 1 / 12  # of the rounds; prices swing, so their running mean certifies more
MAX_SEARCHES = 1500  # for new cuts, in one round; otherwise one for each entry
HEATS = 1.5, 1.2, 0.9, 0.6, 0.3, 0.0, 0.0  # noise that lets a search leave the cut it starts from


class Cuts(NamedTuple):
    """Cut t has the weight `weights[t]` and the int8 signs `rows[t]` and `columns[t]`."""

    weights: Array
    rows: Array
    columns: Array

    def matrix(self) -> Array:
        return (self.rows.T * self.weights) @ self.columns


def require_mixable(shape: tuple[int, ...]) -> None:
    if shape[0] * shape[1] > MAX_ENTRIES or max(shape) > MAX_SIDE:
        raise ValueError(
            f"sim is {shape[0]:,} × {shape[1]:,}; mixture rounding takes at most {MAX_ENTRIES:,} "
            f"entries and {MAX_SIDE:,} rows or columns, so use tight rounding"
        )


def fit_cuts(Z: Array, center: bool, start: Rounding) -> tuple[Cuts, Array]:
    """Cuts that nearly sum to Z, up to a shift if centring, and the entries' prices."""
    U, V, _ = start.factors
    tall = len(U) > len(V)
    if tall:
        Z, U, V = Z.T, V, U
    rng = np.random.default_rng(0)  # a family is a function of its matrix alone
    searches = min(Z.size, MAX_SEARCHES)
    master = _Master(Z, center, rng)
    normals = rng.standard_normal((searches, U.shape[1]))
    master.admit(_signs(normals @ U.T), _signs(normals @ V.T))
    unit = float(np.square(Z - Z.mean() * center).sum()) / start.lower
    rounds = max(MIN_ROUNDS, min(2 * Z.size, EFFORT // Z.size, MAX_ROUNDS))
    mean_prices = np.zeros(Z.shape)
    for cost in unit * np.geomspace(*COSTS[:2], rounds):
        prices = master.fit(cost)
        mean_prices += (prices - mean_prices) / (PRICE_MEMORY * rounds)
        master.drop_idle()
        master.admit(*_paying_cuts(prices, master.rows, searches, rng))
    for cost in unit * np.geomspace(*COSTS[1:], CLOSING_ROUNDS):
        master.fit(cost)
    master.drop_idle()
    sides = (master.rows, master.columns[:, : Z.shape[1]])[:: -1 if tall else 1]
    return Cuts(master.weights, *sides), mean_prices.T if tall else mean_prices


class _Master:
    """The cuts taken in so far, with their weights and the multipliers of the entries."""

    def __init__(self, Z: Array, center: bool, rng: np.random.Generator) -> None:
        self.shape, self.center, self.rng = Z.shape, center, rng
        self.residual = self._padded(Z, np.float32)  # Z less the weighted cuts
        self.multipliers = np.zeros_like(self.residual)
        self.rows, self.columns = np.zeros((0, len(Z)), np.int8), self._padded(Z[:0], np.int8)
        self.weights = np.zeros(0)

    def _padded(self, rows: Array, dtype: type) -> Array:
        padded = aligned_zeros((len(rows), -(-self.shape[1] // LANES) * LANES), dtype)
        padded[:, : self.shape[1]] = rows
        return padded

    def fit(self, cost: float) -> Array:
        """Refit the weights. Returns prices, at which a cut pays if it sums to more than 1."""
        offset = np.float32(cost) * self.multipliers
        shifted = np.add(self.residual, offset, out=aligned_zeros(offset.shape, np.float32))
        cuts = self.weights, self.rows, self.columns
        share = self.center / (self.shape[0] * self.shape[1])
        for _ in range(SWEEPS):
            weigh_cuts(shifted, cuts, self.rng.permutation(len(self.weights)), cost, share)
        unpadded = shifted[:, : self.shape[1]]
        unpadded -= unpadded.mean() * self.center
        self.residual = shifted - offset
        prices = shifted / np.float32(cost)
        self.multipliers = (self.multipliers + prices) / 2
        return prices[:, : self.shape[1]]

    def drop_idle(self) -> None:
        used = self.weights > 0
        self.rows, self.columns = self.rows[used], self.columns[used]
        self.weights = self.weights[used]

    def admit(self, rows: Array, columns: Array) -> None:
        """Take in those of these cuts that are new, at weight 0."""
        first = rows[:, :1]  # (u, v) and (-u, -v) are one cut
        rows = np.vstack([self.rows, (rows * first).astype(np.int8)])
        columns = np.vstack([self.columns, self._padded(columns * first, np.int8)])
        keys = np.hstack([np.packbits(side > 0, axis=1) for side in (rows, columns)])
        kept = np.sort(np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True)[1])
        self.rows, self.columns = rows[kept], columns[kept]
        self.weights = np.append(self.weights, np.zeros(len(kept) - len(self.weights)))


def _paying_cuts(
    prices: Array, known: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Cuts with `uᵀ prices v > 1`, by alternating best responses under falling noise.

    Three searches in four start from the row signs of a `known` cut.
    """
    signs = _signs(rng.random((count, len(prices)), np.float32) - 0.5)
    if len(known):
        signs[count // 4 :] = known[rng.integers(len(known), size=count - count // 4)]
    for heat in HEATS:
        for side in (prices, prices.T):
            pulls = signs @ side
            if heat:  # a cut that pays has pulls of 1 / width on average
                noise = np.frombuffer(rng.bytes(pulls.size), np.int8).reshape(pulls.shape)
                pulls += noise * np.float32(heat / 128 / side.shape[1])
            signs = _signs(pulls)
    pulls = signs @ prices
    pays = np.abs(pulls).sum(axis=1) > 1
    return signs[pays], _signs(pulls[pays])


def _signs(values: Array) -> Array:
    return (values >= 0) * np.float32(2) - np.float32(1)
