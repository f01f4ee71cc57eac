"""Choosing among the settings of a search, by what each delivered to held-out queries.

The search is run by its owner. This knows only what share of its answers each query got.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from alsh.calibration.confidence import lower_bound
from alsh.support.arrays import Matrix, Reals, Rows

_ERRORS = 2.0  # standard errors by which the queries that are expected must pass
# A made-up kind is few and harsh, and there are many. So it need only be plausible that it passes.
_MADE_UP_ERRORS = 0.75


class Outcomes(NamedTuple):
    """The share of its k answers that each query of one kind got: settings × queries."""

    shares: Matrix
    k: int
    made_up: bool = False


def vouched_recalls(kinds: Iterable[Outcomes]) -> Reals:
    """For each setting, the highest recall that every kind of query can be promised."""

    def vouched(shares: Matrix, k: int, made_up: bool) -> Reals:
        if made_up:
            return 1 - lower_bound(1 - shares, k, _MADE_UP_ERRORS)
        return lower_bound(shares, k, _ERRORS)

    return np.min([vouched(*kind) for kind in kinds if kind.shares.size], axis=0)


def cheapest(vouched: Reals, recalls: Reals, costs: Reals | None = None) -> Rows:
    """For each recall, the setting that delivers it at the least cost, or -1.

    Without `costs`, the settings go from the cheapest to the dearest.
    """
    prices = np.arange(len(vouched)) if costs is None else costs
    enough = vouched >= np.asarray(recalls)[..., None]
    return np.where(enough.any(axis=-1), np.where(enough, prices, np.inf).argmin(axis=-1), -1)


def first_of_each(rows: Matrix) -> Rows:
    """The places of the rows that repeat no earlier one, ascending. Repeats would count as
    evidence."""
    places: dict[bytes, int] = {}
    for place, row in enumerate(rows):
        places.setdefault((row + 0).tobytes(), place)  # which turns -0 into 0
    return np.array(list(places.values()), np.int64)
