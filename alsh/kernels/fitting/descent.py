"""Passes over a weight matrix, fused so that a training step makes no temporary of its size."""

import numpy as np

from alsh.kernels.jit import kernel
from alsh.support.checks import Array

_SMALLEST = np.finfo(np.float32).tiny


@kernel
def column_squares(matrix: Array) -> Array:
    """The squared length of each column, in float64."""
    squares = np.zeros(matrix.shape[1])
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            squares[column] += np.float64(matrix[row, column]) ** 2
    return squares


@kernel
def descend(weights: Array, velocity: Array, gradient: Array, decay: float, steps: Array) -> Array:
    """Fold `gradient` into `velocity`, and move each column of `weights` against that by its step.

    Returns the new squared length of each column.
    """
    old, new = np.float32(decay), np.float32(1 - decay)
    squares = np.zeros(weights.shape[1])
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            speed = old * velocity[row, column] + new * gradient[row, column]
            # A speed that only decays would turn subnormal, which is slow on many processors.
            speed = np.float32(0) if abs(speed) < _SMALLEST else speed
            weight = np.float32(weights[row, column] - steps[column] * speed)
            velocity[row, column], weights[row, column] = speed, weight
            squares[column] += np.float64(weight) ** 2
    return squares
