"""A state from the fields and arrays of a file."""

from dataclasses import replace

import numpy as np

from alsh.index.data.blocks import MISFIT
from alsh.index.data.idmap import IdMap
from alsh.index.data.store import STORES
from alsh.index.data.table import Table
from alsh.index.limits import (
    MAX_BITS,
    MAX_CERTIFIED_BITS,
    MAX_DIMENSIONS,
    MAX_ID,
    MAX_ITEMS,
    MAX_SEED,
)
from alsh.index.model.quantizer import NO_LIMITS, FittedQuantizer
from alsh.index.search.efforts import Proven
from alsh.index.search.scan import Model, Scanner
from alsh.index.state import Drift, Settings, State
from alsh.index.storage import migration, parts
from alsh.index.train.certified import certified_model
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.scoring import L2
from alsh.support.archive import Archive
from alsh.support.checks import METRICS


def restore(archive: Archive) -> State:
    is_older = archive.version < 3
    state = _without_codes(archive, is_older)
    if state.settings.store.has_vectors and not archive.has("bits"):
        return state
    settings, table = state.settings, state.table
    archive.require(len(table) or not settings.store.has_vectors, "it has codes, but no items")
    size = table.dimensions + (settings.metric == L2)
    if is_older:
        archive = migration.with_todays_arrays(archive, size)
    quantizer = parts.quantizer(archive, settings.metric, size, settings.certified)
    router = parts.router(archive, size, quantizer.subspace.rank)
    blocks = parts.blocks(archive, quantizer.bits, len(router.centres), len(table))
    if is_older:
        return migration.migrated(archive, state, quantizer, router.centres, blocks)
    stored = settings.store.has_vectors
    if isinstance(quantizer, FittedQuantizer) and not stored:
        none = quantizer.limits == NO_LIMITS and (blocks.errors(slice(None)) < MISFIT).all()
        archive.require(none, "it has misfits, but no vectors to score them by")
    if settings.certified:
        scanner = Scanner(certified_model(quantizer, router.centres), blocks, table)
        return replace(state, scanner=scanner, calibration=Proven.of(scanner))
    sketcher = parts.sketcher(archive, quantizer.space)
    blocks.sketches = parts.sketches(archive, blocks.count * BLOCK, sketcher, stored)
    scanner = Scanner(
        Model(quantizer, router, parts.gauges(archive, size), sketcher), blocks, table
    )
    return replace(state, scanner=scanner, calibration=parts.calibration(archive))


def _without_codes(archive: Archive, is_older: bool) -> State:
    metric = METRICS.index(archive.choice("metric", METRICS))
    store = STORES[archive.choice("store", STORES)]
    dimensions = archive.integer("dimensions", 1, MAX_DIMENSIONS)
    next_id = archive.integer("next_id", 0, MAX_ID + 1)
    ids = archive.array("ids", np.int64, (None,))
    archive.require(len(ids) <= MAX_ITEMS, "it has too many items")
    archive.require(
        not len(ids) or 0 <= ids.min() <= int(ids.max()) < next_id, "an id is out of range"
    )
    shape = len(ids) * store.has_vectors, store.head + dimensions
    table = Table(store(metric, archive.array("vectors", store.dtype, shape)), IdMap(ids))
    if not archive.is_unread("vectors"):
        parts.require_vectors(archive, table.store)
    archive.require((table.find(ids) == np.arange(len(ids))).all(), "an id is repeated")
    certified = not is_older and archive.choice("certified", (False, True))
    archive.require(store.has_vectors or not certified, "it is certified, but has no vectors")
    bits = archive.integer("asked_bits", 0, MAX_CERTIFIED_BITS if certified else MAX_BITS) or None
    seed, sample = (
        archive.integer("seed", 0, MAX_SEED),
        parts.queries(archive, "sample", dimensions),
    )
    settings = Settings(metric, store, bits, seed, sample, certified)
    drift = Drift(*(archive.integer(name, 0, MAX_ID + 1) for name in Drift._fields))
    # These counts bring the refit that keeps an index with codes from running out of items.
    counted = drift.fitted + drift.added - drift.removed == len(ids)
    archive.require(counted or not store.has_vectors, "its counts of the items do not add up")
    misfits = 0 if is_older else archive.integer("misfits", 0, MAX_ID * store.has_vectors)
    return State(settings, table, drift, next_id, misfits=misfits)
