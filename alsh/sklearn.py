"""A neighbours transformer for scikit-learn's pipelines."""

from typing import Any, Self

import numpy as np
import scipy.sparse

from alsh.index.index import Index
from alsh.support.checks import Array, as_choice, as_fraction, as_integer, optional

optional("sklearn", "learn")

from joblib import effective_n_jobs  # noqa: E402
from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["KNeighborsTransformer"]

_METRICS = {"euclidean": "l2", "l2": "l2", "cosine": "cosine"}
_FLOATS = [np.float64, np.float32]


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns dense rows into a sparse graph of their nearest fitted samples.

    It stands in for scikit-learn's class of this name, before any estimator that takes
    `metric="precomputed"`, and finds on average at least the share `recall` of the neighbours.

    `metric` is "euclidean" or "cosine". With `mode="distance"` a row has `n_neighbors + 1`
    distances, nearest first, since a sample counts as its own neighbour; with "connectivity" it has
    `n_neighbors` ones. `n_jobs` is the number of threads: None for one, -1 for all.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        metric: str = "euclidean",
        recall: float = 0.95,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X."""
        metric = _METRICS[as_choice(self.metric, "metric", tuple(_METRICS))]
        _, _, threads = self._search_options()
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        X = validate_data(self, X, dtype=_FLOATS)
        # The index holds float32, in which a large offset would swallow the digits that decide.
        shifted = metric == "l2" and X.dtype == np.float64
        self._origin = X.mean(axis=0) if shifted else None
        self._index = Index.build(self._placed(X), metric=metric, seed=seed, threads=threads)
        self.n_samples_fit_ = self._n_features_out = len(X)
        return self

    def transform(self, X: Any) -> scipy.sparse.csr_matrix:
        """The graph from the rows of X to the fitted samples, of shape (len(X), n_samples_fit_)."""
        return self._graph(*self._neighbours(X))

    def fit_transform(self, X: Any, y: Any = None) -> scipy.sparse.csr_matrix:
        """The graph among the rows of X. Each row starts with itself, at an explicit distance 0."""
        distances, columns = self.fit(X)._neighbours(X)
        own = np.arange(len(columns))[:, None]
        others = np.argsort(columns == own, axis=1, kind="stable")[:, :-1]
        return self._graph(
            np.hstack([np.zeros(own.shape), np.take_along_axis(distances, others, axis=1)]),
            np.hstack([own, np.take_along_axis(columns, others, axis=1)]),
        )

    def _search_options(self) -> tuple[int, float, int]:
        with_self = as_choice(self.mode, "mode", ("distance", "connectivity")) == "distance"
        jobs = None if self.n_jobs is None else as_integer(self.n_jobs, "n_jobs", least=-(2**31))
        k = as_integer(self.n_neighbors, "n_neighbors") + with_self
        return k, as_fraction(self.recall, "recall"), effective_n_jobs(jobs)

    def _placed(self, X: Array) -> Array:
        if self._origin is None:
            return X
        return np.subtract(X, self._origin, out=np.empty(X.shape, np.float32), casting="unsafe")

    def _neighbours(self, X: Any) -> tuple[Array, Array]:
        check_is_fitted(self)
        k, recall, threads = self._search_options()
        X = validate_data(self, X, dtype=_FLOATS, reset=False)
        if k > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors is {self.n_neighbors}, which needs {k} samples with "
                f"mode={self.mode!r}, but n_samples={self.n_samples_fit_} were fitted"
            )
        scores, columns = self._index.search(self._placed(X), k, recall=recall, threads=threads)
        scores = scores.astype(np.float64)
        return np.sqrt(scores) if self._index.metric == "l2" else np.clip(1 - scores, 0, 2), columns

    def _graph(self, distances: Array, columns: Array) -> scipy.sparse.csr_matrix:
        count, k = columns.shape
        values = distances.ravel() if self.mode == "distance" else np.ones(columns.size)
        return scipy.sparse.csr_matrix(
            (values, columns.ravel(), k * np.arange(count + 1)), shape=(count, self.n_samples_fit_)
        )
