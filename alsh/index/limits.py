"""The largest requests that the indexes take. Anything beyond them is refused at once."""

from collections.abc import Callable

import numpy as np

from alsh.kernels.common.scoring import MAX_DIMENSIONS as MAX_DIMENSIONS
from alsh.support.arrays import Rows
from alsh.support.resources import usable_memory

MAX_K = 1 << 24
MAX_RESULTS = 1 << 30  # in one call
# A k above both `USUAL_K` and twice the items may leave at most so many places missing in one call.
MAX_PADDING, USUAL_K = 1 << 23, 100

# Of `Index` alone.
MAX_ITEMS = 1 << 30
MAX_BITS, MAX_CERTIFIED_BITS = 4096, MAX_DIMENSIONS + 16
MAX_ID = MAX_SEED = 2**63 - 1
MAX_K_WITHOUT_VECTORS = 1 << 16

_RESULT_BYTES = 12  # a score and an id
_RANGE_RESULT_BYTES = 64  # at the peak, while the results of a range search are sorted
# The trial of a range search: see `foresee_range`.
_TRIAL_BATCH, _MIN_TRIAL, _MAX_TRIAL = 8, 32, 256  # queries
_STAKES = np.array([0.05, 0.3, 0.9])  # small ones win where only a few queries are crowded
_WRONG_REFUSAL = 1e-6


def require_items_fit(name: str, shape: tuple[int, ...], held: int = 0) -> None:
    """Refuse rows of this shape in an index that has `held` items already."""
    if len(shape) == 2 and (held + shape[0] > MAX_ITEMS or shape[1] > MAX_DIMENSIONS):
        raise ValueError(
            f"{name} has shape {shape}; expected at most {MAX_ITEMS:,} rows in an index, of width "
            f"at most {MAX_DIMENSIONS:,}"
        )


def require_results_fit(queries: int, k: int, items: int) -> None:
    """Refuse the best k of so many `items` for so many queries."""
    if k > max(2 * items, USUAL_K) and queries * (k - items) > MAX_PADDING:
        raise ValueError(
            f"k is {k:,}, but the index has {items:,} items, so {queries * (k - items):,} places "
            f"would be missing; expected at most {MAX_PADDING:,} (use k=min(k, len(index)))"
        )
    if queries * k > (most := min(MAX_RESULTS, usable_memory() // _RESULT_BYTES)):
        raise ValueError(
            f"k is {k:,} for {queries:,} queries; expected at most {most:,} results in "
            "one call (search in smaller batches)"
        )


def max_range_results() -> int:
    """The most results that one call of `search_within` may have on this machine."""
    return min(MAX_RESULTS, usable_memory() // _RANGE_RESULT_BYTES)


def require_range_fits(results: int, bound: str) -> None:
    """Refuse so many results of a range search. `bound` names its threshold or its radius."""
    if results > max_range_results():
        raise _too_many(bound)


def foresee_range(counts: Callable[[Rows], Rows], queries: int, items: int, bound: str) -> None:
    """Refuse a range search as soon as a few random queries show that it has too many results.

    `counts` searches for the queries with some ascending numbers, and counts each one's results.
    This is a test by betting that a query has more than its share of the limit. If the call is
    within the limit, the bets are at best fair, whatever the counts' distribution, and the wealth
    hardly ever reaches 1 / `_WRONG_REFUSAL`. The search itself must still count its results.
    """
    share = max_range_results() / max(queries, 1)
    if items <= share:
        return
    size = min(_MAX_TRIAL, queries // (2 * _TRIAL_BATCH) * _TRIAL_BATCH)
    trial = np.random.default_rng(0).choice(queries, size, replace=False)
    wealth, ratios = np.full(len(_STAKES), 1 / len(_STAKES)), np.empty(0)
    for numbers in trial.reshape(-1, _TRIAL_BATCH):
        ratios = np.append(ratios, latest := counts(np.sort(numbers)) / share)
        wealth *= np.prod(1 + np.outer(latest - 1, _STAKES), axis=0)
        if wealth.sum() * _WRONG_REFUSAL >= 1:
            raise _too_many(bound)
        if len(ratios) >= _MIN_TRIAL and ratios.mean() <= 1:
            return


def _too_many(bound: str) -> ValueError:
    return ValueError(
        f"{bound} admits more than {max_range_results():,} results; expected at most that many in "
        "one call (search in smaller batches)"
    )
