"""The best few slots so far, in order, of which a walk expands each once."""

from typing import NamedTuple

import numpy as np

from alsh.kernels.common.lanes import count_ones, lanes_at_least, load, splat, store
from alsh.kernels.jit import step
from alsh.support.checks import Array

BEAM_SPARE = 16  # the arrays have so many places beyond the beam's size


class Beam(NamedTuple):
    """Falling `scores`, with -inf in empty places. A slot is inverted once it is expanded."""

    scores: Array
    slots: Array


@step
def clear_beam(beam: Beam, size: int) -> None:
    for start in range(0, size, 16):
        store(beam.scores, start, splat(np.float32(-np.inf), 16))
        store(beam.slots, start, splat(np.int32(-1), 16))


@step
def enter_beam(beam: Beam, size: int, score: np.float32, slot: int) -> int:
    """Insert a slot whose score is above the last of `size`, and return its place.

    The place is counted, since a search for it would mispredict a branch every time.
    """
    place = 0
    for start in range(0, size, 16):
        place += count_ones(lanes_at_least(load(beam.scores, start, 16), splat(score, 16)))
    for start in range(place + ((size - 1 - place) & -16), place - 1, -16):
        store(beam.scores, start + 1, load(beam.scores, start, 16))
        store(beam.slots, start + 1, load(beam.slots, start, 16))
    beam.scores[np.uint32(place)], beam.slots[np.uint32(place)] = score, slot
    return place
