"""What a measured recall lets an index promise."""

import numpy as np

from alsh.support.arrays import Matrix, Reals


def lower_bound(shares: Matrix, k: int, errors: float) -> Reals:
    """Wilson's bound, at so many standard `errors`, on the mean of each row of `shares`.

    A share is that of one query's k answers. Its misses come together, so they count as fewer
    trials than there are answers.
    """
    count, mean = shares.shape[-1], shares.mean(axis=-1, dtype=np.float64)
    doubt = 1 - 1 / np.sqrt(k)  # as if one more query had gone badly
    doubted = (count * mean + doubt) / (count + 1)
    squares = (np.square(shares, dtype=np.float64).sum(axis=-1) + doubt**2) / (count + 1)
    each = doubted * (1 - doubted) / np.maximum(squares - doubted**2, np.finfo(float).eps)
    weight = errors**2 / (count * np.clip(each, 1, k))
    radius = np.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
    return (mean + weight / 2 - radius) / (1 + weight)
