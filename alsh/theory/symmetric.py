"""Whether a similarity has an ordinary LSH, one hash function for both sides."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from alsh.factor.units import in_units
from alsh.support.checks import Array, as_array
from alsh.support.frames import columns_as_rows
from alsh.theory.labellings import (
    PRECISION,
    as_cluster_count,
    best_few,
    cheapest_mixture,
    distinct_rows,
    labellings,
    most_things,
)
from alsh.theory.witnesses import Witness, entry_witness, metric_witness

MAX_POINTS = 16


@dataclass(frozen=True, eq=False)
class SymmetricLSH:
    """`exists` is True, with the least `alpha`; False, with a `witness`; or None for unknown."""

    exists: bool | None
    alpha: float | None = None
    witness: Witness | None = None

    def __bool__(self) -> bool:
        if self.exists is None:
            raise ValueError("whether a symmetric LSH exists is unknown; test `.exists` instead")
        return self.exists


def symmetric_lsh(sim: Any, *, n_clusters: int | None = None) -> SymmetricLSH:
    """Is there a random hash h with `alpha * E[K] - theta == sim`, K = +1 where h(i) = h(j)?

    Up to 16 distinct points the answer is exact. The least alpha depends on `n_clusters`, the
    number of hash values (None: unlimited); it is None above 12 points for three clusters and
    above 10 for more. A larger matrix is searched for a witness, and is unknown if none is found.
    Entries are taken to be accurate to their dtype, and to 1e-8 of their range.
    """
    n_clusters = as_cluster_count(n_clusters)
    sim = as_array(columns_as_rows(sim), "sim")
    Z, scale, middle = in_units(sim, True)
    if Z.shape[0] != Z.shape[1]:
        raise ValueError(f"sim has shape {Z.shape}; expected a square matrix")
    if not scale:
        return SymmetricLSH(True, 0.0)
    rounding = 2 * float(np.finfo(sim.dtype).eps) if sim.dtype.kind == "f" else 0.0
    slack = max(10 * PRECISION, rounding * (1 + abs(middle) / scale))
    points = distinct_rows(Z)[0]
    if witness := entry_witness(Z, slack) or metric_witness(Z, points, slack):
        return SymmetricLSH(False, witness=witness)
    if len(points) > MAX_POINTS:
        return SymmetricLSH(None)
    if len(points) == 1:
        return SymmetricLSH(True, 0.0)
    # Any clustering is a mixture of cuts, so cuts alone decide whether a family exists.
    Z = Z[np.ix_(points, points)]
    cuts = _Separations(len(Z), 2)
    distances = Z.diagonal().mean() - (Z + Z.T)[cuts.pairs] / 2
    nearest = cheapest_mixture(distances, cuts, cost=0, shortfall_cost=1)
    if nearest.prices @ distances > 2 * slack * max(1, np.abs(nearest.prices).sum()):
        return SymmetricLSH(False, witness=Witness("cut", points, cuts.inequality(nearest.prices)))
    if len(Z) > most_things(n_clusters):
        return SymmetricLSH(True)
    reachable = nearest.weights @ nearest.patterns
    best = cheapest_mixture(reachable, _Separations(len(Z), n_clusters), cost=1, shortfall_cost=1e4)
    return SymmetricLSH(True, float(scale * best.weights.sum() / 2))


class _Separations:
    """Finds the clusterings that score most. A pattern has a 1 for each pair that is separated."""

    def __init__(self, points: int, n_clusters: int | None) -> None:
        self.pairs = np.triu_indices(points, 1)
        self.labels = labellings(points, n_clusters)
        first, second = self.pairs
        self.patterns = (self.labels[:, first] != self.labels[:, second]).astype(np.float64)

    def __call__(self, prices: Array) -> tuple[Array, Array]:
        chosen = best_few(self.patterns @ prices, 2 * len(prices))
        return self.labels[chosen], self.patterns[chosen]

    def inequality(self, prices: Array) -> Array:
        """The weights of a witness, from prices at which no cut is worth anything."""
        weights = np.zeros((self.labels.shape[1],) * 2)
        weights[self.pairs] = prices - (self.patterns @ prices).max()
        weights += weights.T
        return weights - np.diag(weights.sum(axis=1))
