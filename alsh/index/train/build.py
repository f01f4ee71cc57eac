"""Fitting an index to its items, from autotuning to calibration."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alsh.index.data.blocks import Blocks, arrange, number_rows
from alsh.index.data.fingerprints import fingerprint_table
from alsh.index.data.idmap import IdMap
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.centres import Centres
from alsh.index.model.gauges import fit_gauges
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.space import fit_space, item_places, query_directions
from alsh.index.model.subspace import Subspace
from alsh.index.recall.calibration import Calibration, calibrate
from alsh.index.recall.policy import Drift
from alsh.index.recall.routing import Routing
from alsh.index.recall.validation import (
    MAX_SAMPLE,
    MAX_VALIDATION,
    HeldOut,
    ValidationQueries,
    draw_validation,
)
from alsh.index.search.scan import Scanner
from alsh.index.state import Settings, State
from alsh.index.train.autotune_cells import Partition, best_partition
from alsh.index.train.autotune_code import CodeTuner
from alsh.index.train.graph import MIN_TO_WALK, add_lists, add_sketches, answers_are_linked
from alsh.index.train.training import Training
from alsh.support.checks import Array
from alsh.support.progress import Report, progress
from alsh.support.threads import serial_blas

MIN_TO_SCAN = 4096  # below this a matrix product is about as fast, and exact
NO_ROWS = np.empty(0, np.int64)
_SPACE_ITEMS = 4096  # enough for the mean and the scale of each coordinate, and for the subspace
_MIN_SKETCHED_BYTES = 768  # of a vector. A shorter one costs little more than its wait for memory.
_MIN_VISITS_TO_WALK = 6  # blocks; a walk takes as long as scanning so many
# Without vectors no true score mends the estimates, so codes get this many bits a dimension.
_BARE_BITS, _MAX_BARE_BITS = 4, 2048
_FEW_QUERIES = 256  # that judge the decoder's rounding


class Extras(NamedTuple):
    """What an index keeps for each item beside its code."""

    sketches: bool
    lists: bool

    @classmethod
    def of(cls, blocks: Blocks) -> "Extras":
        return cls(len(blocks.sketches.values) > 0, len(blocks.sketches.lists) > 0)


class _Model(NamedTuple):
    quantizer: Quantizer
    centres: Centres
    cells: Array
    validation: ValidationQueries
    extras: Extras


def shuffled_sample(queries: Array, seed: int) -> Array:
    """A copy of as many of the queries as a fit uses, in random order."""
    return queries[np.random.default_rng(seed).permutation(len(queries))[:MAX_SAMPLE]]


def fit_index(
    settings: Settings,
    vectors: VectorStore,
    ids: Array,
    threads: int,
    model: Quantizer | None = None,
    held_out: Array = NO_ROWS,
) -> State:
    """Fit to `vectors`. They and `ids` are copied. No cell is drawn around the rows `held_out`.

    With a `model`, its space and code are used again. They only have to suit the queries and the
    residuals' spread, whereas the cells and the calibration belong to the items.
    """
    drift, next_id = Drift(len(ids)), int(ids.max(initial=-1)) + 1
    if settings.store.has_vectors and len(vectors) < MIN_TO_SCAN:
        table = Table(settings.store.gather(vectors, np.arange(len(ids))), IdMap(ids.copy()))
        return State(settings, table, drift, next_id)
    with serial_blas(), progress(f"indexing {len(vectors):,} items") as report:
        learnt = _learn(settings, vectors, held_out, model, threads, report)
        quantizer, centres, cells, validation, extras = learnt
        report("encoding", 0.45)
        encoded = quantizer.encode(vectors, centres, threads, cells)
        slots, block_cells = arrange(cells, encoded.scales)
        order, rows = number_rows(slots)
        blocks = Blocks.filled(quantizer.bits, rows, slots, block_cells, encoded)
        validation = validation.renumbered(rows)
        del learnt, encoded, cells, slots, rows  # the copy of the vectors sets the peak of memory
        table = Table(settings.store.gather(vectors, order), IdMap(ids[order]))
        del order
        scanner, calibration = _finish(
            quantizer, centres, blocks, table, validation, extras, threads, report
        )
    calibration = calibration._replace(of_items=not len(settings.sample))
    return State(settings, table, drift, next_id, scanner, calibration)


def recalibrated(state: State, queries: Array | None, extras: Extras, threads: int) -> State:
    """The state with its router and curves measured again, on new `queries` or as before.

    Its blocks first get the `extras`, for which they must be new.
    """
    scanner, table, previous = state.scanner, state.table, state.calibration
    if scanner is None or previous is None:
        return state
    held = HeldOut.foreign(previous.queries if queries is None else queries[:MAX_VALIDATION])
    if of_items := queries is None and previous.of_items:
        rng = np.random.default_rng(state.settings.seed)
        _, held = draw_validation(table.store, held.queries[:0], rng)
    with serial_blas(), progress("calibrating") as report:
        validation = ValidationQueries.without_copies(table.store, held, threads)
        model = scanner.quantizer, scanner.router.centres
        scanner, calibration = _finish(
            *model, scanner.blocks, table, validation, extras, threads, report
        )
    drift = state.drift._replace(unchecked=0, churn=0.0)
    calibration = calibration._replace(of_items=of_items)
    return replace(state, scanner=scanner, calibration=calibration, drift=drift)


def _finish(
    quantizer: Quantizer,
    centres: Centres,
    blocks: Blocks,
    table: Table,
    validation: ValidationQueries,
    extras: Extras,
    threads: int,
    report: Report,
) -> tuple[Scanner, Calibration]:
    """Fit the router to filled blocks, add the `extras`, and calibrate."""
    if extras.sketches:
        add_sketches(blocks, table, quantizer.space, threads)
    blocks.fingerprints = fingerprint_table(table.store, blocks.slots)
    routing = Routing.fit(quantizer, centres, blocks, validation)
    gauges = fit_gauges(quantizer, routing.router, blocks, table, validation.queries)
    scanner = Scanner(quantizer, routing.router, gauges, blocks, table.items)
    if extras.lists:
        report("finding neighbours", 0.6)
        add_lists(scanner, routing, table, threads)
    report("calibrating", 0.9)
    return scanner, calibrate(scanner, routing, table, validation, threads)


def _learn(
    settings: Settings,
    vectors: VectorStore,
    held_out: Array,
    model: Quantizer | None,
    threads: int,
    report: Report,
) -> _Model:
    rng, count, stored = (
        np.random.default_rng(settings.seed),
        len(vectors),
        settings.store.has_vectors,
    )
    report("answering sample queries", 0.0)
    fitted, held = draw_validation(vectors, settings.sample, rng)
    validation = ValidationQueries.without_copies(vectors, held, threads)
    linked = stored and count >= MIN_TO_WALK and answers_are_linked(vectors, validation, threads)
    if model:
        space, subspace = model.space, model.subspace
    else:
        some = vectors.read(rng.choice(count, min(count, _SPACE_ITEMS), replace=False))
        # Lists join items that are near in the space, so it must then keep their geometry.
        space = fit_space(settings.metric, some, fitted, evened=not linked)
        subspace = Subspace.whole(len(space.gains))
        if stored:
            subspace = Subspace.fit(
                item_places(space, some), query_directions(space, fitted), count, rng
            )
    marks = np.zeros(count, bool)
    marks[held_out] = marks[validation.own[validation.own >= 0]] = True
    report("clustering", 0.1)
    training = Training(vectors, marks, fitted, validation, space, subspace, rng, threads)
    partition = best_partition(training, linked)
    walks = linked and partition.visits >= _MIN_VISITS_TO_WALK
    row_bytes = settings.store.row_bytes(vectors.dimensions)
    # A sketch has a byte for each coordinate, so it saves nothing on a store that has no more.
    extras = Extras(walks or row_bytes >= max(_MIN_SKETCHED_BYTES, 2 * vectors.dimensions), walks)
    report("choosing the code", 0.3)
    quantizer = model or _fit_quantizer(settings, partition, extras)
    return _Model(
        quantizer, partition.rounded(quantizer.code.metric), partition.cells, validation, extras
    )


def _fit_quantizer(settings: Settings, partition: Partition, extras: Extras) -> Quantizer:
    training, tuner = partition.training, CodeTuner(partition, *extras)
    power, bits = tuner.best(settings.bits)
    if not (settings.bits or settings.store.has_vectors):
        bare = _BARE_BITS * training.subspace.rank
        bits = max(bits, min(bare + -bare % 64, _MAX_BARE_BITS))
    queries = query_directions(training.space, training.queries[:_FEW_QUERIES])
    return Quantizer.of(training.space, training.subspace, tuner.final(power, bits), queries)
