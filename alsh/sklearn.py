"""A neighbours transformer for scikit-learn's pipelines."""

from typing import Any, Self

import numpy as np
import scipy.sparse

from alsh.index.index import Index
from alsh.learn.inputs import stacked
from alsh.support.checks import Array, as_choice, as_flag, as_fraction, as_integer, optional

optional("sklearn", "learn")

from joblib import effective_n_jobs  # noqa: E402
from sklearn import get_config  # noqa: E402
from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["KNeighborsTransformer"]

_METRICS = ("euclidean", "l2", "minkowski", "sqeuclidean", "cosine")
_FLOATS = [np.float64, np.float32]


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns dense rows into a sparse graph of their nearest fitted samples.

    It stands in for scikit-learn's class of this name, before any estimator that takes
    `metric="precomputed"`, and finds on average at least the share `recall` of the neighbours.

    `metric` is "euclidean" (also "minkowski" with `p=2`), "sqeuclidean" or "cosine". With
    `mode="distance"` a row has `n_neighbors + 1` distances, nearest first, since a sample counts as
    its own neighbour; with "connectivity" it has `n_neighbors` ones. `n_jobs` is the number of
    threads: None for one, -1 for all.
    """

    p: float = 2  # for pickles from before there was such a parameter

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        metric: str = "euclidean",
        p: float = 2,
        recall: float = 0.95,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.p = p
        self.recall = recall
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X."""
        metric = "cosine" if as_choice(self.metric, "metric", _METRICS) == "cosine" else "l2"
        if self.metric == "minkowski" and self.p != 2:
            raise ValueError(f"p is {self.p!r}; expected 2, the only Minkowski metric supported")
        _, _, threads = self._search_options()
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        X = validate_data(self, stacked(X), dtype=_FLOATS)
        # The index holds float32, in which a large offset would swallow the digits that decide.
        shifted = metric == "l2" and X.dtype == np.float64
        self._origin = X.mean(axis=0) if shifted else None
        self._index = Index.build(self._placed(X), metric=metric, seed=seed, threads=threads)
        self.n_samples_fit_ = self._n_features_out = len(X)
        return self

    def transform(self, X: Any) -> Any:
        """The CSR graph from the rows of X to the fitted samples, with a column for each."""
        return self._graph(*self._neighbours(X, self._search_options()[0]))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The graph among the rows of X. Each row starts with itself, at an explicit distance 0."""
        distances, columns = self.fit(X)._nearest(None, self._search_options()[0] - 1)
        own = np.arange(len(columns))[:, None]
        return self._graph(np.hstack([np.zeros(own.shape), distances]), np.hstack([own, columns]))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and the numbers of each row's nearest fitted samples, or the numbers alone.

        Without X, those of each fitted sample, which is then not its own neighbour.
        """
        k = as_integer(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        found = self._nearest(None, k) if X is None else self._neighbours(X, k)
        return found if as_flag(return_distance, "return_distance") else found[1]

    def _search_options(self) -> tuple[int, float, int]:
        with_self = as_choice(self.mode, "mode", ("distance", "connectivity")) == "distance"
        jobs = None if self.n_jobs is None else as_integer(self.n_jobs, "n_jobs", least=-(2**31))
        k = as_integer(self.n_neighbors, "n_neighbors") + with_self
        return k, as_fraction(self.recall, "recall"), effective_n_jobs(jobs)

    def _placed(self, X: Array) -> Array:
        if self._origin is None:
            return X
        return np.subtract(X, self._origin, out=np.empty(X.shape, np.float32), casting="unsafe")

    def _neighbours(self, X: Any, k: int) -> tuple[Array, Array]:
        check_is_fitted(self)
        X = validate_data(self, stacked(X), dtype=_FLOATS, reset=False)
        return self._nearest(self._placed(X), k)

    def _nearest(self, queries: Array | None, k: int) -> tuple[Array, Array]:
        """None stands for the fitted samples, none of which is then its own neighbour."""
        check_is_fitted(self)
        _, recall, threads = self._search_options()
        if (needed := k + (queries is None)) > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors needs {needed} samples here, but n_samples={self.n_samples_fit_} "
                "were fitted"
            )
        if k == 0:  # a connectivity graph in which each sample is its one neighbour
            return np.empty((self.n_samples_fit_, 0)), np.empty((self.n_samples_fit_, 0), np.int64)
        if queries is None:
            scores, columns = self._index.neighbors(k, recall=recall, threads=threads)
        else:
            scores, columns = self._index.search(queries, k, recall=recall, threads=threads)
        scores = scores.astype(np.float64)
        if self._index.metric == "cosine":
            return np.clip(1 - scores, 0, 2), columns
        return scores if self.metric == "sqeuclidean" else np.sqrt(scores), columns

    def _graph(self, distances: Array, columns: Array) -> Any:
        count, k = columns.shape
        values = distances.ravel() if self.mode == "distance" else np.ones(columns.size)
        as_sparray = get_config().get("sparse_interface") == "sparray"
        return (scipy.sparse.csr_array if as_sparray else scipy.sparse.csr_matrix)(
            (values, columns.ravel(), k * np.arange(count + 1)), shape=(count, self.n_samples_fit_)
        )
