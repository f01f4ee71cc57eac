"""Bounds on the best α, and the code length that an α calls for."""

import math
from numbers import Real
from typing import Any

from alsh.codes.family import hash_family
from alsh.codes.matrix.rounding import KRIVINE
from alsh.factor.matrix import factorize
from alsh.factor.units import in_units
from alsh.support.checks import as_fraction, as_integer
from alsh.theory.labellings import as_cluster_count

SMALL = 400  # entries; up to here a mixture and its certificate take a fraction of a second


def alpha_bounds(
    sim: Any, *, n_clusters: int | None = 2, center: bool = True
) -> tuple[float, float]:
    """Bounds on the least α of any ALSH with `n_clusters` hash values (None: unlimited).

    They come from the max-norm, so they suit matrices far too large for `cluster_ratio`. Up to 400
    entries they also use mixture rounding, and for two hash values they then nearly meet.
    """
    n_clusters = as_cluster_count(n_clusters)
    factors = factorize(sim, center=center)
    units = in_units(sim, center)
    lower = max(factors.lower / _stretch(n_clusters, center), units.scale)
    upper = KRIVINE * factors.upper
    if units.matrix.size <= SMALL:
        family = hash_family(sim, center=center, rounding="mixture")
        # Splitting the labels at random into equal halves gives a one-bit family. An odd number of
        # labels splits as well as the next even number.
        even = n_clusters and n_clusters + n_clusters % 2
        lower, upper = max(lower, family.lower / _stretch(even, center)), min(upper, family.alpha)
    return min(lower, upper), upper


def _stretch(n_clusters: int | None, center: bool) -> float:
    """A bound on the max-norm of one biclustering. A family's is at most α times that.

    For an even `n_clusters` it also bounds the α of one-bit hashes for the biclustering.
    """
    share = 1 / n_clusters if n_clusters else 0.0
    return 2 - 2 * share if center else 3 - 4 * share


def bits_needed(alpha: float, error: float, *, failure: float = 0.01, pairs: int = 1) -> int:
    """How many bits of an α-ALSH put the estimates of `pairs` entries all within `error`.

    That then fails with a probability of at most `failure`, by Hoeffding's inequality.
    """
    for name, value in (("alpha", alpha), ("error", error)):
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} is {value!r}; expected a number")
    if not 0 <= alpha < math.inf:
        raise ValueError(f"alpha is {alpha}; expected a finite number, at least 0")
    if not 0 < error < math.inf:
        raise ValueError(f"error is {error}; expected a finite number above 0")
    ratio = float(alpha) / float(error)
    if ratio > 1e150:
        raise ValueError(f"error is {error}; expected at least 1e-150 times alpha")
    events = math.log(2 * as_integer(pairs, "pairs")) - math.log(as_fraction(failure, "failure"))
    return max(1, math.ceil(2 * ratio**2 * events))
