"""A state as the fields and arrays of a file."""

from dataclasses import fields as fields_of

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.model.certified import CertifiedQuantizer
from alsh.index.model.quantizer import FittedQuantizer, Quantizer
from alsh.index.model.router import Router
from alsh.index.model.sketcher import flips_of
from alsh.index.search.efforts import Calibration
from alsh.index.search.scan import Model
from alsh.index.state import State
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import Projection
from alsh.kernels.search.layout import Proof
from alsh.support.arrays import Matrix
from alsh.support.buffers import resized
from alsh.support.checks import METRICS
from alsh.support.saving import Contents

# The arrays that a mapped index leaves on disk, even when they change. They end the file.
ON_DISK = ("sketch_values", "sketch_levels", "sketch_lists", "vectors")
PROOF_TERMS = [one.name for one in fields_of(Proof)[2:]]

Arrays = dict[str, Matrix]


def contents(state: State) -> Contents:
    settings, table, scanner = state.settings, state.table, state.scanner
    fields = {
        "metric": METRICS[settings.metric],
        "store": settings.store.name,
        "dimensions": table.dimensions,
        "asked_bits": settings.bits or 0,
        "seed": settings.seed,
        "certified": settings.certified,
        "next_id": state.next_id,
        "misfits": state.misfits,
        **state.drift._asdict(),
    }
    arrays = {"ids": table.ids, "sample": settings.sample, "vectors": table.store.array}
    if scanner:
        fields |= {"bits": scanner.blocks.bits, "blocks": scanner.blocks.count}
        arrays |= _of_quantizer(scanner.model.quantizer) | _of_blocks(scanner.blocks)
        arrays |= _of_router(scanner.model.router)
        if isinstance(state.calibration, Calibration):
            fields["error_ratio"] = scanner.model.gauges.error_ratio
            arrays |= _of_calibrated(scanner.model, state.calibration)
    return fields, dict(sorted(arrays.items(), key=lambda entry: entry[0] in ON_DISK))


def _of_projection(name: str, projection: Projection) -> Arrays:
    return {f"{name}_panels": projection.panels, f"{name}_steps": projection.steps}


def _of_quantizer(quantizer: Quantizer) -> Arrays:
    space, arrays = quantizer.space, _of_projection("decoder", quantizer.projection)
    arrays |= {"origin": space.origin, "gains": space.gains, "basis": quantizer.subspace.basis}
    if isinstance(quantizer, CertifiedQuantizer):
        terms = np.array([getattr(quantizer.proof, name) for name in PROOF_TERMS])
        return arrays | {
            "encoder": quantizer.encoder,
            "dither": quantizer.proof.dither,
            "proof": terms,
        }
    assert isinstance(quantizer, FittedQuantizer)
    code, limits = quantizer.code, np.array(quantizer.limits)
    return arrays | {
        "code_metric": code.metric,
        "encoder": code.encoder,
        "decoder": code.decoder,
        "limits": limits,
    }


def _of_router(router: Router) -> Arrays:
    arrays = {"affinity": router.centres.affinity}
    for name, rule, centres, rating in (
        ("centre", "rule", router.centres, router.rating),
        ("group", "group_rule", router.centres.groups, router.group_rating),
    ):
        if centres and rating:
            arrays |= {
                f"{name}_lengths": centres.lengths,
                **_of_projection(name, centres.projection),
            }
            arrays |= {f"{rule}_weights": rating.weights, f"{rule}_ranges": rating.ranges}
    return arrays


def _of_blocks(blocks: Blocks) -> Arrays:
    arrays = {"cells": blocks.cells[: blocks.padded], "fingerprints": blocks.fingerprints}
    arrays |= {
        name: resized(array, blocks.padded) for name, array in blocks.codes._asdict().items()
    }
    sketches = blocks.sketches._asdict().items()
    return arrays | {f"sketch_{name}": array[: blocks.count * BLOCK] for name, array in sketches}


def _of_calibrated(model: Model, calibration: Calibration) -> Arrays:
    gauges, rule = model.gauges, calibration.rule
    return _of_projection("gauge", gauges.projection) | {
        "gauge_offsets": gauges.offsets,
        "gauge_ranges": gauges.ranges,
        "sketch_axis": model.sketcher.axis,
        "sketch_flips": flips_of(model.sketcher),
        "stop_ranges": rule.ranges,
        "stop_hidden": rule.hidden,
        "stop_output": rule.output,
        "settings": calibration.settings,
        "ceilings": calibration.ceilings,
    }
