"""Made-up kinds of search, whose answers are known.

Real searches differ from the reference in more ways than any sample shows: a query's neighbours or
its topic have been deleted, a filter bars them, or it is of a kind that the items lack. The
stopping rule learns from these kinds, and its limit must hold for every one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alsh.index.data.blocks import MISFIT, Blocks
from alsh.index.data.table import Table
from alsh.index.recall.held_out import MAX_COPIES, Answered, deep_count
from alsh.index.search.efforts import DEPTHS
from alsh.kernels.common.scoring import L2
from alsh.kernels.search.search import MAX_EXCLUDED
from alsh.support.arrays import Reals, Rows, Vectors
from alsh.support.metrics import unit_rows

_PLENTY = 4  # times the usual queries of a kind, where searches are as cheap as on a GPU
_KIND_SHARE, _MIN_KIND = 1 / 12, 48  # queries of each kind, for each reference query and at least
# Shares of the items: a topic that is gone, and one side that is left.
_TOPIC_SHARE, _SIDE_SHARE = 0.1, 0.2
_FAVOURITE_SHARE = 0.3  # of the items, those that score best for the mean query
_RANDOM_SHARES = (0.4, 0.05)  # that a filter admits at random
_WORST_SHARE = 0.02  # of the items, those that are coded worst
_BLENDED = 4  # items in a query that is like none of them
_TOPIC_QUERIES, _MAX_TOPICS, _TOPIC_ROUNDS = 75, 8, 5  # for k-means of the reference
_SPAN = 4096

# Queries, a depth and perhaps the only rows that count, to their answers.
Oracle = Callable[[Vectors, int, Rows | None], Answered]


class Kind(NamedTuple):
    """Answered queries, which may return only the rows `among`, if there are any."""

    name: str
    answered: Answered
    among: Rows | None = None


def made_up_kinds(
    table: Table,
    blocks: Blocks,
    reference: Answered,
    of_items: bool,
    oracle: Oracle,
    rng: np.random.Generator,
    plenty: bool = False,
) -> list[Kind]:
    """Kinds of search for these items. Those that need their vectors are left out if there are
    none."""
    count = max(int(_KIND_SHARE * len(reference)), _MIN_KIND) * (_PLENTY if plenty else 1)
    queries = _unfiltered(table, blocks, reference.queries, of_items, count, rng)
    kinds = [Kind("neighbours gone", _neighbours_gone(reference, rng))]
    kinds += map(Kind, queries, _answered_together(oracle, list(queries.values())))
    for name, (some, among) in _filtered(table, reference.queries, count, rng).items():
        if len(among) > MAX_COPIES + DEPTHS[0]:
            kinds.append(Kind(name, _answered_together(oracle, [some], among)[0], among))
    return kinds


def topics_of(queries: Vectors) -> list[Rows]:
    """The numbers of some queries, by topic, if they are enough. Some topics are harder than the
    average, and a user's queries may all be of one."""
    if (count := min(len(queries) // _TOPIC_QUERIES, _MAX_TOPICS)) < 2:
        return []
    directions = unit_rows(queries.astype(np.float64))
    directions = unit_rows(directions - directions.mean(axis=0))
    centres = directions[:count]
    for _ in range(_TOPIC_ROUNDS):
        members = np.argmax(directions @ centres.T, axis=1) == np.arange(count)[:, None]
        centres = unit_rows(members @ directions)
    return [np.flatnonzero(one) for one in members if one.sum() >= _MIN_KIND]


def _answered_together(
    oracle: Oracle, kinds: list[Vectors], among: Rows | None = None
) -> list[Answered]:
    """Each kind's answers, of which the first few are deep, from two passes over the items."""
    deeps, rests = zip(*(np.split(one, [deep_count(len(one))]) for one in kinds), strict=True)
    halves = []
    for parts, depth in (deeps, DEPTHS[-1]), (rests, DEPTHS[0]):
        answered, ends = oracle(np.vstack(parts), depth, among), np.cumsum([0, *map(len, parts)])
        halves.append([answered.some(slice(*ends[at : at + 2])) for at in range(len(kinds))])
    return [Answered.joined(list(pair)) for pair in zip(*halves, strict=True)]


def _neighbours_gone(reference: Answered, rng: np.random.Generator) -> Answered:
    """Each query that has deep answers, once without a few of its best and once without many."""
    deep = reference.some(np.repeat(np.arange(deep_count(len(reference))), 2))
    most = min(MAX_EXCLUDED - MAX_COPIES, deep.rows.shape[1] // 4 + 1)
    powers = np.sqrt((np.arange(len(deep)) % 2 + rng.random(len(deep))) / 2)
    gone = min(3, most) ** (1 - powers) * most**powers
    return deep.without(np.arange(most) < gone[:, None].astype(int))


def _unfiltered(
    table: Table,
    blocks: Blocks,
    reference: Vectors,
    of_items: bool,
    count: int,
    rng: np.random.Generator,
) -> dict[str, Vectors]:
    stored = table.store.has_vectors

    def items() -> Vectors:
        if stored:
            return table.store.read(rng.integers(len(table), size=count))
        return reference[rng.integers(len(reference), size=count)]

    drawn = np.array([items() for _ in range(_BLENDED)], np.float64)
    mean, deviations = drawn.mean(axis=(0, 1)), drawn.std(axis=(0, 1))
    centre = mean if table.metric == L2 else 0  # a query's length matters only there
    kinds = {
        "noise": centre + deviations * rng.standard_normal((count, table.dimensions)),
        "blends": centre + (drawn - mean).sum(axis=0) / np.sqrt(_BLENDED),
    }
    pairs = reference[rng.integers(len(reference), size=(2, count))]
    kinds["midpoints"] = pairs.mean(axis=0, dtype=np.float64).astype(np.float32)
    if stored:
        kinds["worst coded"] = table.store.read(
            rng.permutation(_worst_coded(blocks, len(table), count))[:count]
        )
        kinds |= {} if of_items else {"items": items()}
    limit = float(np.abs(drawn).max())
    return {
        name: np.clip(some, -limit, limit).astype(np.float32)
        if name in ("noise", "blends")
        else some
        for name, some in kinds.items()
    }


def _worst_coded(blocks: Blocks, items: int, count: int) -> Rows:
    """The rows whose error is largest for their scale, as those of a rare topic are."""
    slots = blocks.slots[:items]
    errors, scales = (one(slice(None)).reshape(-1)[slots] for one in (blocks.errors, blocks.scales))
    ratios = np.where(errors < MISFIT, errors, 0) / scales.astype(np.float64)
    return np.argsort(-ratios, kind="stable")[: max(int(_WORST_SHARE * items), count)]


def _filtered(
    table: Table, reference: Vectors, count: int, rng: np.random.Generator
) -> dict[str, tuple[Vectors, Rows]]:
    """Queries, each kind with the rows that its filter admits."""

    def some() -> Vectors:
        return reference[rng.permutation(len(reference))[:count]]

    kinds = {
        f"{share:.0%} at random": (some(), np.flatnonzero(rng.random(len(table)) < share))
        for share in _RANDOM_SHARES
    }
    if not table.store.has_vectors:
        return kinds
    centred = unit_rows(reference - reference.mean(axis=0))
    pivot, mean = centred[rng.integers(len(reference))], reference.mean(axis=0, dtype=np.float64)
    topic, side = _products(table, np.array([pivot, unit_rows(mean[None])[0]], np.float32))
    nearest = rng.permutation(np.argsort(-centred @ pivot, kind="stable")[:count])
    kinds["topic gone"] = (
        reference[nearest],
        np.flatnonzero(topic < np.quantile(topic, 1 - _TOPIC_SHARE)),
    )
    kinds["one side"] = some(), np.flatnonzero(side < np.quantile(side, _SIDE_SHARE))
    others = np.flatnonzero(side < np.quantile(side, 1 - _FAVOURITE_SHARE))
    kinds["favourites gone"] = some(), others
    return kinds


def _products(table: Table, directions: Vectors) -> Reals:
    parts = (table.store.read(slice(start, start + _SPAN)) for start in range(0, len(table), _SPAN))
    return np.hstack([directions @ part.T for part in parts])
