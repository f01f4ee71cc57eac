"""`CoClustering` and `Clustering`."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, BiclusterMixin, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from alsh.learn.cluster.graph import known_entries, unmasked
from alsh.learn.cluster.plot import plot_clusters
from alsh.learn.cluster.solve import MAX_ITER, TOL, Solution, solve
from alsh.support.checks import Array
from alsh.support.frames import columns_as_rows


class _Agreement(BaseEstimator):
    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        relaxation: str = "max-norm",
        solver: str = "auto",
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.relaxation = relaxation
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _solve(self, sim: Any, *, tied: bool) -> Solution:
        if sparse.issparse(sim):
            known = known_entries(sim)
            validate_data(self, sim, skip_check_array=True)
        else:
            known = known_entries(validate_data(self, unmasked(sim), ensure_all_finite=False))
        solution = solve(known, tied=tied, **self.get_params())
        self.n_clusters_, self.n_iter_ = solution.n_clusters, solution.n_iter
        self.objective_, self.bound_ = solution.objective, solution.bound
        return solution


class CoClustering(BiclusterMixin, _Agreement):
    """Label the rows and the columns of a similarity so as to maximise `Σ sim·K`.

    K is +1 where the row and the column share a label, and -1 elsewhere. So positive entries pull
    together and negative ones push apart: centre ratings first. NaN, and whatever a sparse matrix
    does not store, is unknown and counts for nothing.

    `n_clusters` is the most labels to use; None leaves that to the objective. `relaxation` is
    "max-norm" or, for small input, "absolute" or "squared" (the error over the same set) or
    "trace-norm" (a looser baseline). `solver` is "cvxpy", "low-rank", or "auto" to choose by size.
    The low-rank solver stops after `max_iter` sweeps, or once ten change its value by less than
    `tol * Σ|sim|`. Stopping early loosens the bound, which still holds.

    Fitting sets `row_labels_`, `column_labels_`, `n_clusters_` (the labels used), `objective_`,
    `bound_` (which no labelling exceeds) and `n_iter_`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the dense or sparse similarity `X`. `y` is ignored."""
        self.row_labels_, self.column_labels_ = self._solve(X, tied=False)[:2]
        return self

    @property
    def rows_(self) -> Array:
        """Whether each cluster holds each row."""
        return self.row_labels_ == np.arange(self.n_clusters_)[:, None]

    @property
    def columns_(self) -> Array:
        """Whether each cluster holds each column."""
        return self.column_labels_ == np.arange(self.n_clusters_)[:, None]

    def plot(self, X: Any, *, ax: Any = None) -> Any:
        """Draw the similarity `X` in order of cluster, and return matplotlib's axes."""
        check_is_fitted(self, "row_labels_")
        return plot_clusters(known_entries(X), self.row_labels_, self.column_labels_, ax)


class Clustering(ClusterMixin, _Agreement):
    """`CoClustering` for a square similarity whose row i and column i are the same thing.

    The similarity need not be symmetric, and its diagonal counts. Fitting sets `labels_`,
    `n_clusters_`, `objective_`, `bound_` and `n_iter_`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the dense or sparse similarity `X`. `y` is ignored."""
        self.labels_ = self._solve(columns_as_rows(X), tied=True).row_labels
        return self

    def plot(self, X: Any, *, ax: Any = None) -> Any:
        """Draw the similarity `X` in order of cluster, and return matplotlib's axes."""
        check_is_fitted(self, "labels_")
        return plot_clusters(known_entries(columns_as_rows(X)), self.labels_, self.labels_, ax)
