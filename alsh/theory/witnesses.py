"""Short proofs that a similarity has no symmetric LSH."""

from dataclasses import dataclass, field

import numpy as np

from alsh.support.checks import Array

MAX_POINTS = 1000  # that the cubic searches look at


@dataclass(frozen=True, eq=False)
class Witness:
    """An inequality that every symmetric LSH keeps and `sim` breaks.

    The entries of `weights` sum to 0, and `(weights * K).sum() >= 0` for the ±1 matrix K of every
    clustering of the points `indices`. Yet `(weights * sim[np.ix_(indices, indices)]).sum() < 0`.
    `kind` is "asymmetry", "diagonal", "triangle", "negative type" or "cut".
    """

    kind: str
    indices: Array
    weights: Array = field(repr=False)


def entry_witness(Z: Array, slack: float) -> Witness | None:
    """Two entries that are out of order, by more than `slack` each."""
    skew = Z - Z.T
    pair = np.unravel_index(skew.argmin(), Z.shape)
    if skew[pair] < -2 * slack:
        return Witness("asymmetry", np.array(pair), np.array([[0.0, 1], [-1, 0]]))
    diagonal = Z.diagonal()
    if np.ptp(diagonal) > 2 * slack:
        ends = np.array([diagonal.argmin(), diagonal.argmax()])
        return Witness("diagonal", ends, np.array([[1.0, 0], [0, -1]]))
    excess = Z - diagonal[:, None]
    pair = np.unravel_index(excess.argmax(), Z.shape)
    if excess[pair] > 2 * slack:
        return Witness("diagonal", np.array(pair), np.array([[1.0, -1], [0, 0]]))
    return None


def metric_witness(Z: Array, points: Array, slack: float) -> Witness | None:
    """A broken triangle or negative-type inequality among `points`, or an even spread of them."""
    points = points[:: -(-len(points) // MAX_POINTS)]
    Z = Z[np.ix_(points, points)]
    for middle in range(len(Z)):
        detours = Z - Z[:, middle, None] - Z[middle]
        first, last = np.unravel_index(detours.argmin(), Z.shape)
        if detours[first, last] + Z[middle, middle] < -4 * slack and first != last:
            weights = np.array([[0.0, -1, 1], [0, 1, -1], [0, 0, 0]])
            return Witness("triangle", points[[first, middle, last]], weights)
    centred = Z - Z.mean(axis=0) - Z.mean(axis=1)[:, None] + Z.mean()
    x = np.linalg.eigh(centred + centred.T)[1][:, 0]
    x -= x.mean()
    if x @ Z @ x < -slack * max(1, np.abs(x).sum() ** 2):
        return Witness("negative type", points, np.outer(x, x))
    return None
