"""Adam with one step size for each column, so that the penalties' proximal steps are exact."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from alsh.kernels.fitting.descent import column_squares, descend
from alsh.learn.metric.batches import Labels, Pairs
from alsh.learn.metric.loss import Activation, Margins, loss_and_gradient
from alsh.learn.metric.penalties import Penalty
from alsh.support.checks import Array

EPOCHS, LEAST_STEPS = 30, 300  # the default is as many epochs as give both
VELOCITY_DECAY, POWER_DECAY = 0.9, 0.99
START = 0.1  # the spread of the first outputs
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


def train(
    X: Any,
    supervision: Labels | Pairs,
    k: int,
    activation: Activation,
    margins: Margins,
    penalty: Penalty,
    schedule: Schedule,
    rng: np.random.Generator,
) -> tuple[Array, list[float]]:
    """A, and each epoch's mean loss without the penalty."""
    # A change of this length in a column changes a typical row's output by about 1 at most.
    unit = 1 / (activation.lipschitz * (float(np.sqrt(np.mean(row_lengths(X) ** 2))) or 1))
    per_epoch = -(-supervision.size // schedule.batch_size)
    epochs = schedule.epochs or max(EPOCHS, -(-LEAST_STEPS // per_epoch))
    A = rng.standard_normal((X.shape[1], k), np.float32)
    A *= START * unit
    A[np.asarray(abs(X).sum(axis=0)) == 0] = 0  # no step would ever correct an unseen feature
    velocity, power = np.zeros_like(A), np.zeros(k)
    losses = np.zeros(epochs * per_epoch)
    batches = (batch for _ in range(epochs) for batch in supervision.epoch(per_epoch, rng))
    for step, (rows, same) in enumerate(batches):
        losses[step], gradient = loss_and_gradient(A, X[rows], same, activation, margins)
        power = POWER_DECAY * power + (1 - POWER_DECAY) * column_squares(gradient)
        if not np.isfinite(losses[step] + power.sum()):
            raise _diverged(f"the loss overflowed in epoch {step // per_epoch + 1}", schedule)
        progress = step / len(losses)
        length = schedule.learning_rate * unit * (1 + np.cos(np.pi * progress)) / 2
        steps = length / np.maximum(np.sqrt(power / (1 - POWER_DECAY ** (step + 1))), 1e-15 / unit)
        unbiased = steps / (1 - VELOCITY_DECAY ** (step + 1))
        lengths = np.sqrt(descend(A, velocity, gradient, VELOCITY_DECAY, unbiased))
        del gradient
        ramp = min(1, (step + 1) / len(losses) / PENALTY_RAMP) if penalty.kind == "l21" else 1
        shrunk = penalty.shrink(lengths, ramp * steps)
        if (shrunk < lengths).any():
            A *= _rounded_down(shrunk, lengths)
    curve = losses.reshape(epochs, per_epoch).mean(axis=1)
    last = loss_and_gradient(A, X[rows], same, activation, margins)[0]
    if not last <= DIVERGED * max(losses[0], margins.D):
        raise _diverged(f"the loss rose from {losses[0]:.3g} to {last:.3g}", schedule)
    return A, curve.tolist()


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
