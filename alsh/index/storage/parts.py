"""The parts of an index, read from a file.

Kernels check no bounds, so every shape, and every number that is used as a place, is checked here.
"""

import numpy as np

from alsh.codes.vector.residuals import ResidualCode
from alsh.index.data.blocks import (
    MAX_SCALE,
    MISFIT,
    Blocks,
    CodeArrays,
    padded,
    shorten,
    shorten_upwards,
)
from alsh.index.data.sketches import SketchArrays
from alsh.index.data.store import VectorStore, all_within
from alsh.index.limits import MAX_BITS, MAX_CERTIFIED_BITS
from alsh.index.model.centres import Centres
from alsh.index.model.certified import CertifiedQuantizer
from alsh.index.model.projection import make_projection, panels_shape
from alsh.index.model.quantizer import NO_LIMITS, FittedQuantizer, Limits, Quantizer
from alsh.index.model.rating import FEATURES as RATING_FEATURES
from alsh.index.model.rating import TRAITS, Rating
from alsh.index.model.router import Router
from alsh.index.model.sketcher import make_sketcher, row_bytes, sketch_shape
from alsh.index.model.space import make_space
from alsh.index.model.subspace import Subspace
from alsh.index.search.efforts import KS, MISSES, Calibration, Setting
from alsh.index.storage.saving import PROOF_TERMS
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.projection import COARSE, NARROW, PANEL, WIDE, Projection, Space
from alsh.kernels.common.scoring import LARGEST_VALUE
from alsh.kernels.common.sketches import DEGREE, Sketcher
from alsh.kernels.search.layout import FEATURES, HIDDEN, Gauges, Proof, Rule
from alsh.support.archive import Archive
from alsh.support.arrays import Matrix, Slots, Vectors

_MAX_BLOCKS = 2**31 // BLOCK - 16  # so that a slot's number fits int32
_MAX_PARAMETER = 1e30  # so that it fits float32


def reals(archive: Archive, name: str, *shape: int | None) -> Matrix:
    return archive.array(name, np.float32, shape, finite=True)


def queries(archive: Archive, name: str, dimensions: int) -> Vectors:
    found = reals(archive, name, None, dimensions)
    archive.require(all_within(found, LARGEST_VALUE), f"array {name!r} has a value out of range")
    return found


def require_vectors(archive: Archive, store: VectorStore) -> None:
    """Read every vector, and refuse one that no caller could have added."""
    cause = "array 'vectors' holds NaN or infinity, or a value out of range"
    archive.require(store.is_sound(), cause)


def _projection(archive: Archive, name: str, size: int, count: int) -> Projection:
    panels = archive.array(f"{name}_panels", np.int8, (None, None, None))
    shapes = [panels_shape(size, count, width) for width in (COARSE, NARROW, WIDE)]
    archive.require(panels.shape in shapes, f"its {name} panels have no known shape")
    steps = reals(archive, f"{name}_steps", len(panels) * PANEL)
    archive.require(not steps[count:].any(), f"its {name} has too many columns")
    return make_projection(panels, steps)


def quantizer(archive: Archive, metric: int, size: int, certified: bool) -> Quantizer:
    bits = archive.integer("bits", *((size, MAX_CERTIFIED_BITS) if certified else (1, MAX_BITS)))
    origin, gains = (
        archive.array(name, "f8", (size,), finite=True) for name in ("origin", "gains")
    )
    archive.require((gains > 0).all(), "a gain is not positive")
    subspace = Subspace(reals(archive, "basis", size, None))
    archive.require(subspace.rank <= size, "its subspace is larger than its space")
    common = (
        make_space(metric, origin, gains),
        subspace,
        _projection(archive, "decoder", size, bits),
    )
    if certified:
        terms = archive.array("proof", np.float64, (len(PROOF_TERMS),), finite=True)
        dither = reals(archive, "dither", bits + -bits % 16)
        sound = (
            (terms >= 0) & (terms < _MAX_PARAMETER),
            (dither >= 0) & (dither < 1),
            dither[bits:] == 0,
        )
        archive.require(all(map(np.all, sound)), "the terms of its proof are out of range")
        return CertifiedQuantizer(
            *common, reals(archive, "encoder", size, bits), Proof(True, dither, *terms)
        )
    code = ResidualCode(
        reals(archive, "code_metric", subspace.rank, subspace.rank),
        reals(archive, "encoder", subspace.rank, bits),
        reals(archive, "decoder", bits, subspace.rank),
    )
    limits = Limits(*archive.array("limits", np.float64, (len(NO_LIMITS),), finite=True).tolist())
    archive.require(
        0 < 1.1 * limits.high < limits.new <= limits.misfit
        and limits.length > 1
        and 0 < limits.longest <= NO_LIMITS.longest,
        "its limits are unsound",
    )
    return FittedQuantizer(*common, code, limits)


