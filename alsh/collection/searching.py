"""A search of one version: by vectors, by words or by both, and for items or for groups."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from alsh.collection.columns import ColumnName, Reading
from alsh.collection.database import Database
from alsh.collection.inputs import as_metadata_key, as_vectors
from alsh.collection.keywords import as_query
from alsh.collection.lanes import is_among
from alsh.collection.results import Hits
from alsh.collection.view import EVERYTHING, NeedsDatabase, View
from alsh.collection.where import Condition, compile_where
from alsh.index.data.filter import IdFilter
from alsh.index.index import Index
from alsh.index.limits import MAX_K
from alsh.support.arrays import Flags, Ids, Scores, Vectors, VectorsLike
from alsh.support.checks import as_array, as_fraction, as_integer, as_matched
from alsh.support.threads import thread_count

FUSION_OFFSET = 60  # added to each rank, as Cormack, Clarke and Büttcher do
FUSED_DEPTH = 100  # of each ranking, if k is less

_ITEMS_A_GROUP = 4  # that are sought at first
_FEW_STRAYS = 1 / 256  # of the items. So few of other versions are seldom among the best.

Ranking = tuple[Scores, Ids]  # scores and numbers, best first


class Request(NamedTuple):
    """The arguments of `search`. A list has a condition, or an FTS5 query, for each query."""

    queries: VectorsLike
    k: int
    where: Condition | list[Condition] | None
    text: str | list[str] | None
    group_by: str | None
    recall: float
    threads: int | None


def as_request(
    queries: VectorsLike,
    k: object,
    where: Any,
    text: Any,
    group_by: object,
    recall: object,
    threads: Any,
) -> Request:
    """Check all that does not depend on the collection."""
    if queries is None and text is None:
        raise TypeError("queries is None, and so is text; expected vectors, words, or both")
    if isinstance(queries, str):
        raise TypeError(f"queries is {queries!r:.60}; expected vectors (pass words as text=)")
    if isinstance(where, list | tuple):
        where = [
            EVERYTHING if one is None else compile_where(one, f"where[{row}]")
            for row, one in enumerate(where)
        ]
    elif where is not None:
        where = compile_where(where)
    if isinstance(text, list | tuple | np.ndarray):
        text = [as_query(one, f"text[{row}]") for row, one in enumerate(text)]
    elif text is not None:
        text = as_query(text, "text")
    return Request(
        queries,
        as_integer(k, "k", most=MAX_K),
        where,
        text,
        None if group_by is None else as_metadata_key(group_by, "group_by"),
        as_fraction(recall, "recall"),
        None if threads is None else thread_count(threads),
    )


def search(request: Request, view: View, database: Database | None) -> Hits:
    """Without a database, it raises `NeedsDatabase` unless memory has all that it needs."""
    queries, k, where, text, group_by, _, _ = request
    if queries is not None and view.settings.columns:
        queries = as_matched(queries, "queries", view.settings.columns)
    k = max(min(k, view.count), 1)
    if text is None and group_by is None and not isinstance(where, list):
        allow = None if where is None else view.filter(where, database)
        return Hits(*_nearest(request, view, queries, k, allow), view)
    if text is not None and view.settings.text_key is None:
        raise ValueError(
            "text needs to know which key of the metadata holds the texts; open the collection "
            "for writing with text_key="
        )
    if queries is None:
        vectors, single = None, isinstance(text, str) and not isinstance(where, list)
        count = 1 if single else len(text if isinstance(text, list) else where)  # type: ignore[arg-type]
    else:
        queries = as_array(queries, "queries")
        vectors = as_vectors(queries, "queries", view.settings.dimensions)
        count, single = len(vectors), queries.ndim == 1 and len(queries) > 0
    conditions, texts = _for_each(where or EVERYTHING, count), _for_each(text, count)
    for name, given in ("where", conditions if where != [] else []), ("text", texts):
        if len(given) != count:
            raise ValueError(
                f"{name} has {len(given)} entries; expected {count}, one for each query"
            )
    scores, numbers = np.zeros((count, k), np.float32), np.full((count, k), -1)
    for rows, condition in _alike(conditions):
        if vectors is not None and text is None and group_by is None:
            allow = None if condition is EVERYTHING else view.filter(condition, database)
            scores[rows], numbers[rows] = _nearest(request, view, vectors[rows], k, allow)
            continue
        for row in rows:
            query = _Query(
                request, view, database, None if vectors is None else vectors[row], texts[row]
            )
            found = query.best(k, condition) if group_by is None else query.groups(k, condition)
            scores[row, : len(found[0])], numbers[row, : len(found[0])] = found
    return Hits(scores[0], numbers[0], view) if single else Hits(scores, numbers, view)


def measure_recall(request: Request, view: View, database: Database) -> float:
    if isinstance(request.where, list):
        raise TypeError("where is a list; expected one dict for all the queries")
    queries = as_matched(request.queries, "queries", view.settings.columns)
    index, allow = _index_of(view, queries), None
    if request.where is not None or len(index) != view.count:
        allow = view.filter(request.where or EVERYTHING, database)
    k = max(min(request.k, view.count), 1)
    return index.measure_recall(queries, k, recall=request.recall, allow=allow)


def _for_each(given: Any, count: int) -> Sequence[Any]:
    return given if isinstance(given, list) else [given] * count


def _alike(conditions: Sequence[Condition]) -> Iterator[tuple[list[int], Condition]]:
    """Each distinct condition, with the rows that have it."""
    rows: dict[Condition, list[int]] = {}
    for row, condition in enumerate(conditions):
        rows.setdefault(condition, []).append(row)
    return ((some, condition) for condition, some in rows.items())


def _index_of(view: View, queries: VectorsLike) -> Index:
    """Its own, or an empty one to check the arguments while any dimensions will do."""
    if view.index is not None:
        return view.index
    shape = as_array(queries, "queries").shape
    return Index.build(np.empty((0, max(shape[-1:] + (1,))), np.float32))


def _nearest(
    request: Request, view: View, queries: VectorsLike, k: int, allow: IdFilter | None
) -> Ranking:
    """The index's answer, without the items that it holds for other versions."""
    index, recall, threads = _index_of(view, queries), request.recall, request.threads
    if allow is None and (strays := len(index) - view.count) <= _FEW_STRAYS * view.count:
        scores, numbers = index.search(queries, k, recall=recall, threads=threads)
        if view.has_all(numbers) if strays else view.reaches(numbers):
            return scores, numbers
    allow = view.filter(EVERYTHING, None) if allow is None else allow
    return index.search(queries, k, recall=recall, allow=allow, threads=threads)


