"""An index as the fields and arrays of a file, and back. docs/file-format.md lists them.

Kernels check no bounds, so every shape, and every number that is used as a place, is checked here.
"""

from functools import partial

import numpy as np

from alsh.codes.vector.residuals import ResidualCode
from alsh.index.data.blocks import Blocks, padded
from alsh.index.data.idmap import IdMap
from alsh.index.data.store import STORES
from alsh.index.data.table import Table
from alsh.index.limits import MAX_BITS, MAX_DIMENSIONS, MAX_ITEMS
from alsh.index.model.centres import Centres
from alsh.index.model.projection import panels_shape
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.rating import FEATURES, TRAITS, Rating
from alsh.index.model.router import Router
from alsh.index.recall.calibration import Calibration
from alsh.index.recall.curves import BOUND, COLUMNS, KS, RecallCurves
from alsh.index.recall.policy import Drift
from alsh.index.search.scan import Scanner
from alsh.index.state import Settings, State
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.projection import PANEL, Projection, Space
from alsh.kernels.common.scoring import L2
from alsh.kernels.search.shortlist import Codes
from alsh.support.archive import Archive
from alsh.support.buffers import resized
from alsh.support.checks import METRICS
from alsh.support.saving import Contents

_CURVES = [f"ladder_{k}" for k in KS] + ["ladder_wary"]
_COUNTERS = ("fitted", "added", "removed", "unchecked")


def contents(state: State) -> Contents:
    settings, table = state.settings, state.table
    fields = {
        "metric": METRICS[settings.metric],
        "store": settings.store.name,
        "dimensions": table.dimensions,
        "asked_bits": settings.bits or 0,
        "seed": settings.seed,
        "next_id": state.next_id,
        **dict(zip((*_COUNTERS, "upset"), state.drift, strict=True)),
    }
    arrays = {"ids": table.ids, "sample": settings.sample}
    if state.scanner and state.calibration:
        quantizer, blocks, router = (
            state.scanner.quantizer,
            state.scanner.blocks,
            state.scanner.router,
        )
        code, (curves, validation, of_items, thresholds) = quantizer.code, state.calibration
        held = blocks.padded
        fields |= {"bits": quantizer.bits, "blocks": blocks.count, "probes_are_items": of_items}
        fields |= {"spread": code.spread, "noise": code.noise}
        arrays |= {
            "origin": quantizer.space.origin,
            "gains": quantizer.space.gains,
            "code_metric": code.metric,
            "encoder": code.encoder,
            "decoder": code.decoder,
            "affinity": router.centres.affinity,
            "centre_lengths": router.centres.lengths,
            "panels": np.concatenate(
                [quantizer.projection.panels, router.centres.projection.panels]
            ),
            "steps": np.append(quantizer.projection.steps, router.centres.projection.steps),
            "rule_weights": router.rating.weights,
            "rule_ranges": router.rating.ranges,
            **dict(zip(_CURVES, (*curves.plain, curves.filtered), strict=True)),
            "probes": validation,
            "bars": thresholds,
            "cells": blocks.cells[:held],
            **{name: resized(array, held) for name, array in blocks.codes._asdict().items()},
        }
    return fields, arrays | {"vectors": table.store.array}


def restore(archive: Archive) -> State:
    metric = METRICS.index(archive.choice("metric", METRICS))
    store, dimensions = (
        STORES[archive.choice("store", STORES)],
        archive.integer("dimensions", 1, MAX_DIMENSIONS),
    )
    next_id = archive.integer("next_id", 0, 2**63)
    ids = archive.array("ids", np.int64, (None,))
    archive.require(len(ids) <= MAX_ITEMS, "it has too many items")
    archive.require(
        not len(ids) or 0 <= ids.min() <= int(ids.max()) < next_id, "an id is out of range"
    )
    vectors = archive.array(
        "vectors", store.dtype, (len(ids) * store.has_vectors, dimensions), finite=True
    )
    table = Table(store(metric, vectors), IdMap(ids))
    archive.require((table.find(ids) == np.arange(len(ids))).all(), "an id is repeated")
    settings = Settings(
        metric,
        store,
        archive.integer("asked_bits", 0, MAX_BITS) or None,
        archive.integer("seed", 0, 2**63 - 1),
        archive.array("sample", np.float32, (None, dimensions), finite=True),
    )
    fitted, added, removed, unchecked = (archive.integer(name, 0, 2**63) for name in _COUNTERS)
    drift = Drift(fitted, added, removed, unchecked, archive.real("upset", 0))
    if store.has_vectors and not archive.has("bits"):
        return State(settings, table, drift, next_id)
    quantizer, centres = _model(archive, metric, dimensions)
    scanner = Scanner(
        quantizer,
        Router(centres, _rating(archive)),
        _blocks(archive, quantizer.bits, len(centres), len(ids)),
        table.items,
    )
    return State(settings, table, drift, next_id, scanner, _calibration(archive, dimensions))


