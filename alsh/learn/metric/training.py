"""Adam with one step size for each column, so that the penalties' proximal steps are exact."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from alsh.kernels.fitting.descent import column_squares, descend
from alsh.learn.metric.batches import Labels, Pairs
from alsh.learn.metric.loss import Activation, Margins, layer_inputs, loss_and_gradients
from alsh.learn.metric.penalties import Penalty
from alsh.support.checks import Array

EPOCHS, LEAST_STEPS = 30, 300  # the default is as many epochs as give both
VELOCITY_DECAY, POWER_DECAY = 0.9, 0.99
START = 0.1  # the spread of the first outputs
# Hidden layers can merge whole classes before they have learned to tell them apart, and merged
# classes get no gradient. So w grows from 1 to its full value over this share of the run.
PULL_RAMP = 0.5
# Nor can they part once the outputs have saturated, so in a long run A takes shorter steps: as many
# full ones in all as this, but never less than the given share of one each.
LAST_STEPS, MIN_LAST_PACE = 180, 0.1
# Hidden outputs grow in training, and the next layer would saturate unless its steps shrank to
# match. Their length is measured on this many rows of each batch.
GAUGE_ROWS = 64
# A zero column has no gradient, so the full ‖A‖₂,₁ would zero every column before it had learned.
PENALTY_RAMP = 0.3
# An embedding that maps all rows to one point has a loss of at most D.
DIVERGED = 10


class Schedule(NamedTuple):
    epochs: int | None
    batch_size: int
    learning_rate: float


def row_lengths(X: Any) -> Array:
    if sparse.issparse(X):
        return np.sqrt(X.astype(np.float64).power(2).sum(axis=1))
    return np.sqrt(np.einsum("ij,ij->i", X, X, dtype=np.float64))


def _typical_length(X: Any) -> float:
    return float(np.sqrt(np.mean(row_lengths(X) ** 2)))


class _Layer:
    """One matrix of weights, with Adam's running means for it.

    A typical input has this `length`. At the full rate, a step moves its products with the
    columns by about `pace` at most.
    """

    def __init__(self, weights: Array, length: float, pace: float) -> None:
        self.weights, self.length, self.pace = weights, length, pace
        self.velocity, self.power = np.zeros_like(weights), np.zeros(weights.shape[1])
        self.updates = 0

    def update(self, gradient: Array, rate: float, penalty: Penalty, ramp: float) -> None:
        """One step against the gradient, and then `ramp` of the penalty's proximal step."""
        self.updates += 1
        self.power = POWER_DECAY * self.power + (1 - POWER_DECAY) * column_squares(gradient)
        typical = np.sqrt(self.power / (1 - POWER_DECAY**self.updates))
        unit = self.pace / self.length
        steps = rate * unit / np.maximum(typical, 1e-15 / unit)
        unbiased = steps / (1 - VELOCITY_DECAY**self.updates)
        lengths = np.sqrt(descend(self.weights, self.velocity, gradient, VELOCITY_DECAY, unbiased))
        shrunk = penalty.shrink(lengths, ramp * steps)
        if (shrunk < lengths).any():
            self.weights *= _rounded_down(shrunk, lengths)


def _first_layers(
    X: Any, widths: tuple[int, ...], activation: Activation, rng: np.random.Generator
) -> list[_Layer]:
    """Random weights, scaled to the typical length of each layer's input."""
    layers = []
    inputs, length = X.shape[1], _typical_length(X) or 1
    for width in widths[:-1]:
        W = rng.standard_normal((inputs, width), np.float32) / np.float32(length)
        layers.append(_Layer(W, length, 1.0))
        inputs, length = width, (width / 2) ** 0.5  # ReLU zeroes half of the outputs
    unit = 1 / (activation.lipschitz * length)
    A = rng.standard_normal((inputs, widths[-1]), np.float32)
    A *= START * unit
    layers.append(_Layer(A, length, 1 / activation.lipschitz))
    # No step would ever correct an unseen feature.
    layers[0].weights[np.asarray(abs(X).sum(axis=0)) == 0] = 0
    return layers


def train(
    X: Any,
    supervision: Labels | Pairs,
    widths: tuple[int, ...],
    activation: Activation,
    margins: Margins,
    penalty: Penalty,
    schedule: Schedule,
    rng: np.random.Generator,
) -> tuple[list[Array], list[float]]:
    """The weights of layers of these widths, with A last, and each epoch's mean loss."""
    per_epoch = -(-supervision.size // schedule.batch_size)
    epochs = schedule.epochs or max(EPOCHS, -(-LEAST_STEPS // per_epoch))
    layers = _first_layers(X, widths, activation, rng)
    weights = [layer.weights for layer in layers]
    hidden, losses = weights[:-1], np.zeros(epochs * per_epoch)
    if hidden:
        layers[-1].pace *= min(max(LAST_STEPS / len(losses), MIN_LAST_PACE), 1)
    batches = (batch for _ in range(epochs) for batch in supervision.epoch(per_epoch, rng))
    for step, (rows, same) in enumerate(batches):
        done = (step + 1) / len(losses)
        w = min(margins.w, max(1, margins.w * done / PULL_RAMP)) if hidden else margins.w
        eased = margins._replace(w=w)
        losses[step], gradients = loss_and_gradients(weights, X[rows], same, activation, eased)
        rate = schedule.learning_rate * (1 + np.cos(np.pi * step / len(losses))) / 2
        ramp = min(1, done / PENALTY_RAMP) if penalty.kind == "l21" else 1
        given = layer_inputs(hidden, X[rows[:GAUGE_ROWS]])[1:] if hidden else []
        for layer, inputs in zip(layers[1:], given, strict=True):
            layer.length = max(layer.length, _typical_length(inputs))
        for layer in layers:
            layer.update(gradients.pop(0), rate, penalty, ramp)
        if not np.isfinite(losses[step] + sum(layer.power.sum() for layer in layers)):
            raise _diverged(f"the loss overflowed in epoch {step // per_epoch + 1}", schedule)
    curve = losses.reshape(epochs, per_epoch).mean(axis=1)
    last = loss_and_gradients(weights, X[rows], same, activation, margins)[0]
    if not last <= DIVERGED * max(losses[0], margins.D):
        raise _diverged(f"the loss rose from {losses[0]:.3g} to {last:.3g}", schedule)
    return weights, curve.tolist()


def _rounded_down(shrunk: Array, lengths: Array) -> Array:
    """float32 factors with room for their rounding, so that a cap holds exactly."""
    factors = np.ones(len(lengths), np.float32)
    cut = shrunk < lengths
    factors[cut] = shrunk[cut] / lengths[cut] * (1 - 2 * float(np.finfo(np.float32).eps))
    return factors


def _diverged(symptom: str, schedule: Schedule) -> ValueError:
    return ValueError(
        f"training diverged: {symptom}; lower learning_rate (now {schedule.learning_rate:g}), "
        "set a cap, or rescale outlying rows of X"
    )
