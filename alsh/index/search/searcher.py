"""Searching one table: resolve the filter, choose between a scan and exact search, and run it."""

import warnings
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from alsh.index.data.filter import NO_FILTER, Filter, IdFilter, IdSet, Selection, share_of
from alsh.index.data.table import Table
from alsh.index.limits import MAX_K_WITHOUT_VECTORS
from alsh.index.search import costs
from alsh.index.search.efforts import Calibration, Proven, Setting
from alsh.index.search.exact import MAX_LISTED_VALUES, plain_listing, search_exactly
from alsh.index.search.exclusions import NO_EXCLUSIONS, Exclusions
from alsh.index.search.merging import Answers, OutOfRange, no_results, padded_to
from alsh.index.search.scan import Scan, Scanner
from alsh.kernels.search.exact import Listing, offer_rows
from alsh.kernels.search.layout import Admitted
from alsh.kernels.search.search import FILTER_POWER, MAX_EXCLUDED
from alsh.support.arrays import Rows, Vectors

# Exact search is priced for a batch. A lone query takes far longer, and a plan must suit both.
_EXACT_HANDICAP = 3
_MAX_PLANS, _MAX_CALLS = 256, 64  # that are remembered; a call may have a mask

_Call = tuple[int, float, int, int]  # k, recall, and the serials of `allow` and `hidden`, or 0


