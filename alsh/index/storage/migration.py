"""Opening an index of format version 1 or 2.

Its cells, codes and lists serve as they are. It lacks the items' coding errors, today's sketches
and the stopping rule, which take a pass over its vectors and a calibration.
"""

from dataclasses import replace

import numpy as np

from alsh.calibration.calibrator import first_of_each
from alsh.index.data.blocks import MISFIT, Blocks
from alsh.index.data.table import Table
from alsh.index.limits import MAX_BITS
from alsh.index.model.centres import Centres
from alsh.index.model.projection import panels_shape
from alsh.index.model.quantizer import NO_LIMITS, FittedQuantizer, Quantizer
from alsh.index.model.subspace import Subspace
from alsh.index.recall.held_out import Answered, reference_count, split_sample
from alsh.index.search.scan import Scanner
from alsh.index.state import State
from alsh.index.storage import parts
from alsh.index.train.build import JUDGED_ITEMS, extras_for
from alsh.index.train.finish import calibrate, calibrated, fit_model
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import PANEL, WIDE
from alsh.kernels.common.sketches import DEGREE
from alsh.support.archive import Archive
from alsh.support.arrays import Reals
from alsh.support.threads import map_spans, serial_blas, thread_count

_SPAN = 1024


def with_todays_arrays(archive: Archive, size: int) -> Archive:
    """The same archive with stand-ins for the arrays that its quantizer and blocks lack."""
    scales = archive.array("scales", np.uint16, (None, BLOCK))
    archive = archive.with_arrays(limits=np.array(NO_LIMITS), errors=scales.copy())
    if not archive.has("panels"):
        return archive
    # Version 1 kept the decoder and the centres in one projection.
    first = panels_shape(size, archive.integer("bits", 1, MAX_BITS), WIDE)[0]
    panels = archive.array("panels", np.int32, (None, None, PANEL)).view(np.int8)
    steps = parts.reals(archive, "steps", None)
    return archive.with_arrays(
        basis=Subspace.whole(size).basis,
        fingerprints=np.zeros(0, np.int64),
        sketch_lists=np.zeros((0, DEGREE), np.int32),
        decoder_panels=panels[:first],
        decoder_steps=steps[: first * PANEL],
        centre_panels=panels[first:],
        centre_steps=steps[first * PANEL :],
    )


def migrated(
    archive: Archive, state: State, quantizer: Quantizer, centres: Centres, blocks: Blocks
) -> State:
    """A state without codes, with these."""
    assert isinstance(quantizer, FittedQuantizer)
    table, threads = state.table, thread_count(None)
    sample = state.settings.sample
    state = replace(state, settings=state.settings._replace(sample=sample[first_of_each(sample)]))
    with serial_blas():
        if not table.store.has_vectors:
            return _without_vectors(archive, state, quantizer, blocks, threads)
        archive.unread.verify()
        parts.require_vectors(archive, table.store)
        lists = parts.lists(archive, blocks.count * BLOCK)
        blocks.sketches = blocks.sketches._replace(lists=lists)
        quantizer = _measure_errors(quantizer, centres, blocks, table, threads)
        misfits = blocks.used(slice(None)) & (blocks.errors(slice(None)) >= MISFIT)
        state = replace(
            state, misfits=int(misfits.sum())
        )  # so that a write refits if they are many
        extras = extras_for(table.store, table.dimensions, len(lists) > 0)
        return calibrated(state, quantizer, centres, blocks, extras, threads)


def _measure_errors(
    quantizer: FittedQuantizer, centres: Centres, blocks: Blocks, table: Table, threads: int
) -> Quantizer:
    """Write each item's coding error to the blocks. Returns the quantizer with its limits."""
    rows = np.arange(0, len(table), len(table) // JUDGED_ITEMS + 1)
    some, cells = table.store.read(rows), blocks.cells[blocks.slots[rows] // BLOCK]
    quantizer = quantizer.limited(some, quantizer.residuals(some, centres, cells)[1])

    def measure(start: int, stop: int) -> None:
        quantizer.judge(table.store, centres, blocks, np.arange(start, stop))

    map_spans(measure, len(table), _SPAN, threads)
    blocks.summarize(np.arange(blocks.count))
    return quantizer.covering(blocks.summary[2])


def _without_vectors(
    archive: Archive, state: State, quantizer: Quantizer, blocks: Blocks, threads: int
) -> State:
    """Its own router serves, and its curves end in a bound on the recall of a whole scan."""
    table, of_items = state.table, archive.choice("probes_are_items", (False, True))
    probes = parts.queries(archive, "probes", table.dimensions)
    archive.require(len(probes), "it has no queries")
    others, probes = split_sample(probes[first_of_each(probes)], 0.5, reference_count(len(table)))
    router = parts.router(archive, quantizer.space.size, quantizer.subspace.rank)
    scanner = Scanner(fit_model(quantizer, router, blocks, table, probes, others), blocks, table)
    none = np.zeros((len(probes), 0), np.int64)
    reference, ceilings = Answered(probes, none, none, none), _ceilings(archive)
    calibration = calibrate(
        scanner, table, reference, of_items, state.settings.seed, threads, ceilings
    )
    return replace(state, scanner=scanner, calibration=calibration)


def _ceilings(archive: Archive) -> Reals:
    curves = [
        archive.array(f"ladder_{k}", np.float64, (None, None), finite=True)
        for k in (1, 10, 100, 100)
    ]
    archive.require(all(curve.size for curve in curves), "a recall curve is unsound")
    return np.clip([curve[-1, 0] for curve in curves], 0, 1)
