"""Self-joins: every item's neighbours, and all pairs of items within a threshold.

The queries are the items, so a join need not trust the index's calibration, which may be for other
queries. It finds the true neighbours of a `sample` of the items, and takes the least of the
`efforts` that gives them the recall. A pair that either end finds counts for both. Items are taken
in the order of their rows, and so of their cells: most of what one reads is in cache from the last.
"""

from alsh.index.joins.graph import neighbors
from alsh.index.joins.pairs import pairs_within

__all__ = ["neighbors", "pairs_within"]
