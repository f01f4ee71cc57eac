"""Joining an index's items with themselves."""

from alsh.index.joins.graph import neighbors
from alsh.index.joins.pairs import pairs_within

__all__ = ["neighbors", "pairs_within"]
