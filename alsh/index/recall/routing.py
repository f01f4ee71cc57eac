"""Fitting the router to the validation queries, and what each of their answers then needs."""

from dataclasses import dataclass

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.model.centres import Centres
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.rating import RATED_AT_ONCE, Rating, block_traits
from alsh.index.model.router import Router, group_summary
from alsh.index.recall.validation import ValidationQueries
from alsh.kernels.common.counters import BLOCK
from alsh.support.checks import Array
from alsh.support.lazy import cached_property
from alsh.support.threads import map_spans

_FITTED_ANSWERS = 10  # of each query


@dataclass(frozen=True)
class Level:
    """Blocks or groups that hold an item, with the validation queries' `bases` for their `cells`.

    `hits` says which of them holds each answer.
    """

    summary: Array
    cells: Array
    traits: Array
    bases: Array
    hits: Array

    @classmethod
    def of(
        cls, summary: Array, cells: Array, centres: Centres, bases: Array, hits: Array
    ) -> "Level":
        used = np.flatnonzero(summary[0])
        summary, cells = summary[:, used], cells[used]
        traits = block_traits(summary, centres.lengths[cells])
        return cls(summary, cells, traits, bases, np.searchsorted(used, hits))

    @cached_property
    def rating(self) -> Rating:
        bases = self.bases[: Rating.queries_to_fit(len(self.cells)), self.cells]
        return Rating.fit(self.traits, self.summary[0], bases, self.hits[:, :_FITTED_ANSWERS])

    @cached_property
    def thresholds(self) -> Array:
        """The threshold that each answer needs."""

        def needed(start: int, stop: int) -> Array:
            bases = self.bases[start:stop, self.cells]
            each = self.rating.probe_thresholds(self.traits, self.summary[0], bases)
            return np.take_along_axis(each, self.hits[start:stop], axis=1)

        return np.concatenate(map_spans(needed, len(self.hits), RATED_AT_ONCE, 1))


@dataclass(frozen=True)
class Routing:
    """A router, and the levels that it was fitted on."""

    router: Router
    blocks: Level
    groups: Level | None

    @classmethod
    def fit(
        cls, quantizer: Quantizer, centres: Centres, blocks: Blocks, validation: ValidationQueries
    ) -> "Routing":
        hits = blocks.slots[validation.rows] // BLOCK
        bases = quantizer.project(validation.queries, centres)
        level, groups = Level.of(blocks.summary, blocks.cells, centres, bases, hits), None
        if top := centres.groups:
            bases, hits = quantizer.project(validation.queries, top), blocks.cells[hits]
            summary, cells = group_summary(blocks, centres), np.arange(len(top))
            groups = Level.of(summary, cells, top, bases, hits // centres.group_cells)
        router = Router(centres, level.rating, groups.rating if groups else None)
        return cls(router, level, groups)
