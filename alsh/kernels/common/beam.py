"""The best few slots so far, in order, of which a walk expands each once."""

from typing import Any

import numpy as np

from alsh.kernels.common.lanes import count_ones, lanes_at_least, load, splat, store
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Real, Struct, real
from alsh.kernels.jit import step

BEAM_SPARE = 48  # the arrays have so many places beyond the beam's greatest size
_COUNTED = 64  # places among which a new one is found by counting, which never mispredicts a branch


class Beam(Struct):
    """`size` falling `scores`, with -inf in empty places. A slot is inverted once it is
    expanded."""

    scores: FloatPtr
    slots: Int32Ptr
    size: int = 0


@step
def widen_beam(beam: Beam, size: int) -> None:
    """Add empty places, up to a size that is no smaller."""
    for start in range(beam.size, size + 16, 16):
        store(beam.scores, start, splat(real(-np.inf), 16))
        store(beam.slots, start, splat(np.int32(-1), 16))
    beam.size = size


@step
def count_reaching(scores: FloatPtr, size: int, score: Real) -> int:
    """How many of some falling scores reach one. The 16 beyond them must be lower."""
    low, span = 0, size
    while span > _COUNTED:
        low += span >> 1 if scores[low + (span >> 1)] >= score else 0
        span -= span >> 1
    place = low
    for start in range(low, low + span, 16):
        place += count_ones(lanes_at_least(load(scores, start, 16), splat(score, 16)))
    return place


@step
def insert(scores: FloatPtr, labels: Any, size: int, place: int, score: Real, label: int) -> None:
    """Insert into `size` pairs. Up to 16 more beyond them move along."""
    for start in range(place + ((size - 1 - place) & -16), place - 1, -16):
        store(scores, start + 1, load(scores, start, 16))
        store(labels, start + 1, load(labels, start, 16))
    scores[place], labels[place] = score, label


@step
def enter_beam(beam: Beam, score: Real, slot: int) -> int:
    """Insert a slot whose score is above the last, and return its place."""
    place = count_reaching(beam.scores, beam.size, score)
    insert(beam.scores, beam.slots, beam.size, place, score, slot)
    return place
