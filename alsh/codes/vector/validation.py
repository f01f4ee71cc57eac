"""The samples on which a `Hasher` is fitted, and the held-out queries that judge its codes."""

import numpy as np

from alsh.codes.vector.frame import Frame
from alsh.support.checks import Array
from alsh.support.metrics import ExactSearch, true_scores

SAMPLE = 4096  # rows in a sample of either side
MIN_QUERIES = 48
_HELD_OUT = 400
_SEARCHED = 1024  # queries whose best items are looked up, the held-out ones among them
_MAX_ITEMS = 1 << 20
_TOP, _NEAR, _SHORTLIST = 10, 30, 100


def some_rows(count: int, most: int, rng: np.random.Generator) -> Array:
    """At most `most` distinct row numbers, in random order."""
    return rng.choice(count, min(count, most), replace=False)


class Validation:
    """Placed samples of both sides.

    To fit on: `queries`; `typical`, a uniform sample of items; and `leaders`, items drawn as often
    as they come near the top for those queries. To judge on: `held_out` queries, and a `pool` of
    items that stands for them all.
    """

    def __init__(
        self,
        items: Array,
        queries: Array | None,
        metric: str,
        rng: np.random.Generator,
        threads: int,
    ) -> None:
        typical = items[some_rows(len(items), SAMPLE, rng)]
        self.frame = frame = Frame.around(typical, metric)
        self.typical = frame.place_items(typical)
        if queries is None or len(queries) < MIN_QUERIES:
            queries = typical if queries is None else np.vstack([queries, typical])
        asked = frame.place_queries(queries[some_rows(len(queries), SAMPLE, rng)])
        held = min(_HELD_OUT, len(asked) // 3)
        self.held_out, self.queries = asked[: max(held, 1)], asked[held:]

        rows = np.sort(some_rows(len(items), _MAX_ITEMS, rng))
        near = _best_rows(frame, items, rows, asked[:_SEARCHED], threads)
        leaders = rng.choice(near[held:].ravel(), min(near[held:].size, 3 * SAMPLE // 4))
        self.leaders = frame.place_items(items[leaders])

        # The pool has every wanted item, and samples of the likely rivals and of all the rest.
        top = min(_TOP, 1 + len(items) // 10)  # were every item wanted, all codes would tie
        wanted, places = np.unique(near[: len(self.held_out), :top], return_inverse=True)
        strata = wanted, np.setdiff1d(near, wanted), np.setdiff1d(rows, near)
        drawn = [wanted, *(part[some_rows(len(part), SAMPLE, rng)] for part in strata[1:])]
        shares = [len(part) / max(len(some), 1) for part, some in zip(strata, drawn, strict=True)]
        self.pool = frame.place_items(items[np.concatenate(drawn)])
        self._weights = np.repeat(shares, [len(some) for some in drawn])
        self._wanted = places.reshape(len(self.held_out), -1)

    def merit(self, query_signs: Array, item_signs: Array) -> float:
        """A smooth form of the share of each held-out query's top 10 in a shortlist of 100.

        An item counts 1 if its code comes first, and ½ if 100 others are as near or nearer.
        """
        bits, ranks = query_signs.shape[1], []
        for products, wanted in zip(query_signs @ item_signs.T, self._wanted, strict=True):
            distances = (bits - products.astype(np.intp)) >> 1
            tied = np.bincount(distances, self._weights)
            ranks.append((np.cumsum(tied) - tied / 2)[distances[wanted]])
        return float(np.mean(_SHORTLIST / (_SHORTLIST + np.array(ranks))))


def _best_rows(frame: Frame, items: Array, rows: Array, asked: Array, threads: int) -> Array:
    """Those of `rows` that score highest for each placed query, best first."""
    step = max(1024, (1 << 23) // frame.size)
    asked = asked[:, frame.scoring].astype(np.float32)
    best, scores = np.empty((len(asked), 0), np.intp), np.empty((len(asked), 0))
    for start in range(0, len(rows), step):
        placed = frame.place_items(items[rows[start : start + step]])
        placed = placed[:, frame.scoring].astype(np.float32)
        found = ExactSearch(placed).search(asked, _NEAR, threads=threads)
        best = np.hstack([best, rows[start + found]])
        scores = np.hstack([scores, true_scores(placed, asked, found, "ip")])
        order = np.argsort(-scores, axis=1, kind="stable")[:, :_NEAR]
        best, scores = np.take_along_axis(best, order, 1), np.take_along_axis(scores, order, 1)
    return best
