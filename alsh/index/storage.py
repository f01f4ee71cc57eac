"""An index as the fields and arrays of a file, and back. docs/file-format.md lists them.

Kernels check no bounds, so every shape, and every number that is used as a place, is checked here.
"""

from typing import Any

import numpy as np

from alsh.codes.vector.residuals import ResidualCode
from alsh.index.data.blocks import MAX_SCALE, Blocks, padded, shorten
from alsh.index.data.idmap import IdMap
from alsh.index.data.neighbours import sketch_width
from alsh.index.data.store import STORES
from alsh.index.data.table import Table
from alsh.index.limits import MAX_BITS, MAX_DIMENSIONS, MAX_ID, MAX_ITEMS, MAX_SEED
from alsh.index.model.centres import Centres
from alsh.index.model.gauges import fit_gauges
from alsh.index.model.projection import panels_shape
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.rating import FEATURES, TRAITS, Rating
from alsh.index.model.router import Router
from alsh.index.model.subspace import Subspace
from alsh.index.recall.calibration import Calibration
from alsh.index.recall.curves import BOUND, COLUMNS, KS, RecallCurves
from alsh.index.recall.policy import Drift
from alsh.index.search.scan import Scanner
from alsh.index.state import Settings, State
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.projection import NARROW, PANEL, WIDE, Projection, Space
from alsh.kernels.common.scoring import L2
from alsh.kernels.common.sketches import DEGREE, Sketches
from alsh.kernels.search.shortlist import Codes
from alsh.kernels.search.stopping import GAUGES, Gauges
from alsh.support.archive import Archive
from alsh.support.buffers import resized
from alsh.support.checks import METRICS, Array
from alsh.support.saving import Contents
from alsh.support.threads import serial_blas

# The arrays that a mapped index leaves on disk, even when they change. They end the file.
ON_DISK = ("sketch_values", "sketch_lists", "vectors")
_CURVES = [f"ladder_{k}" for k in KS]
_COUNTERS = ("fitted", "added", "removed", "unchecked")
_FIRST_COLUMNS = 7  # of a curve in version 1, which had neither groups nor walks
_MAX_BLOCKS = 2**31 // BLOCK - 16  # so that a slot's number fits int32
_MAX_PARAMETER = 1e30  # so that it fits float32