class Searcher:
    """Searches a table while it stays as it is. Without a scanner, every search is exact."""

    def __init__(
        self, table: Table, scanner: Scanner | None, calibration: Calibration | Proven | None
    ) -> None:
        self.table, self._scanner, self._calibration = table, scanner, calibration
        self.everything = Selection.whole(table, scanner.blocks if scanner else None)
        self._plans: dict[tuple[int, float, int], Scan | None] = {}
        self._calls: dict[_Call, tuple[Scan, Admitted]] = {}
        self._admitted: WeakKeyDictionary[Selection, Admitted] = WeakKeyDictionary()
        self._listings: WeakKeyDictionary[Selection, Listing] = WeakKeyDictionary()

    @property
    def is_calibrated(self) -> bool:
        return isinstance(self._calibration, Calibration)

    def best(
        self,
        queries: Vectors,
        k: int,
        recall: float,
        only: Filter,
        threads: int,
        floor: float = -np.inf,
        found: Answers | None = None,
    ) -> Answers:
        """Scores and ids of the best k for contiguous float32 queries, or for one vector.

        Those under `floor` may be left out. A table without a scanner merges its own into what was
        `found` elsewhere, if that is given.
        """
        call, barred = (k, recall, 0, 0), NO_EXCLUSIONS
        if only is not NO_FILTER:
            allow, exclude, pairs, hidden = only
            if pairs is not None:
                return self._best_of_each(queries, k, recall, only, threads, floor, found)
            if isinstance(allow, np.ndarray) or (
                exclude is not None and len(exclude) > MAX_EXCLUDED
            ):
                return self._run(queries, k, recall, *self.resolve(only), threads, floor, found)
            barred = barred if exclude is None else _exclusions(exclude)
            call = k, recall, 0 if allow is None else allow.serial, hidden.serial if hidden else 0
        if known := self._calls.get(call):  # planning takes as long as a quick search
            return known[0].run(queries, known[1], barred, threads)
        return self._run(queries, k, recall, *self.resolve(only), threads, floor, found, call)

    def resolve(self, only: Filter) -> tuple[Selection, Exclusions]:
        """What a filter leaves to all queries. A few excluded ids are cheaper to pass than to
        mask."""
        allow, exclude, _, hidden = only
        if exclude is None or len(exclude) > MAX_EXCLUDED:
            return self.everything.under(allow, exclude, hidden), NO_EXCLUSIONS
        return self.everything.under(allow, None, hidden), _exclusions(exclude)

    def _best_of_each(
        self,
        queries: Vectors,
        k: int,
        recall: float,
        only: Filter,
        threads: int,
        floor: float,
        found: Answers | None,
    ) -> Answers:
        """Queries with exclusions of their own. Each gets what it would alone."""
        assert only.pairs is not None and only.exclude is None
        (numbers, ids), rows = only.pairs, queries.reshape(-1, queries.shape[-1])
        scores, labels = found or no_results(self.table.metric, (*queries.shape[:-1], k))
        results, many = (
            (scores.reshape(-1, k), labels.reshape(-1, k)),
            np.bincount(numbers) > MAX_EXCLUDED,
        )

        def search(some: Rows, among: Selection, barred: Exclusions) -> None:
            before = found and (results[0][some], results[1][some])
            answers = self._run(rows[some], k, recall, among, barred, threads, floor, before)
            results[0][some], results[1][some] = answers

        few, listed = np.delete(np.arange(len(rows)), np.flatnonzero(many)), ~many[numbers]
        barred = Exclusions.paired(np.searchsorted(few, numbers[listed]), ids[listed], len(few))
        search(few, self.resolve(only)[0], barred)
        for number, own in _grouped(numbers[~listed], ids[~listed]):
            search(np.array([number]), *self.resolve(only._replace(exclude=own)))
        return scores, labels

    def _run(
        self,
        queries: Vectors,
        k: int,
        recall: float,
        among: Selection,
        barred: Exclusions,
        threads: int,
        floor: float,
        found: Answers | None,
        call: _Call | None = None,
    ) -> Answers:
        if found is None and k > among.eligible and k > 1:
            found = self._run(
                queries, max(among.eligible, 1), recall, among, barred, threads, floor, None
            )
            return padded_to(k, self.table.metric, found)
        key = k, recall, among.grade
        scan = self._plans[key] if key in self._plans else self.plan(*key)
        if scan and among.eligible:
            admitted = self._admitted_by(among)
            if call and key in self._plans:
                self._calls = self._calls if len(self._calls) < _MAX_CALLS else {}
                self._calls[call] = scan, admitted
            return scan.run(queries, admitted, barred, threads)
        table, found = self.table, found or no_results(self.table.metric, (*queries.shape[:-1], k))
        if queries.ndim == 1 and among.eligible * table.dimensions <= MAX_LISTED_VALUES:
            listing = self._listings.get(among) or self._listings.setdefault(
                among, plain_listing(among.rows)
            )
            if not offer_rows.unchecked(
                table.items, listing, queries, 1, *barred, k, *found, True, True
            ):
                raise OutOfRange
            return found
        rows, results = (
            among.rows if among.grade else None,
            (found[0].reshape(-1, k), found[1].reshape(-1, k)),
        )
        search_exactly(
            table.store,
            table.items,
            queries.reshape(-1, table.dimensions),
            k,
            threads,
            barred,
            rows,
            floor,
            results,
        )
        return found

    def _admitted_by(self, among: Selection) -> Admitted:
        assert self._scanner
        return self._admitted.get(among) or self._admitted.setdefault(
            among, self._scanner.admitted(among)
        )

    def setting(self, k: int, recall: float, grade: int = 0) -> Setting | None:
        """That of a scan for the best k of a selection, or None if exact search is to be used."""
        table, scanner, calibration = self.table, self._scanner, self._calibration
        if not table.store.has_vectors:
            _require_possible(k, recall)
        if calibration is None or scanner is None or recall == 1:
            return None
        setting, share = calibration.setting(k, recall), share_of(grade)
        whole = scanner.blocks.count * costs.block(scanner.blocks.bits, len(table))
        cost = min(setting.cost / share**FILTER_POWER, setting.cost + whole) + costs.ranking(k)
        exact = _EXACT_HANDICAP * costs.exact(table.dimensions, round(share * len(table)))
        return setting if cost < exact or not table.store.has_vectors else None

    def plan(self, k: int, recall: float, grade: int) -> Scan | None:
        """The scan for `setting`, if any. It never depends on the batch, so results do not
        either."""
        scan = None
        if (setting := self.setting(k, recall, grade)) and self._scanner and self._calibration:
            scan = Scan(self._scanner.layout, self._calibration.effort(k, setting))
            if recall > (ceiling := self._calibration.ceiling(k)):
                _warn_out_of_reach(recall, ceiling)
                return scan
        if len(self._plans) >= _MAX_PLANS:
            self._plans = {}
        self._plans[k, recall, grade] = scan
        return scan


def _exclusions(ids: IdSet) -> Exclusions:
    return Exclusions.shared(ids.ids if isinstance(ids, IdFilter) else ids)


def _grouped(numbers: Rows, values: Rows) -> Iterator[tuple[int, Rows]]:
    """Each distinct number with its values."""
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return zip(distinct.tolist(), np.split(values[order], starts)[1:], strict=True)


def _require_possible(k: int, recall: float) -> None:
    """Refuse what an index without vectors cannot do."""
    if recall == 1:
        raise ValueError("recall is 1.0, which needs the vectors; this index has store=None")
    if k > MAX_K_WITHOUT_VECTORS:
        raise ValueError(
            f"a query needs {k:,} results; expected at most {MAX_K_WITHOUT_VECTORS:,} from an "
            "index with store=None"
        )


def _warn_out_of_reach(recall: float, ceiling: float) -> None:
    warnings.warn(
        f"recall {recall} is out of reach with store=None: expect about {ceiling:.2f}. "
        "Ask for less, or build with more bits or with stored vectors.",
        stacklevel=7,  # the caller of Index.search
    )
