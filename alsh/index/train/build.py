"""Fitting an index to its items, from autotuning to calibration."""

from dataclasses import replace

import numpy as np

from alsh.index.data.blocks import Blocks, arrange, number_rows
from alsh.index.data.idmap import IdMap
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.centres import Centres
from alsh.index.model.projection import narrowest_projection, root_mean_product
from alsh.index.model.quantizer import FittedQuantizer, Quantizer
from alsh.index.model.space import fit_space, item_places, query_directions
from alsh.index.model.subspace import Subspace
from alsh.index.recall.held_out import answer_reference, draw_reference
from alsh.index.state import Drift, Settings, State
from alsh.index.train.autotune_cells import Partition, best_partition
from alsh.index.train.autotune_code import CodeTuner
from alsh.index.train.certified import certified_state, fit_certified
from alsh.index.train.finish import Extras, calibrate, fit_scanner
from alsh.index.train.graph import MIN_TO_WALK, answers_are_linked
from alsh.index.train.training import Training
from alsh.support.arrays import Cells, Ids, Rows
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
JUDGED_ITEMS = 2048  # whose errors set the limits for misfits


def fit_index(
    settings: Settings,
    vectors: VectorStore,
    ids: Ids,
    threads: int,
    model: Quantizer | None = None,
    held_out: Rows = NO_ROWS,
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
        report("answering sample queries", 0.0)
        training, linked = _training(settings, vectors, held_out, model, threads)
        report("clustering", 0.1)
        if settings.certified:
            quantizer, centres, cells = fit_certified(settings, training, model)
        else:
            quantizer, centres, cells, extras = _fit(settings, training, model, linked, report)
        report("encoding", 0.45)
        reference, encoded = training.reference, quantizer.encode(vectors, centres, threads, cells)
        if settings.store.has_vectors:
            quantizer = quantizer.covering(encoded.scales)
        slots, block_cells = arrange(cells, encoded.scales)
        order, rows = number_rows(slots)
        blocks = Blocks.filled(quantizer.bits, rows, slots, block_cells, encoded)
        reference, others = reference.renumbered(rows), training.queries
        del training, encoded, cells, slots, rows  # the copy of the vectors sets the peak of memory
        table = Table(settings.store.gather(vectors, order), IdMap(ids[order]))
        del order
        state = State(settings, table, drift, next_id)
        if settings.certified:
            return certified_state(state, quantizer, centres, blocks)
        report("finding neighbours" if extras.lists else "routing", 0.6)
        scanner = fit_scanner(quantizer, centres, blocks, table, reference, others, extras, threads)
        report("calibrating", 0.85)
        of_items = not len(settings.sample)
        calibration = calibrate(scanner, table, reference, of_items, settings.seed, threads)
    return replace(state, scanner=scanner, calibration=calibration)


def extras_for(store: VectorStore | type[VectorStore], dimensions: int, walks: bool) -> Extras:
    """Sketches for an index that `walks`, or whose vectors take long to read."""
    return Extras(walks or store.row_bytes(dimensions) >= _MIN_SKETCHED_BYTES, walks)


def _training(
    settings: Settings, vectors: VectorStore, held_out: Rows, model: Quantizer | None, threads: int
) -> tuple[Training, bool]:
    """What the fits share, and whether a walk could find the answers."""
    rng, count, stored = (
        np.random.default_rng(settings.seed),
        len(vectors),
        settings.store.has_vectors,
    )
    fitted, held, held_rows = draw_reference(vectors, settings.sample, rng)
    if settings.certified:  # which measures nothing
        fitted, held, held_rows = np.vstack([fitted, held]), held[:0], held_rows[:0]
    reference = answer_reference(vectors, held, threads)
    walkable = stored and count >= MIN_TO_WALK and not settings.certified
    linked = walkable and answers_are_linked(vectors, reference, threads)
    if model:
        space, subspace = model.space, model.subspace
    else:
        some = vectors.read(rng.choice(count, min(count, _SPACE_ITEMS), replace=False))
        # Lists join items that are near in the space, so it must then keep their geometry.
        space = fit_space(settings.metric, some, fitted, evened=not linked)
        subspace = Subspace.whole(space.size)
        if stored:
            directions = query_directions(space, fitted)
            subspace = Subspace.fit(item_places(space, some), directions, count, rng)
    marks = np.zeros(count, bool)
    marks[held_out] = marks[held_rows] = marks[reference.barred[reference.barred >= 0]] = True
    return Training(vectors, marks, fitted, reference, space, subspace, rng, threads), linked


def _fit(
    settings: Settings, training: Training, model: Quantizer | None, linked: bool, report: Report
) -> tuple[Quantizer, Centres, Cells, Extras]:
    partition, vectors = best_partition(training, linked), training.vectors
    walks = linked and partition.visits >= _MIN_VISITS_TO_WALK
    extras = extras_for(settings.store, vectors.dimensions, walks)
    report("choosing the code", 0.3)
    quantizer = model or _fit_quantizer(settings, partition, extras)
    assert isinstance(quantizer, FittedQuantizer)
    centres, cells = partition.rounded(quantizer.code.metric), partition.cells
    if settings.store.has_vectors:
        rows = np.sort(training.random_rows(JUDGED_ITEMS))
        residuals = quantizer.residuals(some := vectors.read(rows), centres, cells[rows])[1]
        quantizer = quantizer.limited(some, residuals)
    return quantizer, centres, cells, extras


def _fit_quantizer(settings: Settings, partition: Partition, extras: Extras) -> Quantizer:
    training, tuner = partition.training, CodeTuner(partition, *extras)
    power, bits = tuner.best(settings.bits)
    if not (settings.bits or settings.store.has_vectors):
        bare = _BARE_BITS * training.subspace.rank
        bits = max(bits, min(bare + -bare % 64, _MAX_BARE_BITS))
    queries = query_directions(training.space, training.queries[:_FEW_QUERIES])
    code = tuner.final(power, bits)
    decoder = training.subspace.expand(code.decoder)
    projection = narrowest_projection(decoder, queries, root_mean_product(queries, decoder))
    return FittedQuantizer(training.space, training.subspace, projection, code)