def contents(state: State) -> Contents:
    settings, table = state.settings, state.table
    fields: dict[str, Any] = {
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
        quantizer, blocks, calibration = (
            state.scanner.quantizer,
            state.scanner.blocks,
            state.calibration,
        )
        code, curves = quantizer.code, calibration.curves
        fields |= {"bits": quantizer.bits, "blocks": blocks.count}
        fields |= {
            "spread": code.spread,
            "noise": code.noise,
            "probes_are_items": calibration.of_items,
        }
        arrays |= {
            "origin": quantizer.space.origin,
            "gains": quantizer.space.gains,
            "basis": quantizer.subspace.basis,
            "code_metric": code.metric,
            "encoder": code.encoder,
            "decoder": code.decoder,
            **_projection_arrays("decoder", quantizer.projection),
            **_router_arrays(state.scanner.router),
            **dict(zip(_CURVES, curves.each, strict=True)),
            **_projection_arrays("likeness", state.scanner.gauges.likeness),
            "likeness_offsets": state.scanner.gauges.offsets,
            "likeness_limits": state.scanner.gauges.limits,
            **_projection_arrays("error", state.scanner.gauges.errors),
            "fingerprints": blocks.fingerprints,
            "probes": calibration.queries,
            "bars": calibration.thresholds,
            "cells": blocks.cells[: blocks.padded],
            **{
                name: resized(array, blocks.padded)
                for name, array in blocks.codes._asdict().items()
            },
            **{
                f"sketch_{name}": array[: blocks.count * BLOCK]
                for name, array in blocks.sketches._asdict().items()
            },
        }
    arrays["vectors"] = table.store.array
    return fields, dict(sorted(arrays.items(), key=lambda entry: entry[0] in ON_DISK))


def _projection_arrays(name: str, projection: Projection) -> dict[str, Array]:
    return {f"{name}_panels": projection.panels, f"{name}_steps": projection.steps}


def _router_arrays(router: Router) -> dict[str, Array]:
    arrays = {"affinity": router.centres.affinity}
    for name, rule, centres, rating in (
        ("centre", "rule", router.centres, router.rating),
        ("group", "group_rule", router.centres.groups, router.group_rating),
    ):
        if centres and rating:
            arrays |= {
                f"{name}_lengths": centres.lengths,
                **_projection_arrays(name, centres.projection),
            }
            arrays |= {f"{rule}_weights": rating.weights, f"{rule}_ranges": rating.ranges}
    return arrays


def restore(archive: Archive) -> State:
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
    archive.require(
        archive.is_unread("vectors") or table.store.is_finite(),
        "array 'vectors' holds NaN or infinity",
    )
    archive.require((table.find(ids) == np.arange(len(ids))).all(), "an id is repeated")
    settings = Settings(
        metric,
        store,
        archive.integer("asked_bits", 0, MAX_BITS) or None,
        archive.integer("seed", 0, MAX_SEED),
        _reals(archive, "sample", None, dimensions),
    )
    fitted, added, removed, unchecked = (archive.integer(name, 0, MAX_ID + 1) for name in _COUNTERS)
    drift = Drift(fitted, added, removed, unchecked, archive.real("upset", 0))
    if store.has_vectors and not archive.has("bits"):
        return State(settings, table, drift, next_id)
    size, bits = dimensions + (metric == L2), archive.integer("bits", 1, MAX_BITS)
    if archive.has("panels"):
        archive = _from_version_1(archive, size, bits)
    quantizer = _quantizer(archive, metric, size, bits)
    router = _router(archive, size, quantizer.subspace.rank)
    blocks = _blocks(archive, bits, len(router.centres), len(ids))
    blocks.sketches = _sketches(archive, blocks, dimensions)
    blocks.fingerprints = archive.array("fingerprints", np.int64, (None,))
    archive.require(len(blocks.fingerprints) < 2**32, "it has too many fingerprints")
    calibration = _calibration(archive, dimensions)
    if archive.has("likeness_limits"):
        gauges = _gauges(archive, size)
    else:
        with serial_blas():
            gauges = fit_gauges(quantizer, router, blocks, table, calibration.queries)
    scanner = Scanner(quantizer, router, gauges, blocks, table.items)
    return State(settings, table, drift, next_id, scanner, calibration)


def _gauges(archive: Archive, size: int) -> Gauges:
    offsets = _reals(archive, "likeness_offsets", None)
    archive.require(len(offsets) in (PANEL, 2 * PANEL), "its likeness has no known width")
    return Gauges(
        _projection(archive, "likeness", size, len(offsets)),
        offsets,
        _reals(archive, "likeness_limits", 6),
        _projection(archive, "error", size, 2 * GAUGES),
    )


def _from_version_1(archive: Archive, size: int, bits: int) -> Archive:
    """The same index in today's arrays. It kept the decoder and the centres in one projection."""
    first = panels_shape(size, bits, WIDE)[0]
    panels = archive.array("panels", np.int32, (None, None, PANEL)).view(np.int8)
    steps = _reals(archive, "steps", None)
    curves = (archive.array(name, np.float64, (None, _FIRST_COLUMNS)) for name in _CURVES)
    added = (0, 0), (0, COLUMNS - _FIRST_COLUMNS)
    return archive.with_arrays(
        basis=Subspace.whole(size).basis,
        fingerprints=np.zeros(0, np.int64),
        sketch_values=np.zeros((0, 0), np.int8),
        sketch_factors=np.zeros((0, 2), np.float32),
        sketch_lists=np.zeros((0, DEGREE), np.int32),
        **_projection_arrays("decoder", Projection(panels[:first], steps[: first * PANEL])),
        **_projection_arrays("centre", Projection(panels[first:], steps[first * PANEL :])),
        **{name: np.pad(curve, added) for name, curve in zip(_CURVES, curves, strict=True)},
    )


def _reals(archive: Archive, name: str, *shape: int | None) -> Array:
    return archive.array(name, np.float32, shape, finite=True)


def _projection(archive: Archive, name: str, size: int, count: int) -> Projection:
    panels = archive.array(f"{name}_panels", np.int8, (*panels_shape(size, count, WIDE)[:2], None))
    archive.require(panels.shape[2] in (NARROW, WIDE), f"its {name} panels have no known width")
    return Projection(panels, _reals(archive, f"{name}_steps", len(panels) * PANEL))


def _quantizer(archive: Archive, metric: int, size: int, bits: int) -> Quantizer:
    origin, gains = (
        archive.array(name, "f8", (size,), finite=True) for name in ("origin", "gains")
    )
    archive.require((gains > 0).all(), "a gain is not positive")
    subspace = Subspace(_reals(archive, "basis", size, None))
    code = ResidualCode(
        _reals(archive, "code_metric", subspace.rank, subspace.rank),
        _reals(archive, "encoder", subspace.rank, bits),
        _reals(archive, "decoder", bits, subspace.rank),
        archive.real("spread", 0),
        archive.real("noise", 0),
    )
    decoder = _projection(archive, "decoder", size, bits)
    return Quantizer(Space(metric, origin, gains), subspace, code, decoder)


def _router(archive: Archive, size: int, rank: int) -> Router:
    affinity = _reals(archive, "affinity", rank, rank)

    def level(name: str, groups: Centres | None = None) -> Centres:
        lengths = _reals(archive, f"{name}_lengths", None, 3)
        archive.require(len(lengths), f"it has no {name}")
        return Centres(affinity, _projection(archive, name, size, len(lengths)), lengths, groups)

    if not archive.has("group_lengths"):
        return Router(level("centre"), _rating(archive, "rule"))
    groups = level("group")
    centres = level("centre", groups)
    archive.require(
        len(centres) % (PANEL * len(groups)) == 0, "its groups do not fill whole panels"
    )
    return Router(centres, _rating(archive, "rule"), _rating(archive, "group_rule"))


def _rating(archive: Archive, name: str) -> Rating:
    ranges = archive.array(f"{name}_ranges", np.float64, (3, TRAITS), finite=True)
    archive.require(
        (ranges >= 0).all() and (ranges[1] > 0).all(), "its router has a negative range"
    )
    return Rating(archive.array(f"{name}_weights", np.float64, (FEATURES,), finite=True), ranges)


def _blocks(archive: Archive, bits: int, centres: int, items: int) -> Blocks:
    count = archive.integer("blocks", 0, _MAX_BLOCKS)
    held = padded(count)
    cells = archive.array("cells", np.int32, (held,))
    archive.require(((cells >= 0) & (cells < centres)).all(), "a block has no cell")
    planes = archive.array("planes", np.int64, (held, bits + 1, WORDS))
    scales = archive.array("scales", np.uint16, (held, BLOCK))
    archive.require(
        scales.max(initial=0) <= shorten(np.array([MAX_SCALE])), "a scale is out of range"
    )
    codes = Codes(
        planes[:count], scales[:count], archive.array("rows", np.int32, (held, BLOCK))[:count]
    )
    blocks = Blocks(codes, cells, count, np.full(items, -1, np.int32))
    slots = np.flatnonzero(blocks.used(slice(None)))
    rows = codes.rows.reshape(-1)[slots]
    inside = ((rows >= 0) & (rows < items)).all() and not planes[count:, -1].any()
    archive.require(inside and len(rows) == items, "its slots and its items do not match")
    blocks.slots[rows] = slots
    archive.require((blocks.slots >= 0).all(), "an item has no slot")
    return blocks


def _sketches(archive: Archive, blocks: Blocks, dimensions: int) -> Sketches:
    slots, lists = blocks.count * BLOCK, archive.array("sketch_lists", np.int32, (None, DEGREE))
    factors = archive.array("sketch_factors", np.float32, (None, 2))
    if not (len(factors) or len(lists)):
        return blocks.sketches
    archive.require(len(factors) == slots and len(lists) in (0, slots), "a slot has no sketch")
    used = blocks.used(slice(None)).ravel()
    sound = np.isfinite(factors[used]).all() and np.isnan(factors[~used, 0]).all()
    archive.require(sound, "its sketches and its slots do not match")
    archive.require(
        not len(lists) or 0 <= lists.min() <= lists.max() < slots, "a neighbour has no slot"
    )
    return Sketches(
        archive.array("sketch_values", np.int8, (slots, sketch_width(dimensions))), factors, lists
    )


def _calibration(archive: Archive, dimensions: int) -> Calibration:
    curves = [archive.array(name, np.float64, (None, COLUMNS), finite=True) for name in _CURVES]
    for curve in curves:
        rising = len(curve) and (np.diff(curve[:, BOUND]) > 0).all()
        archive.require(
            rising and ((curve >= 0) & (curve < _MAX_PARAMETER)).all(), "a recall curve is unsound"
        )
    queries, thresholds = _reals(archive, "probes", None, dimensions), _reals(archive, "bars", None)
    archive.require(
        0 < len(thresholds) <= len(queries), "its queries and their scores do not match"
    )
    of_items = archive.choice("probes_are_items", (False, True))
    return Calibration(RecallCurves(tuple(curves)), queries, thresholds, of_items)
