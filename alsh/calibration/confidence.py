"""What a measured recall lets an index promise."""

import numpy as np

from alsh.support.checks import Array

_CONFIDENCE = 3.0  # standard errors, since one build promises many recalls at once


def lower_bound(shares: Array, k: int) -> float:
    """Wilson's bound on the mean of each query's share of its k answers.

    One query's misses come together, so they count as fewer trials than there are answers.
    """
    doubted = np.append(shares, 1 - 1 / np.sqrt(k))  # as if one more query had gone badly
    each = doubted.mean() * (1 - doubted.mean()) / max(doubted.var(), np.finfo(float).eps)
    trials = len(shares) * float(np.clip(each, 1, k))
    mean, weight = shares.mean(), _CONFIDENCE**2 / trials
    radius = np.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
    return float((mean + weight / 2 - radius) / (1 + weight))
