"""The index of items that only an expensive function can score."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from alsh.index.limits import MAX_K, require_results_fit
from alsh.similarity import storage
from alsh.similarity.calls import Functions, as_functions, as_queries, as_scored, keeping
from alsh.similarity.model import Search
from alsh.similarity.stopping import allowed_calls
from alsh.similarity.storage import MAX_SAMPLE, MAX_SEED, MIN_SAMPLE, State
from alsh.similarity.tuning import calibrated_model
from alsh.support.arrays import Ids, Matrix, Reals
from alsh.support.atomic import FilePath
from alsh.support.checks import as_fraction, as_integer
from alsh.support.progress import Report, portion, progress

MAX_SCORES = 1 << 32  # of the sample: 32 GB, with the vectors
REFIT_GROWTH = 1.1  # `add` calibrates again once the items have grown by this factor
# `add` scores this many old items again, to tell that it was given the queries of the build. Scores
# may differ by this share of their spread, as those of a model in half precision do.
CHECKED_ITEMS, CHECK_TOLERANCE = 3, 0.25
PROXY_SHARE, SCORING_SHARE = 0.05, 0.9  # of the progress bar, where those stages end


class SimilarityIndex:
    """Finds a query's best items under an expensive function, and calls it on few of them.

    Make one with `SimilarityIndex.build` or `SimilarityIndex.load`. Items are the ids from 0, and a
    query is whatever the function takes. Threads may search it at once, but not during `add`.

    The method is adaptive CUR, after Yadav and others: predict the scores from those of a sample of
    queries, score the most promising items, refit the prediction to them, and repeat.
    """

    _state: State
    _functions: Functions
    _queries: list[Any] | None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("make a SimilarityIndex with SimilarityIndex.build or SimilarityIndex.load")

    @classmethod
    def _around(cls, state: State, functions: Functions, queries: list[Any] | None) -> Self:
        index = cls.__new__(cls)
        index._state, index._functions, index._queries = state, functions, queries
        return index

    @classmethod
    def build(
        cls,
        score: Callable[[Any, Ids], Any],
        n_items: int,
        *,
        queries: Any,
        proxy: Callable[[Any], Any] | None = None,
        seed: int = 0,
        scored: Any = None,
    ) -> Self:
        """Score every item for each of a sample of `queries`, best a few hundred distinct ones.

        `score(query, ids)` returns a number for each of at most 1,024 ids, larger for a better
        item. `proxy(query)` returns a cheap score for all `n_items`; give one if there is any. The
        build costs as much as `len(queries)` exact searches, so it repays only many more searches.

        `scored` is a table of queries × items with the scores known so far, and NaN elsewhere.
        Whatever exception ends a build, Ctrl-C included, has that table as its attribute `scored`.
        """
        functions, sample = as_functions(score, proxy), as_queries(queries)
        if not MIN_SAMPLE <= len(sample) <= MAX_SAMPLE:
            raise ValueError(
                f"queries has length {len(sample):,}; expected a sample of {MIN_SAMPLE} to "
                f"{MAX_SAMPLE:,} queries, best a few hundred"
            )
        count = as_integer(n_items, "n_items", most=MAX_SCORES // len(sample))
        seed = as_integer(seed, "seed", least=0, most=MAX_SEED)
        scores = as_scored(scored, (len(sample), count))
        with keeping(scores), progress("building") as report:
            proxies = _score_sample(functions, sample, scores, 0, report)
            fitted = calibrated_model(scores, proxies, seed, portion(report, SCORING_SHARE, 1))
        return cls._around(State(scores, *fitted, proxy is not None, seed), functions, sample)

    def search(
        self, queries: Any, k: int = 10, *, recall: float = 0.95, calls: int | None = None
    ) -> tuple[Matrix, Ids]:
        """The true float64 scores and the int64 ids of each query's best k items, best first.

        Both have shape (len(queries), k). For queries like the sample, on average at least the
        share `recall` of the true best k is found; 1.0 scores every item. `calls` overrides that:
        it is the number of items to score for each query. Equal scores go to the smaller id, and
        missing places hold id -1 and a score of -inf.
        """
        queries, count = as_queries(queries), len(self)
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        require_results_fit(len(queries), k, count)
        patience = self._state.patience.needed(k, recall, count)
        if calls is not None:
            calls = as_integer(calls, "calls", least=min(k, count))
        elif recall == 1 or patience >= count:
            calls = count
        allowed = partial(allowed_calls, patience, k) if calls is None else lambda _: calls
        scores, ids = np.full((len(queries), k), -np.inf), np.full((len(queries), k), -1, np.int64)
        with progress("searching") as report:
            for number, query in enumerate(queries):
                seen, values = self._explore(query, number, allowed)
                best = np.lexsort((seen, -values))[:k]
                scores[number, : len(best)], ids[number, : len(best)] = values[best], seen[best]
                report("scoring", (number + 1) / len(queries))
        return scores, ids

    def _explore(
        self, query: Any, number: int, allowed: Callable[[Reals], int]
    ) -> tuple[Ids, Reals]:
        """The ids that one query scores, and their scores."""
        score = partial(self._functions.scores, query, number)
        if allowed(np.zeros(0)) >= len(self):
            return (everything := np.arange(len(self))), score(everything)
        search = Search(self._state.model, self._functions.proxies(query, number, len(self)))
        return search.run(score, allowed)

    def add(self, count: int, *, scored: Any = None) -> Ids:
        """Take `count` more items, which both functions must already know, and return their ids.

        Each is scored for every sample query. `scored` is as for `build`, for the new items alone.
        A call that fails changes nothing.
        """
        state, first, sample = self._state, len(self), self._queries
        if sample is None:
            raise ValueError("add needs the sample of the build; pass it to load as queries=")
        count = as_integer(count, "count", least=0, most=MAX_SCORES // len(sample) - first)
        new, ids = as_scored(scored, (len(sample), count)), np.arange(first, first + count)
        if not count:
            return ids
        with keeping(new), progress("adding") as report:
            self._require_same_sample(sample)
            proxies = _score_sample(self._functions, sample, new, first, report)
            scores, model, patience = np.hstack([state.scores, new]), state.model, state.patience
            if first + count > REFIT_GROWTH * patience.items:
                report = portion(report, SCORING_SHARE, 1)
                model, patience = calibrated_model(scores, proxies, state.seed, report)
            else:
                vectors = model.vectors_of(new, None if proxies is None else proxies[:, first:])
                model = model._replace(vectors=np.vstack([model.vectors, vectors]))
                if model.shortlister is not None:
                    model.shortlister.add(vectors, ids=ids)
            self._state = state._replace(scores=scores, model=model, patience=patience)
        return ids

    def _require_same_sample(self, sample: list[Any]) -> None:
        """Other queries, or another order, would give new items vectors that mean nothing."""
        numbers = np.unique(np.linspace(0, len(sample) - 1, CHECKED_ITEMS, dtype=int)).tolist()
        for number in numbers:
            row = self._state.scores[number].astype(np.float64)
            ids = np.argsort(row)[-CHECKED_ITEMS:]
            now = self._functions.scores(sample[number], number, ids).astype(np.float32)
            worst = np.abs(now - row[ids]).argmax()
            if abs(now[worst] - row[ids[worst]]) > CHECK_TOLERANCE * (row.std() or abs(row[0])):
                raise ValueError(
                    f"score gives {now[worst]:.6g} for sample query {number} and item "
                    f"{ids[worst]}; expected {row[ids[worst]]:.6g}, as in the build, so the "
                    "function, the queries or their order has changed"
                )

    def save(self, path: FilePath) -> None:
        """Write all but the functions and the queries. If that fails, the file stays as it was."""
        storage.write(path, self._state)

    @classmethod
    def load(
        cls,
        path: FilePath,
        score: Callable[[Any, Ids], Any],
        *,
        proxy: Callable[[Any], Any] | None = None,
        queries: Any = None,
    ) -> Self:
        """Read what `save` wrote, given the functions of the build. Only `add` needs `queries`."""
        functions, state = as_functions(score, proxy), storage.read(path)
        if state.has_proxy != (proxy is not None):
            given, built = ("missing", "one") if state.has_proxy else ("given", "none")
            raise ValueError(f"proxy is {given}; expected {built}, as when the index was built")
        sample = None if queries is None else as_queries(queries)
        if sample is not None and len(sample) != len(state.scores):
            raise ValueError(
                f"queries has length {len(sample)}; expected the {len(state.scores)} of the build"
            )
        return cls._around(state, functions, sample)

    def __len__(self) -> int:
        return self._state.scores.shape[1]

    def __repr__(self) -> str:
        patience = self._state.patience
        return (
            f"<alsh.SimilarityIndex: {len(self):,} items, {len(self._state.scores):,} sample "
            f"queries, {patience.distinct:,} distinct, {patience.default_calls:,} calls "
            "for a default search>"
        )


def _score_sample(
    functions: Functions, sample: list[Any], table: Matrix, first: int, report: Report
) -> Matrix | None:
    """Fill in the scores of the items from `first` on, and return the proxy's of all items."""
    # The proxy goes first, so that a fault in it shows before the long part.
    proxies = functions.proxy_table(sample, first + table.shape[1], portion(report, 0, PROXY_SHARE))
    functions.fill(table, sample, first, portion(report, PROXY_SHARE, SCORING_SHARE))
    return proxies