def _model(archive: Archive, metric: int, dimensions: int) -> tuple[Quantizer, Centres]:
    size, bits = dimensions + (metric == L2), archive.integer("bits", 1, MAX_BITS)
    reals = partial(archive.array, dtype=np.float32, finite=True)
    origin, gains = (
        archive.array(name, "f8", (size,), finite=True) for name in ("origin", "gains")
    )
    lengths = reals("centre_lengths", shape=(None, 3))
    archive.require((gains > 0).all() and len(lengths), "it has no cell, or a gain is not positive")
    code = ResidualCode(
        reals("code_metric", shape=(size, size)),
        reals("encoder", shape=(size, bits)),
        reals("decoder", shape=(bits, size)),
        archive.real("spread", 0),
        archive.real("noise", 0),
    )
    first = panels_shape(size, bits)[0]
    panels = archive.array("panels", np.int32, panels_shape(size, first * PANEL + len(lengths)))
    steps = reals("steps", shape=(len(panels) * PANEL,))
    decoder, centres = map(Projection, np.split(panels, [first]), np.split(steps, [first * PANEL]))
    quantizer = Quantizer(Space(metric, origin, gains), code, decoder)
    return quantizer, Centres(reals("affinity", shape=(size, size)), centres, lengths)


def _rating(archive: Archive) -> Rating:
    ranges = archive.array("rule_ranges", np.float64, (3, TRAITS), finite=True)
    archive.require(
        (ranges >= 0).all() and (ranges[1] > 0).all(), "its router has a negative range"
    )
    return Rating(archive.array("rule_weights", np.float64, (FEATURES,), finite=True), ranges)


def _blocks(archive: Archive, bits: int, centres: int, items: int) -> Blocks:
    count = archive.integer("blocks", 0, 2**31 // BLOCK - 16)
    held = padded(count)
    cells = archive.array("cells", np.int32, (held,))
    archive.require(((cells >= 0) & (cells < centres)).all(), "a block has no cell")
    codes = Codes(
        archive.array("planes", np.int64, (held, bits + 1, WORDS)),
        archive.array("scales", np.uint16, (held, BLOCK)),
        archive.array("rows", np.int32, (held, BLOCK)),
    )
    archive.require(codes.scales.max(initial=0) < 0x5900, "a scale is out of range")
    blocks = Blocks(codes, cells, count, np.full(items, -1, np.int32))
    slots = np.flatnonzero(blocks.used(slice(None)))
    rows = codes.rows.reshape(-1)[slots]
    inside = ((rows >= 0) & (rows < items) & (slots < count * BLOCK)).all()
    archive.require(inside and len(rows) == items, "its slots and its items do not match")
    blocks.slots[rows] = slots
    archive.require((blocks.slots >= 0).all(), "an item has no slot")
    return blocks


def _calibration(archive: Archive, dimensions: int) -> Calibration:
    curves = [archive.array(name, np.float64, (None, COLUMNS), finite=True) for name in _CURVES]
    for curve in curves:
        rising = len(curve) and (np.diff(curve[:, BOUND]) > 0).all()
        archive.require(
            rising and ((curve >= 0) & (curve < 1e30)).all(), "a recall curve is unsound"
        )
    validation = archive.array("probes", np.float32, (None, dimensions), finite=True)
    thresholds = archive.array("bars", np.float32, (None,), finite=True)
    archive.require(
        0 < len(thresholds) <= len(validation), "its queries and their scores do not match"
    )
    of_items = archive.choice("probes_are_items", (False, True))
    return Calibration(
        RecallCurves(tuple(curves[:-1]), curves[-1]), validation, of_items, thresholds
    )
