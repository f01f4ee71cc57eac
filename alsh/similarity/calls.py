"""Call the user's functions, check what they return, and keep what a failed build has paid for."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from alsh.support.arrays import Ids, Matrix, Reals
from alsh.support.checks import as_array
from alsh.support.progress import Report

MAX_BATCH = 1024  # ids in one call: enough to fill an accelerator, and little to lose to a failure
MAX_SCORE = 1e30  # scores are kept as float32


class Functions(NamedTuple):
    """`score(query, ids)`, and perhaps `proxy(query)`. `number` is a query's place in its list."""

    score: Callable[[Any, Ids], Any]
    proxy: Callable[[Any], Any] | None

    def scores(self, query: Any, number: int, ids: Ids) -> Reals:
        """The float64 score of each id."""
        batches = np.split(ids, range(MAX_BATCH, len(ids), MAX_BATCH))
        return np.concatenate(
            [_called("score", self.score, (query, own.copy()), number, own) for own in batches]
        )

    def proxies(self, query: Any, number: int, n_items: int) -> Reals | None:
        """The proxy's score of every item, at mean 0 and variance 1, if there is a proxy.

        A proxy's level and scale often vary with the query, and say nothing about the order.
        """
        if self.proxy is None:
            return None
        values = _called("proxy", self.proxy, (query,), number, np.arange(n_items))
        return ((values - values.mean()) / (values.std() or 1)).astype(np.float32)

    def proxy_table(self, queries: list[Any], n_items: int, report: Report) -> Matrix | None:
        if self.proxy is None:
            return None
        table = np.empty((len(queries), n_items), np.float32)
        for number, query in enumerate(queries):
            table[number] = self.proxies(query, number, n_items)
            report("calling the proxy", (number + 1) / len(queries))
        return table

    def fill(self, table: Matrix, queries: list[Any], first_id: int, report: Report) -> None:
        """Score the NaN entries of a table of queries × the items from `first_id` on."""
        for number, query in enumerate(queries):
            missing = np.flatnonzero(np.isnan(table[number]))
            for start in range(0, len(missing), MAX_BATCH):
                batch = missing[start : start + MAX_BATCH]
                table[number, batch] = self.scores(query, number, first_id + batch)
                report("scoring", (number + (start + len(batch)) / len(missing)) / len(queries))


def as_functions(score: Any, proxy: Any) -> Functions:
    if not callable(score):
        raise TypeError(f"score is {score!r:.60}; expected a function of a query and ids")
    if proxy is not None and not callable(proxy):
        raise TypeError(f"proxy is {proxy!r:.60}; expected a function of a query, or None")
    return Functions(score, proxy)


def as_queries(value: Any) -> list[Any]:
    """A query can be anything, so one by itself cannot be told from a sequence of them."""
    if hasattr(value, "columns"):  # a data frame, which iterates over its columns' names
        raise TypeError("queries is a table; expected a sequence with an element for each query")
    if isinstance(value, str | bytes | Set | Mapping) or not np.iterable(value):
        raise TypeError(f"queries is {value!r:.60}; expected a sequence, so give one as [query]")
    return list(value)


def as_scored(value: Any, shape: tuple[int, int]) -> Matrix:
    """A new float32 table of the scores known so far, with NaN for the others."""
    if value is None:
        return np.full(shape, np.nan, np.float32)
    table = as_array(value, "scored")
    if table.shape != shape:
        raise ValueError(f"scored has shape {table.shape}; expected {shape}, queries × items")
    if (huge := np.abs(table) > np.float64(MAX_SCORE)).any():
        row, column = np.argwhere(huge)[0]
        raise ValueError(
            f"scored has {table[row, column]} in row {row}, column {column}; expected NaN or "
            f"magnitudes up to {MAX_SCORE:g}"
        )
    return table.astype(np.float32)


@contextmanager
def keeping(table: Matrix) -> Iterator[None]:
    """Hand `table` to the caller on any exception, Ctrl-C included, as its attribute `scored`."""
    try:
        yield
    except BaseException as error:
        vars(error)["scored"] = table
        error.add_note(
            f"{table.size - np.isnan(table).sum():,} of {table.size:,} scores are kept in this "
            "error's attribute `scored`; call again with scored=error.scored to go on"
        )
        raise


def _called(
    name: str, function: Callable[..., Any], arguments: tuple[Any, ...], number: int, ids: Ids
) -> Reals:
    try:
        result = function(*arguments)
    except Exception as error:
        raise RuntimeError(f"{name} raised {error!r:.200} for query {number}") from error
    values = as_array(result, f"what {name} returned for query {number}").astype(np.float64)
    if values.shape != ids.shape:
        raise ValueError(
            f"{name} returned shape {values.shape} for query {number}; expected {ids.shape}, one "
            f"number for each {'id' if name == 'score' else 'item'}"
        )
    if len(bad := np.flatnonzero(~(np.abs(values) <= MAX_SCORE))):
        raise ValueError(
            f"{name} returned {values[bad[0]]} for query {number} and item {ids[bad[0]]}; expected "
            f"finite numbers up to {MAX_SCORE:g}"
        )
    return values
