"""Recommendations from the `implicit` library's matrix factorizations, by an `Index`."""

from typing import Any

import numpy as np
import scipy.sparse

from alsh.index.index import Index
from alsh.index.inputs import as_listed_ids
from alsh.support.checks import Array, as_fraction, as_ids, as_integer
from alsh.support.threads import thread_count

__all__ = ["Recommender"]

_WATCHED = 32  # items whose factors show a new fit; reading all would cost as much as exact search


class Recommender:
    """Answers `recommend` and `similar_items` for a fitted ALS, BPR or LMF model.

    Both take the model's own arguments and return `(ids, scores)`, with on average at least the
    share `recall` of its answers. Where the filters leave fewer than N items, the last ids are -1.
    Each builds its index on first use, and again after `fit` or new items. Make a new one after
    `partial_fit_items` has changed some items' factors in place.
    """

    def __init__(self, model: Any, *, recall: float = 0.95, threads: int | None = None) -> None:
        if not (hasattr(model, "item_factors") and hasattr(model, "user_factors")):
            raise TypeError(
                f"model is a {type(model).__name__}; expected one of implicit's matrix "
                "factorizations, such as AlternatingLeastSquares"
            )
        if model.item_factors is None or model.user_factors is None:
            raise ValueError("model has no factors yet; expected a model that was fitted")
        thread_count(threads)
        self.model = model.to_cpu() if hasattr(model, "to_cpu") else model
        self.recall, self.threads = as_fraction(recall, "recall"), threads
        self._built: dict[str, tuple[tuple[int, bytes], Index]] = {}

    def _index(self, metric: str) -> Index:
        """The index of the items' factors, built again if a fit has changed them."""
        factors = self.model.item_factors
        mark = len(factors), factors[:: 1 + len(factors) // _WATCHED].tobytes()
        if (built := self._built.get(metric)) is None or built[0] != mark:
            sample = self.model.user_factors if metric == "ip" else None
            index = Index.build(factors, queries=sample, metric=metric, threads=self.threads)
            built = self._built[metric] = mark, index
        return built[1]

    def recommend(
        self,
        userid: Any,
        user_items: Any,
        N: int = 10,
        filter_already_liked_items: bool = True,
        filter_items: Any = None,
        recalculate_user: bool = False,
        items: Any = None,
    ) -> tuple[Array, Array]:
        """The best N items for a user, or for each of some.

        `user_items` is a sparse matrix with a row for each of them, whose items are left out if
        `filter_already_liked_items`. So are all `filter_items`, and all but the `items`, if given.
        """
        count = np.size(userid)
        if filter_already_liked_items or recalculate_user:
            user_items = _rows_for(count, user_items, "user_items")
        if recalculate_user:
            queries = self.model.recalculate_user(userid, user_items)
        else:
            queries = _factors_of(self.model.user_factors, userid, "userid")
        barred: Any = self._named(filter_items, "filter_items")
        if filter_already_liked_items:
            # To implicit, an entry that is stored counts as seen even if it is zero.
            seen = np.split(user_items.indices, user_items.indptr[1:-1])[:count]
            barred = [np.unique(row if barred is None else np.append(row, barred)) for row in seen]
        return self._search(self._index("ip"), userid, queries, N, items, barred)

    def similar_items(
        self,
        itemid: Any,
        N: int = 10,
        recalculate_item: bool = False,
        item_users: Any = None,
        filter_items: Any = None,
        items: Any = None,
    ) -> tuple[Array, Array]:
        """The N items nearest by cosine to an item, or to each of some, itself included."""
        if recalculate_item:
            item_users = _rows_for(np.size(itemid), item_users, "item_users")
            queries = self.model.recalculate_item(itemid, item_users)
        else:
            queries = _factors_of(self.model.item_factors, itemid, "itemid")
        barred = self._named(filter_items, "filter_items")
        return self._search(self._index("cosine"), itemid, queries, N, items, barred)

    def _named(self, ids: Any, name: str) -> Array | None:
        """The distinct ids of a filter, which must be no mask."""
        count = len(self.model.item_factors)
        return None if ids is None else np.unique(as_listed_ids(ids, name, count))

    def _search(
        self, index: Index, asked: Any, queries: Array, count: int, items: Any, barred: Any
    ) -> tuple[Array, Array]:
        count = as_integer(count, "N")
        if items is not None:
            items = _known(self._named(items, "items"), len(index), "items")
            count = min(count, max(len(items), 1))
        options = {"recall": self.recall, "allow": items, "exclude": barred}
        scores, ids = index.search(np.atleast_2d(queries), count, threads=self.threads, **options)
        ids = ids.astype(np.int32)
        return (ids[0], scores[0]) if np.ndim(asked) == 0 else (ids, scores)


def _known(ids: Any, count: int, name: str) -> Array:
    ids = as_ids(ids, name)
    if ids.max(initial=-1) >= count:
        raise IndexError(f"{name} has {ids.max()}; expected ids under {count:,}, as in the model")
    return ids


def _factors_of(factors: Array, ids: Any, name: str) -> Array:
    return factors[_known(ids, len(factors), name)]


def _rows_for(count: int, matrix: Any, name: str) -> Any:
    if not scipy.sparse.issparse(matrix):
        raise TypeError(f"{name} is a {type(matrix).__name__}; expected a SciPy sparse matrix")
    matrix = scipy.sparse.csr_matrix(matrix.reshape(1, -1) if matrix.ndim == 1 else matrix)
    if matrix.shape[0] != count:
        raise ValueError(
            f"{name} has {matrix.shape[0]:,} rows; expected {count:,}, one for each id"
        )
    return matrix
