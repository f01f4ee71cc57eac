"""A read-only copy of an index on a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from alsh.gpu import costs
from alsh.gpu.codes import Codes
from alsh.gpu.device import Device, Tensor, in_batches, multiplier, put, working_on
from alsh.gpu.exact import search_exactly
from alsh.gpu.inputs import as_allowed, as_card_ids, as_queries, on_card
from alsh.gpu.items import Items
from alsh.gpu.results import rows_of, scores_of
from alsh.gpu.rounds import bytes_a_query, search_codes
from alsh.gpu.tracing import trace
from alsh.index.search.efforts import Calibration, Proven
from alsh.index.state import State
from alsh.index.train.finish import calibrate_tracer
from alsh.kernels.common.scoring import L2
from alsh.support.arrays import Ids, Rows, Scores
from alsh.support.checks import METRICS, as_fraction, as_integer
from alsh.support.frames import Names
from alsh.support.products import products_by
from alsh.support.sealed import Sealed

MAX_K = 1024
_CERTIFIED_ROWS = 50  # that a certified search is expected to score for each result
_EXACT_BYTES = 1 << 16  # for a query's products; a smaller batch just takes more rows at a time

Answers = tuple[Scores, Ids] | tuple[Tensor, Tensor]
Queries = Callable[[Rows], tuple[Tensor, Tensor]]  # from numbers to vectors, and their barred rows


class DeviceIndex(Sealed):
    """A read-only copy of an `Index` on a GPU, as it was then. Make one with `index.to("cuda")`."""

    def __init__(self, state: State, columns: Names, device: Device, threads: int) -> None:
        table = state.table
        self._columns, self._store = columns, table.store.name
        self._certified = state.settings.certified
        self._codes: Codes | None = None
        self._calibration: Calibration | Proven | None = None
        size = len(table) * table.store.row_bytes(table.dimensions) / 2**20
        advice = "a narrower `store` or fewer items take less"
        with working_on(device, f"for an index with {size:,.0f} MiB of vectors; {advice}"):
            self._items = Items(table, device)
            if state.scanner:
                self._codes, self._calibration = (
                    Codes(state.scanner, self._items),
                    state.calibration,
                )
            if self._codes and not self._certified:
                with products_by(multiplier(device)):
                    tracer = partial(trace, self._items, self._codes)
                    self._calibration = calibrate_tracer(state, tracer, threads)
            if device.type == "cuda":  # so that a search on any stream finds the copy whole
                torch.cuda.current_stream().synchronize()

    def search(
        self, queries: Any, k: int = 10, *, recall: float = 0.95, allow: Any = None
    ) -> Answers:
        """The scores and ids of each query's best k items, as `Index.search` gives them.

        For a tensor they are tensors on its device, and otherwise NumPy arrays. k is at most 1,024.
        `allow` may also be a tensor of ids.
        """
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        home = queries.device if isinstance(queries, torch.Tensor) else None
        with working_on(self.device, "for this search"):
            rows, single = as_queries(queries, self.dimensions, self._columns)

            def vectors(numbers: Rows) -> tuple[Tensor, Tensor]:
                some = on_card(rows[numbers], self.device)
                return some, some.new_empty((len(some), 0), dtype=torch.int64)

            filters = as_allowed(allow, len(rows), len(self), self.device)
            scores, ids = self._answer(vectors, len(rows), k, recall, filters, home)
        return (scores[0], ids[0]) if single else (scores, ids)

    def neighbors(self, k: int = 10, *, ids: Any = None, recall: float = 0.95) -> Answers:
        """The scores and ids of each item's best k other items, as `Index.neighbors` gives them.

        Rows follow `ids`, by default all, ascending. If that is a tensor, so are the results.
        """
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        items, home = self._items, ids.device if isinstance(ids, torch.Tensor) else None
        with working_on(self.device, "for these neighbours"):
            wanted = items.ids if ids is None else as_card_ids(ids, self.device)
            if len(unknown := ((rows := items.find(wanted)) < 0).nonzero()):
                row = int(unknown[0])
                raise KeyError(
                    f"ids has {int(wanted[row])} in row {row}; expected ids that are in the index"
                )

            def vectors(numbers: Rows) -> tuple[Tensor, Tensor]:
                own = rows[put(numbers, self.device)]
                return items.read(own), own[:, None]

            return self._answer(vectors, len(rows), k, recall, [(np.arange(len(rows)), None)], home)

    def _answer(
        self,
        queries: Queries,
        count: int,
        k: int,
        recall: float,
        filters: list[tuple[Rows, Tensor | None]],
        home: Device | None,
    ) -> Answers:
        """Tensors at `home`, or else arrays. Of those, the card holds only a batch at a time."""
        items, where = self._items, home or torch.device("cpu")
        scores = torch.empty((count, k), dtype=torch.float32, device=where)
        ids = torch.empty((count, k), dtype=torch.int64, device=where)
        names = torch.cat([items.ids, items.ids.new_full((1,), -1)])  # the row -1 has the id -1

        def answer(search: Callable[..., Tensor], numbers: Rows, some: slice) -> None:
            vectors, barred = queries(numbers[some])
            keys, places = search(items.prepared(vectors), barred), put(numbers[some], where)
            found = scores_of(keys).abs() if items.metric == L2 else scores_of(keys)
            scores[places], ids[places] = found.to(where), names[rows_of(keys)].to(where)

        for numbers, allowed in filters if count else ():
            search, bytes_each = self._plan(len(numbers), k, recall, allowed)
            in_batches(partial(answer, search, numbers), len(numbers), bytes_each)
        return (scores, ids) if home else (scores.numpy(), ids.numpy())

    def _plan(
        self, count: int, k: int, recall: float, allowed: Tensor | None
    ) -> tuple[Callable[..., Tensor], int]:
        """The quicker search for so many queries, and the memory that it takes for each."""
        items, codes, calibration = self._items, self._codes, self._calibration
        flags = torch.full((len(items) + 1,), allowed is None, device=self.device)
        if allowed is not None:
            flags[items.find(allowed)] = True  # an unknown id marks the spare place at the end
        rows = flags[:-1].nonzero()[:, 0]
        if codes and calibration and recall < 1:
            setting, share = calibration.setting(k, recall), len(rows) / max(len(items), 1)
            whole = costs.scan(items.dimensions, codes.count, 1, codes.count, _CERTIFIED_ROWS * k)
            cost = whole if self._certified else setting.cost
            if costs.scan_pays(count, items.dimensions, len(rows), share, cost):
                admitted, effort = codes.everything, calibration.effort(k, setting)
                if allowed is not None:
                    admitted = codes.admitted(flags[admitted.rows.long()], share)
                search = partial(search_codes, items, codes, admitted, effort)
                return search, bytes_a_query(codes, items.dimensions, effort.depth)
        bytes_each = _EXACT_BYTES + 160 * k + 32 * items.dimensions
        return partial(search_exactly, items, rows, k=k), bytes_each

    def __len__(self) -> int:
        return len(self._items)

    @property
    def ids(self) -> Tensor:
        """The items' ids, ascending, on the card."""
        return self._items.ids.clone()

    @property
    def device(self) -> Device:
        """The card."""
        return self._items.device

    @property
    def dimensions(self) -> int:
        """The length of a vector."""
        return self._items.dimensions

    @property
    def metric(self) -> str:
        """The metric: "ip", "cosine" or "l2"."""
        return METRICS[self._items.metric]

    @property
    def store(self) -> str | None:
        """How vectors are kept: "float32", "float16" or "int8"."""
        return self._store

    @property
    def certified(self) -> bool:
        """Whether its recall is proven."""
        return self._certified

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy on a GPU is not saved; save its Index, and call `to` after loading")

    def __repr__(self) -> str:
        return (
            f"<alsh.Index on {self.device}: {len(self):,} items, {self.dimensions} dimensions, "
            f"metric={self.metric!r}, store={self.store!r}>"
        )