class _Query(NamedTuple):
    """One query, which has a vector, or words, or both."""

    request: Request
    view: View
    database: Database | None
    vector: Vectors | None
    words: str | None

    def best(self, k: int, condition: Condition) -> Ranking:
        scores, numbers = self._ranked(k, condition, None, 0)
        return scores[:k], numbers[:k]

    def groups(self, k: int, condition: Condition) -> Ranking:
        """The best item of each of the best k groups. Each round bars the groups found so far."""
        view, key = self.view, str(self.request.group_by)
        codes, grouped = view.column(ColumnName(key, Reading.GROUPS), self.database).groups()
        best: dict[int, tuple[float, int]] = {}  # by code, or by minus the number of a lone item
        depth, passed, left = _ITEMS_A_GROUP * k, 0, None
        while True:
            scores, numbers = self._ranked(depth, condition, left, passed)
            rows = view.rows_of(numbers)
            labels = np.where(grouped[rows], codes[rows], -numbers)
            for label, *hit in zip(labels.tolist(), scores.tolist(), numbers.tolist(), strict=True):
                best.setdefault(label, (hit[0], hit[1]))
            if len(best) >= k or len(numbers) < depth:
                break
            left = view.admitted(condition, self.database) if left is None else left
            left &= ~(is_among(codes, [label for label in best if label >= 0]) & grouped)
            left[rows], passed, depth = False, passed + len(numbers), 2 * depth
        ascending = self.words is None and view.settings.metric == "l2"
        hits = sorted(best.values(), key=lambda hit: hit[0], reverse=not ascending)[:k]
        return np.array([hit[0] for hit in hits]), np.array([hit[1] for hit in hits], np.int64)

    def _ranked(self, depth: int, condition: Condition, left: Flags | None, passed: int) -> Ranking:
        """The best `depth` or more. Once some have `passed`, only those that are `left` count."""
        view, database, rankings = self.view, self.database, []
        if self.vector is not None and self.words is not None:
            depth = max(depth, FUSED_DEPTH)
        if self.words is not None:
            if database is None:
                raise NeedsDatabase
            admitted = left
            if left is None and condition is not EVERYTHING:
                admitted = view.admitted(condition, database)
            among = None if admitted is None else view.bitmap_of(admitted)
            rankings.append(database.best_texts(self.words, among, depth))
        if self.vector is not None:
            allow = None if left is None else view.filter_of(left)
            if left is None and condition is not EVERYTHING:
                allow = view.filter(condition, database)
            k = max(min(depth, view.count), 1)
            scores, numbers = _nearest(self.request, view, self.vector, k, allow)
            rankings.append((scores[numbers >= 0], numbers[numbers >= 0]))
        return rankings[0] if len(rankings) == 1 else _fused(rankings, passed)


def _fused(rankings: list[Ranking], passed: int) -> Ranking:
    """Reciprocal rank fusion. Equal sums go to the better rank by words."""
    sums: dict[int, float] = {}
    for _, numbers in rankings:
        for rank, number in enumerate(numbers.tolist(), passed + 1):
            sums[number] = sums.get(number, 0.0) + 1 / (FUSION_OFFSET + rank)
    order = sorted(sums, key=sums.__getitem__, reverse=True)
    return np.array([sums[number] for number in order]), np.array(order, np.int64)
