"""The activations, and the margin loss on `ρ(x, x') = |f(x) - f(x')|² / k` with its gradient."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from alsh.support.checks import Array

BLOCK = 1000  # rows on each side of one block of distances


class Activation(NamedTuple):
    apply: Callable[[Array], Array]
    slope: Callable[[Array], Any]  # φ', as a function of φ's output
    lipschitz: float
    span: float  # the width of φ's range


ACTIVATIONS = {
    "linear": Activation(lambda z: z, lambda f: 1, 1.0, np.inf),
    "sigmoid": Activation(lambda z: 0.5 + 0.5 * np.tanh(0.5 * z), lambda f: f * (1 - f), 0.25, 1.0),
    "tanh": Activation(np.tanh, lambda f: 1 - f * f, 1.0, 2.0),
    "relu": Activation(lambda z: np.maximum(z, 0), lambda f: f > 0, 1.0, np.inf),
}


class PairLoss(NamedTuple):
    """Means over pairs. A mean over no pairs is NaN."""

    loss: float
    same_distance: float  # ρ, over the pairs of one class
    different_hinge: float  # relu(D - ρ), over the others


class Margins(NamedTuple):
    """A pair costs `w * relu(ρ - S)` if it is of one class, and `relu(D - ρ)` if not."""

    w: float
    S: float
    D: float

    def slopes(self, distances: Array, same: Array) -> tuple[float, Array]:
        """The mean cost, and its derivative by each distance."""
        kind = distances.dtype.type
        excess = distances - np.where(same, kind(self.S), kind(self.D))
        slopes = np.where(same, kind(self.w / same.size), kind(-1 / same.size))
        slopes *= slopes * excess > 0
        return float(np.vdot(slopes, excess)), slopes


def cross_distances(left: Array, right: Array) -> Array:
    """ρ between each row of `left` and each of `right`. Centre the rows first, for accuracy."""
    distances = left @ right.T
    distances *= -2
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    distances /= left.shape[1]
    return np.maximum(distances, 0, out=distances)


def matched_distances(left: Array, right: Array) -> Array:
    """ρ between each row of `left` and the same row of `right`."""
    return np.square(left - right).mean(axis=1)


class Hidden(NamedTuple):
    """The layer `relu(Wᵀh + b)`, or a gradient by its parts."""

    W: Array
    b: Array


def layer_inputs(hidden: Sequence[Hidden], rows: Any) -> list[Any]:
    """What each layer is given: `rows`, and then the outputs of each hidden layer."""
    inputs = [rows]
    for W, b in hidden:
        inputs.append(np.maximum(inputs[-1] @ W + b, 0))
    return inputs


def loss_and_gradients(
    hidden: Sequence[Hidden],
    A: Array,
    rows: Any,
    same: Array,
    activation: Activation,
    margins: Margins,
) -> tuple[float, list[Hidden], Array]:
    """The mean cost of a batch, and its gradients by each hidden layer and by A.

    The first `len(same)` of `rows` are the left sides. A matrix `same` pairs each of them with each
    of the other rows; a vector pairs them off in order.
    """
    inputs = layer_inputs(hidden, rows)
    outputs = activation.apply(inputs[-1] @ A)
    left, right = np.split(outputs - outputs.mean(axis=0), [len(same)])
    if same.ndim == 2:
        loss, slopes = margins.slopes(cross_distances(left, right), same)
        on_left = slopes.sum(axis=1)[:, None] * left - slopes @ right
        on_right = slopes.sum(axis=0)[:, None] * right - slopes.T @ left
    else:
        loss, slopes = margins.slopes(matched_distances(left, right), same)
        on_left = slopes[:, None] * (left - right)
        on_right = -on_left
    forces = np.vstack([on_left, on_right])
    forces *= 2 / A.shape[1]
    forces *= activation.slope(outputs)
    on_A, on_hidden, above = inputs[-1].T @ forces, list[Hidden](), A
    for depth in reversed(range(len(hidden))):
        forces, above = (forces @ above.T) * (inputs[depth + 1] > 0), hidden[depth].W
        on_hidden.insert(0, Hidden(inputs[depth].T @ forces, forces.sum(axis=0)))
    return loss, on_hidden, on_A


def pair_blocks(outputs: Array) -> Iterator[tuple[slice, slice, Array]]:
    """ρ for all pairs of rows, in the blocks on and above the diagonal."""
    centred = outputs - outputs.mean(axis=0)
    blocks = [slice(start, start + BLOCK) for start in range(0, len(outputs), BLOCK)]
    for place, left in enumerate(blocks):
        for right in blocks[place:]:
            yield left, right, cross_distances(centred[left], centred[right])


def all_pairs_loss(outputs: Array, labels: Array, margins: Margins) -> PairLoss:
    """The means over all pairs of two different rows."""
    sums, counts = np.zeros(3), np.zeros(2)
    for left, right, distances in pair_blocks(outputs):
        same = labels[left, None] == labels[right]
        near = distances[np.triu(same, 1) if left == right else same]
        far = distances[np.triu(~same, 1) if left == right else ~same]
        parts = (near, np.maximum(near - margins.S, 0), np.maximum(margins.D - far, 0))
        sums += [part.sum(dtype=np.float64) for part in parts]
        counts += len(near), len(far)
    with np.errstate(invalid="ignore"):
        loss = (margins.w * sums[1] + sums[2]) / counts.sum()
        return PairLoss(float(loss), float(sums[0] / counts[0]), float(sums[2] / counts[1]))
