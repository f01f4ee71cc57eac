"""All that an index holds."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from alsh.index.data.table import Table
from alsh.index.recall.curves import RecallCurves
from alsh.index.search.scan import Scanner
from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array

WATCHED = 256


class Settings(NamedTuple):
    """The caller's choices, kept for every later fit. `sample` may have no rows."""

    metric: int
    store: str | None
    bits: int | None
    seed: int
    sample: Array


class Calibration(NamedTuple):
    """Ladders, and the queries that they were measured on, which may be `of_items`.

    `bars` has the tenth best score of the first few queries, to tell which changes concern them.
    """

    curves: RecallCurves
    queries: Array
    of_items: bool
    thresholds: Array


class Drift(NamedTuple):
    """How far an index has come from the items that it was `fitted` to.

    `unchecked` counts the items that came or went since the last calibration, and `upset` is the
    share of the watched queries' answers that were among them.
    """

    fitted: int
    added: int = 0
    removed: int = 0
    unchecked: int = 0
    churn: float = 0.0


@dataclass(frozen=True)
class State:
    """With few items there is neither scanner nor calibration. A commit changes `table` and
    `scanner` in place, and puts a new state around them."""

    settings: Settings
    table: Table
    drift: Drift
    next_id: int
    scanner: Scanner | None = None
    calibration: Calibration | None = None
    stale: bool = field(init=False)
    # The efforts of earlier unfiltered scans, by k and recall.
    efforts: dict[tuple[int, float], SearchParams] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        # Changes that hit the answers harder than chance would are like a filter that does.
        chance = self.drift.unchecked / max(len(self.table), 1)
        object.__setattr__(self, "stale", self.drift.churn > 0.1 + 1.1 * chance)

    def memory(self) -> dict[str, int]:
        vectors, per_item = self.table.memory()
        fixed = self.settings.sample.nbytes
        if self.scanner and self.calibration:
            quantizer, code = self.scanner.quantizer, self.scanner.quantizer.code
            per_item += self.scanner.nbytes
            matrices = (code.metric, code.encoder, code.decoder, code.gram, quantizer.affinity)
            fixed += sum(np.asarray(matrix).nbytes for matrix in matrices)
            fixed += code.decoder.nbytes // 2 + self.calibration.queries.nbytes
        return {"vectors": vectors, "per_item": per_item, "fixed": fixed}
