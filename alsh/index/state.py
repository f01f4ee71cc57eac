"""All that an index holds."""

from dataclasses import dataclass
from typing import NamedTuple

from alsh.index.data.filter import Selection
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.recall.calibration import Calibration
from alsh.index.recall.policy import Drift, RecallPolicy
from alsh.index.search.requests import LoneSearch
from alsh.index.search.scan import Scanner
from alsh.support.checks import Array
from alsh.support.lazy import cached_property


class Settings(NamedTuple):
    """The caller's choices, kept for every later fit. `sample` may have no rows."""

    metric: int
    store: type[VectorStore]
    bits: int | None
    seed: int
    sample: Array


@dataclass(frozen=True)
class State:
    """What a search reads. With few items there is neither scanner nor calibration.

    A search sees one state from start to end: `updates.Patch` writes to the table and the blocks
    only while no search runs, and then puts a new state around them.
    """

    settings: Settings
    table: Table
    drift: Drift
    next_id: int
    scanner: Scanner | None = None
    calibration: Calibration | None = None

    @cached_property
    def policy(self) -> RecallPolicy:
        curves = self.calibration.curves if self.calibration else None
        return RecallPolicy(self.table, self.scanner, curves, self.drift)

    @cached_property
    def everything(self) -> Selection:
        return Selection.whole(self.table, self.scanner.blocks if self.scanner else None)

    @cached_property
    def lone_searches(self) -> dict[tuple[int, float, int], LoneSearch]:
        """The search of one query for each k, recall and selection's `grade` asked so far."""
        return {}

    def memory(self) -> dict[str, int]:
        vectors, per_item = self.table.memory()
        fixed = self.settings.sample.nbytes
        if self.scanner and self.calibration:
            per_item += self.scanner.nbytes
            fixed += self.scanner.quantizer.nbytes + self.calibration.queries.nbytes
            gauges = self.scanner.gauges
            fixed += sum(array.nbytes for array in (*gauges.likeness, *gauges.errors))
        return {"vectors": vectors, "per_item": per_item, "fixed": fixed}