def router(archive: Archive, size: int, rank: int) -> Router:
    affinity = reals(archive, "affinity", rank, rank)

    def level(name: str, groups: Centres | None = None) -> Centres:
        lengths = reals(archive, f"{name}_lengths", None, 3)
        archive.require(len(lengths), f"it has no {name}")
        return Centres(affinity, _projection(archive, name, size, len(lengths)), lengths, groups)

    if not archive.has("group_lengths"):
        return Router(level("centre"), _rating(archive, "rule"))
    centres = level("centre", groups := level("group"))
    archive.require(
        len(centres) % (PANEL * len(groups)) == 0, "its groups do not fill whole panels"
    )
    return Router(centres, _rating(archive, "rule"), _rating(archive, "group_rule"))


def _rating(archive: Archive, name: str) -> Rating:
    ranges = archive.array(f"{name}_ranges", np.float64, (3, TRAITS), finite=True)
    archive.require(
        (ranges >= 0).all() and (ranges[1] > 0).all(), "its router has a negative range"
    )
    return Rating(
        archive.array(f"{name}_weights", np.float64, (RATING_FEATURES,), finite=True), ranges
    )


def blocks(archive: Archive, bits: int, centres: int, items: int) -> Blocks:
    count = archive.integer("blocks", 0, _MAX_BLOCKS)
    held = padded(count)
    cells = archive.array("cells", np.int32, (held,))
    archive.require(((cells >= 0) & (cells < centres)).all(), "a block has no cell")
    planes = archive.array("planes", np.int64, (held, bits + 1, WORDS))
    scales, errors = (
        archive.array(name, np.uint16, (held, BLOCK)) for name in ("scales", "errors")
    )
    archive.require(
        scales.max(initial=0) <= shorten(np.array([MAX_SCALE])), "a scale is out of range"
    )
    archive.require(
        errors.max(initial=0) <= shorten_upwards(np.array([MISFIT])), "an error is out of range"
    )
    rows = archive.array("rows", np.int32, (held, BLOCK))
    codes = CodeArrays(planes[:count], scales[:count], errors[:count], rows[:count])
    filled = Blocks(codes, cells, count, np.full(items, -1, np.int32))
    slots = np.flatnonzero(filled.used(slice(None)))
    rows = rows.reshape(-1)[slots]
    inside = ((rows >= 0) & (rows < items)).all() and not planes[count:, -1].any()
    archive.require(inside and len(rows) == items, "its slots and its items do not match")
    filled.slots[rows] = slots
    archive.require((filled.slots >= 0).all(), "an item has no slot")
    filled.fingerprints = archive.array("fingerprints", np.int64, (None,))
    archive.require(len(filled.fingerprints) < 2**32, "it has too many fingerprints")
    return filled


def lists(archive: Archive, slots: int) -> Slots:
    found = archive.array("sketch_lists", np.int32, (None, DEGREE))
    archive.require(len(found) in (0, slots), "a slot has no list")
    archive.require(
        not len(found) or 0 <= found.min() <= found.max() < slots, "a neighbour has no slot"
    )
    return found


def sketcher(archive: Archive, space: Space) -> Sketcher:
    flips = archive.array("sketch_flips", np.uint8, (sketch_shape(space.dimensions)[1] // 4,))
    axis = reals(archive, "sketch_axis", space.size + -space.size % 16)
    return make_sketcher(space, axis[: space.size], flips)


def sketches(archive: Archive, slots: int, by: Sketcher, stored: bool) -> SketchArrays:
    neighbours, factors = lists(archive, slots), reals(archive, "sketch_factors", None, 2)
    if not (len(factors) or len(neighbours)):
        return SketchArrays.blank(0, 0)
    archive.require(len(factors) == slots and stored, "a slot has no sketch")
    return SketchArrays(
        archive.array("sketch_levels", np.uint8, (slots, row_bytes(by))), factors, neighbours
    )


def gauges(archive: Archive, size: int) -> Gauges:
    return Gauges(
        _projection(archive, "gauge", size, 3 * PANEL),
        archive.real("error_ratio", 0, _MAX_PARAMETER),
        reals(archive, "gauge_offsets", PANEL),
        reals(archive, "gauge_ranges", 4),
    )


def calibration(archive: Archive) -> Calibration:
    rule = Rule(
        reals(archive, "stop_ranges", 2 * FEATURES),
        reals(archive, "stop_hidden", FEATURES + 1, HIDDEN),
        reals(archive, "stop_output", FEATURES + HIDDEN + 1),
    )
    shape = len(KS), len(MISSES), len(Setting._fields)
    settings = archive.array("settings", np.float64, shape, finite=True)
    every = Setting(*settings.T)
    ceilings = archive.array("ceilings", np.float64, (len(KS),), finite=True)
    sound = (
        np.abs(settings) <= _MAX_PARAMETER,
        np.minimum(every.slack, every.unlike_slack) >= 0,
        np.array([every.blocks, every.width, every.cost]) > 0,
    )
    shares = np.append(every.recall, ceilings)
    archive.require(
        all(map(np.all, (*sound, shares >= 0, shares <= 1))), "its calibration is unsound"
    )
    return Calibration(rule, settings, ceilings)
