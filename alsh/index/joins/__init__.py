"""Self-joins: every item's neighbours, and all pairs of items within a threshold.

The queries are the items, so a join need not trust the index's calibration, which may be for other
queries. It answers a `sample` of the items exactly, and takes the least of the `efforts` that gives
them the recall. A pair that is found from either end counts for both. Items are taken in the order
of their rows, which is that of the cells, so most of what one reads is in cache from the last.
"""

from alsh.index.joins.graph import neighbors
from alsh.index.joins.pairs import pairs_within

__all__ = ["neighbors", "pairs_within"]
