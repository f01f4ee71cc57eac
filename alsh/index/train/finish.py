"""The last steps of a build, which a repack and `tune` repeat: route, sketch, link and
calibrate."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from alsh.calibration.calibrator import Outcomes, vouched_recalls
from alsh.index.data.blocks import Blocks
from alsh.index.data.filter import Selection
from alsh.index.data.fingerprints import fingerprint_table
from alsh.index.data.table import Table
from alsh.index.model.centres import Centres
from alsh.index.model.gauges import fit_gauges
from alsh.index.model.quantizer import FittedQuantizer, Quantizer
from alsh.index.model.router import Router
from alsh.index.model.sketcher import fit_sketcher
from alsh.index.model.space import query_directions
from alsh.index.recall.calibrate import Calibrator
from alsh.index.recall.held_out import (
    Answered,
    answer,
    answer_reference,
    deep_count,
    draw_reference,
)
from alsh.index.recall.kinds import Kind, made_up_kinds
from alsh.index.recall.traces import Tracer
from alsh.index.search.efforts import DEPTHS, KS, Calibration, Setting
from alsh.index.search.exclusions import NO_EXCLUSIONS, Exclusions
from alsh.index.search.merging import higher_is_better
from alsh.index.search.scan import Model, Scan, Scanner
from alsh.index.state import State
from alsh.index.train.certified import certified_state
from alsh.index.train.graph import add_lists, sketches_of
from alsh.kernels.common.sketches import Sketcher
from alsh.support.arrays import Reals, Rows, Vectors
from alsh.support.checks import readonly
from alsh.support.progress import progress
from alsh.support.threads import serial_blas


class Extras(NamedTuple):
    """What an index keeps for each item beside its code."""

    sketches: bool
    lists: bool

    @classmethod
    def of(cls, blocks: Blocks) -> "Extras":
        return cls(len(blocks.sketches.levels) > 0, len(blocks.sketches.lists) > 0)


def fit_model(
    quantizer: Quantizer,
    router: Router,
    blocks: Blocks,
    table: Table,
    queries: Vectors,
    others: Vectors,
    sketcher: Sketcher | None = None,
) -> Model:
    """The gauges for filled blocks and queries like these and the `others`, and a sketcher unless
    there is one."""
    assert isinstance(quantizer, FittedQuantizer)
    sketcher = sketcher or fit_sketcher(quantizer.space, query_directions(quantizer.space, queries))
    return Model(
        quantizer,
        router,
        fit_gauges(quantizer, router.centres, blocks, table, queries, others),
        sketcher,
    )


def fit_scanner(
    quantizer: Quantizer,
    centres: Centres,
    blocks: Blocks,
    table: Table,
    reference: Answered,
    others: Vectors,
    extras: Extras,
    threads: int,
    sketcher: Sketcher | None = None,
) -> Scanner:
    """Fit the router and the gauges to filled blocks, and give those the `extras` that they lack.

    `others` are queries like the reference, and `sketcher` is that of any sketches that there are.
    """
    answers = reference.rows[:, : DEPTHS[0]]
    answers = blocks.slots[np.where(answers < 0, np.maximum(answers[:, :1], 0), answers)]
    router = Router.fit(quantizer, centres, blocks, reference.queries, answers)
    model = fit_model(quantizer, router, blocks, table, reference.queries, others, sketcher)
    if extras.sketches and not len(blocks.sketches.levels):
        sketches = sketches_of(blocks, table, quantizer.space, model.sketcher, threads)
        blocks.sketches = sketches._replace(lists=blocks.sketches.lists)
    blocks.fingerprints = fingerprint_table(table.store, blocks.slots)
    scanner = Scanner(model, blocks, table)
    if extras.lists and not len(blocks.sketches.lists):
        add_lists(scanner, table, threads)
    return scanner


def calibrate(
    scanner: Scanner,
    table: Table,
    reference: Answered,
    of_items: bool,
    seed: int,
    threads: int,
    ceilings: Reals | None = None,
    tracer: Tracer | None = None,
) -> Calibration:
    """Measure a scanner. Without vectors, the `ceilings` are measured too, unless they are
    given."""
    rng = np.random.default_rng([seed, len(table)])
    if table.store.has_vectors:
        ceilings = np.ones(len(KS))

        def oracle(queries: Vectors, depth: int, among: Rows | None) -> Answered:
            return answer(table.store, queries, depth, threads, among)
    else:
        oracle = partial(_swept, scanner, table, threads)
        true, reference = reference, _swept_reference(scanner, table, reference, threads)
        ceilings = _ceilings(true, reference) if ceilings is None else ceilings
    kinds = made_up_kinds(table, scanner.blocks, reference, of_items, oracle, rng, bool(tracer))
    calibrator = Calibrator(scanner, table, [Kind("reference", reference), *kinds], threads, tracer)
    return Calibration(*calibrator.calibrate(rng), ceilings)


def _swept(
    scanner: Scanner,
    table: Table,
    threads: int,
    queries: Vectors,
    depth: int,
    among: Rows | None,
    barred: Exclusions = NO_EXCLUSIONS,
) -> Answered:
    """The best by their codes alone, of every block: the most that an index without vectors can
    find."""
    k, selection = min(depth, len(table)), None
    if among is not None:
        selection = Selection.whole(table, scanner.blocks).under(table.ids[among], None, None)
    scan = Scan(scanner.layout, Setting.uniform(0, 0, np.inf).effort(k, k))
    scores, ids = scan.run(readonly(queries), scanner.admitted(selection), barred, threads)
    rows = table.find(ids.ravel()).reshape(ids.shape)
    return Answered(queries, rows[:, :0], rows, higher_is_better(table.metric, scores))


def _swept_reference(scanner: Scanner, table: Table, reference: Answered, threads: int) -> Answered:
    parts = []
    deep = deep_count(len(reference))
    for some, depth in (slice(deep), DEPTHS[-1]), (slice(deep, None), DEPTHS[0]):
        queries, barred, *_ = vars(reference.some(some)).values()
        own = Exclusions.of_matrix(np.where(barred < 0, -1, table.ids[barred]))
        parts.append(
            replace(_swept(scanner, table, threads, queries, depth, None, own), barred=barred)
        )
    return Answered.joined(parts)


def _ceilings(true: Answered, swept: Answered) -> Reals:
    """The recall of a scan of every block, for each of `KS`, that can be promised."""
    ceilings = []
    for k in KS:
        k = min(
            k, int((swept.rows >= 0).sum(axis=1).max()), int((true.rows >= 0).sum(axis=1).max())
        )
        pairs = zip(true.rows[:, :k], swept.rows[:, :k], strict=True)
        shares = [
            np.isin(one, other).mean() for one, other in pairs if k and min(one[-1], other[-1]) >= 0
        ]
        ceilings.append(vouched_recalls([Outcomes(np.array([shares or [1.0]]), max(k, 1))])[0])
    return np.array(ceilings)


def calibrated(
    state: State,
    quantizer: Quantizer,
    centres: Centres,
    blocks: Blocks,
    extras: Extras,
    threads: int,
    sketcher: Sketcher | None = None,
) -> State:
    """A state with these blocks, calibrated on its sample, or on its items if it has none."""
    table, seed = state.table, state.settings.seed
    others, queries, _ = draw_reference(
        table.store, state.settings.sample, np.random.default_rng(seed)
    )
    with serial_blas(), progress("calibrating"):
        reference = answer_reference(table.store, queries, threads)
        scanner = fit_scanner(
            quantizer, centres, blocks, table, reference, others, extras, threads, sketcher
        )
        calibration = calibrate(
            scanner, table, reference, not len(state.settings.sample), seed, threads
        )
    return replace(state, scanner=scanner, calibration=calibration)


def calibrate_tracer(state: State, tracer: Tracer, threads: int) -> Calibration:
    """Measure another search of a state's blocks, as `calibrated` measures its own."""
    assert state.scanner
    table, sample, seed = state.table, state.settings.sample, state.settings.seed
    queries = draw_reference(table.store, sample, np.random.default_rng(seed))[1]
    with serial_blas(), progress("calibrating"):
        reference = answer_reference(table.store, queries, threads)
        return calibrate(
            state.scanner, table, reference, not len(sample), seed, threads, tracer=tracer
        )


def recalibrated(state: State, extras: Extras, threads: int) -> State:
    """The state with its router and its rule fitted again.

    Its blocks first get any `extras` that they lack, for which they must be new.
    """
    if state.scanner is None:
        return state
    (quantizer, router, _, sketcher), blocks = state.scanner.model, state.scanner.blocks
    if not isinstance(state.calibration, Calibration):
        return certified_state(state, quantizer, router.centres, blocks)
    return calibrated(state, quantizer, router.centres, blocks, extras, threads, sketcher)
