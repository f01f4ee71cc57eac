"""Adam with one step size for each column, so that the penalties' proximal steps are exact."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from alsh.kernels.fitting.descent import column_squares, descend
from alsh.learn.metric.batches import Labels, Pairs
from alsh.learn.metric.loss import Activation, Hidden, Margins, layer_inputs, loss_and_gradients
from alsh.learn.metric.penalties import Penalty
from alsh.support.checks import Array

EPOCHS, LEAST_STEPS = 30, 300  # the default is as many epochs as give both
VELOCITY_DECAY, POWER_DECAY = 0.9, 0.99
START = 0.02  # the variance of the first outputs, as a share of D; more leaves noise in wide input
FIRST_ROWS = 512  # by which the first weights of hidden layers are scaled
OFFSET_START, OFFSET_PACE = 0.5, 0.1  # beside outputs that spread by 1
NO_PENALTY = Penalty(None, 0.0, np.inf)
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


class _HiddenLayer(_Layer):
    """A layer that is trained as `Wᵀ(h - centre) + offsets`, with `length` the spread of h.

    So a step of W turns each unit's hyperplane about the inputs' centre, and not about the origin.
    """

    def __init__(self, weights: Array, offsets: Array, centre: Array, length: float) -> None:
        super().__init__(weights, length, 1.0)
        self.offsets, self.centre = _Layer(offsets[None], 1.0, OFFSET_PACE), centre

    @property
    def current(self) -> Hidden:
        return Hidden(self.weights, self.offsets.weights[0] - self.centre @ self.weights)

    def follow(self, gradient: Hidden, rate: float, penalty: Penalty, ramp: float) -> None:
        """`update` for both parts. The penalty and the cap leave the offsets alone."""
        self.update(gradient.W - np.outer(self.centre, gradient.b), rate, penalty, ramp)
        self.offsets.update(gradient.b[None], rate, NO_PENALTY, ramp)


def _spread(rows: Any, centre: Array) -> float:
    """The typical distance of the rows from a centre."""
    if not sparse.issparse(rows):
        return _typical_length(rows - centre)
    mean, centre = rows.mean(axis=0, dtype=np.float64), centre.astype(np.float64)
    return max(_typical_length(rows) ** 2 - centre @ (2 * mean - centre), 0) ** 0.5


def _first_layers(
    X: Any, widths: tuple[int, ...], activation: Activation, D: float, rng: np.random.Generator
) -> tuple[list[_HiddenLayer], _Layer]:
    """Random weights, scaled to each layer's input. Hidden units bend at random places among it."""
    hidden: list[_HiddenLayer] = []
    # No step would ever correct the weights of an unseen feature.
    inputs, seen = X, np.asarray(abs(X).sum(axis=0))[:, None] > 0
    for width in widths[:-1]:
        centre = np.asarray(inputs.mean(axis=0, dtype=np.float64), np.float32)
        sample = inputs[rng.choice(inputs.shape[0], FIRST_ROWS)]
        length = _spread(sample, centre) or 1
        W = seen * rng.standard_normal((len(centre), width), np.float32) / np.float32(length)
        offsets = OFFSET_START * rng.standard_normal(width, np.float32)
        hidden.append(_HiddenLayer(W, offsets, centre, length))
        inputs, seen = layer_inputs([hidden[-1].current], sample)[1], np.ones((1, 1), bool)
    length = _typical_length(inputs) or 1
    A = seen * rng.standard_normal((inputs.shape[1], widths[-1]), np.float32)
    A *= (START * D) ** 0.5 / (activation.lipschitz * length)
    return hidden, _Layer(A, length, 1 / activation.lipschitz)


def train(
    X: Any,
    supervision: Labels | Pairs,
    widths: tuple[int, ...],
    activation: Activation,
    margins: Margins,
    penalty: Penalty,
    schedule: Schedule,
    rng: np.random.Generator,
) -> tuple[list[Hidden], Array, list[float]]:
    """The hidden layers and A, of these widths, and each epoch's mean loss."""
    per_epoch = -(-supervision.size // schedule.batch_size)
    epochs = schedule.epochs or max(EPOCHS, -(-LEAST_STEPS // per_epoch))
    hidden, last = _first_layers(X, widths, activation, margins.D, rng)
    layers, A, losses = [*hidden, last], last.weights, np.zeros(epochs * per_epoch)
    if hidden:
        last.pace *= min(max(LAST_STEPS / len(losses), MIN_LAST_PACE), 1)
    batches = (batch for _ in range(epochs) for batch in supervision.epoch(per_epoch, rng))
    for step, (rows, same) in enumerate(batches):
        done, now = (step + 1) / len(losses), [layer.current for layer in hidden]
        w = min(margins.w, max(1, margins.w * done / PULL_RAMP)) if hidden else margins.w
        eased = margins._replace(w=w)
        losses[step], on_hidden, on_A = loss_and_gradients(now, A, X[rows], same, activation, eased)
        rate = schedule.learning_rate * (1 + np.cos(np.pi * step / len(losses))) / 2
        ramp = min(1, done / PENALTY_RAMP) if penalty.kind == "l21" else 1
        given = layer_inputs(now, X[rows[:GAUGE_ROWS]])[1:] if hidden else []
        for layer, inputs in zip(layers[1:], given, strict=True):
            layer.length = max(layer.length, _typical_length(inputs))
        for one, gradient in zip(hidden, on_hidden, strict=True):
            one.follow(gradient, rate, penalty, ramp)
        last.update(on_A, rate, penalty, ramp)
        if not np.isfinite(losses[step] + sum(layer.power.sum() for layer in layers)):
            raise _diverged(f"the loss overflowed in epoch {step // per_epoch + 1}", schedule)
    curve, now = losses.reshape(epochs, per_epoch).mean(axis=1), [layer.current for layer in hidden]
    final = loss_and_gradients(now, A, X[rows], same, activation, margins)[0]
    if not final <= DIVERGED * max(losses[0], margins.D):
        raise _diverged(f"the loss rose from {losses[0]:.3g} to {final:.3g}", schedule)
    return now, A, curve.tolist()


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
