"""Rough nanoseconds on a card, by which a call chooses between a scan and a plain product.

They follow from an H100's data sheet, and have not been measured. No recall depends on them.
"""

from alsh.gpu.exact import MIN_FOR_PRODUCT, span
from alsh.index.search.costs import Count
from alsh.kernels.common.counters import BLOCK

_MULTIPLICATION, _BYTE = 1 / 25_000, 1 / 2500  # in a float64 product, and from memory
_SELECTION = 0.015  # writing one ceiling, and the passes of `topk` over it
_WIDENING = 36  # bytes that are moved for each value of a row, before a product
_OFFER, _SCAN = 5e5, 6e6  # the launches of one `offer`, and of a usual search's rounds
_FILTER_POWER = 0.6  # a scan costs 1 / share**this times as much, where a share is admitted


def scan(dimensions: int, blocks: int, rounds: Count, visits: Count, rows: Count) -> Count:
    """One query's share of a batch, among so many `blocks`, apart from the launches."""
    rating = blocks * (dimensions * _MULTIPLICATION + 3 * _SELECTION * (1 + rounds))
    return rating + visits * BLOCK * _SELECTION + rows * 4 * dimensions * _BYTE


def scan_pays(queries: int, dimensions: int, eligible: int, share: float, cost: float) -> bool:
    """Whether scans that each `cost` so much unfiltered are quicker than exact search."""
    each, once = dimensions * _MULTIPLICATION, dimensions * _WIDENING * _BYTE
    if queries < MIN_FOR_PRODUCT:
        each, once = 4 * dimensions * _BYTE, 0
    exact = eligible * (once + queries * (each + _SELECTION))
    exact += _OFFER * eligible / span(queries, dimensions)
    return eligible > 0 and _SCAN + queries * cost / share**_FILTER_POWER < exact
