"""All that an index holds."""

from dataclasses import dataclass
from typing import NamedTuple

from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.search.efforts import Calibration, Proven
from alsh.index.search.scan import Scanner
from alsh.index.search.searcher import Searcher
from alsh.support.arrays import Vectors
from alsh.support.lazy import cached_property


class Settings(NamedTuple):
    """The caller's choices, kept for every later fit. `sample` may have no rows."""

    metric: int
    store: type[VectorStore]
    bits: int | None
    seed: int
    sample: Vectors
    certified: bool = False


class Drift(NamedTuple):
    """How far an index has come from the number of items that it was `fitted` to.

    `unchecked` counts the items that came or went since the last calibration.
    """

    fitted: int
    added: int = 0
    removed: int = 0
    unchecked: int = 0


@dataclass(frozen=True)
class State:
    """What a search reads. With few items there is neither scanner nor calibration.

    `misfits` counts those that have come since the last fit. A search sees one state from start to
    end: a `Patch` writes to the table and the blocks only while no search runs, and then puts a new
    state around them.
    """

    settings: Settings
    table: Table
    drift: Drift
    next_id: int
    scanner: Scanner | None = None
    calibration: Calibration | Proven | None = None
    misfits: int = 0

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.table, self.scanner, self.calibration)

    def memory(self) -> dict[str, int]:
        vectors, per_item = self.table.memory()
        fixed = self.settings.sample.nbytes
        if self.scanner and self.calibration:
            model = self.scanner.model
            per_item += self.scanner.nbytes
            fixed += model.quantizer.nbytes + model.gauges.projection.panels.nbytes
            fixed += self.calibration.nbytes
        return {"vectors": vectors, "per_item": per_item, "fixed": fixed}
