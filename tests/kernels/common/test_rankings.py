"""The heap and the beam, against sorting."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.common.beam import BEAM_SPARE, Beam, enter_beam, widen_beam
from alsh.kernels.common.heaps import is_worse, replace_worst, sort_best_first
from alsh.kernels.common.structs import FloatPtr, Int64Ptr
from alsh.kernels.jit import pointer_kernel
from tests.kernels.naive import seeds


@pointer_kernel
def keep(values: FloatPtr, count: int, size: int, scores: FloatPtr, labels: Int64Ptr, beam: Beam):
    """Offer the values to a heap from the last to the first, and to a beam in their order."""
    widen_beam(beam, 1)
    widen_beam(beam, size)
    for index in range(count):
        label = count - 1 - index
        if is_worse(scores[0], labels[0], values[label], label):
            replace_worst(scores, labels, size, values[label], label)
        if values[index] > beam.scores[size - 1]:
            enter_beam(beam, values[index], index)
    sort_best_first(scores, labels, size)


@given(st.integers(0, 600), st.integers(1, 300), st.sampled_from([3, 10**6]), seeds)
def test_the_best_are_kept_in_order_and_ties_go_to_the_first(count, size, distinct, seed):
    values = np.random.default_rng(seed).integers(distinct, size=count).astype(np.float32)
    scores, labels = np.full(size, -np.inf, np.float32), np.full(size, -1)
    room = size + BEAM_SPARE
    beam = Beam(np.full(room + 16, 1e9, np.float32), np.full(room + 16, 7, np.int32))
    keep(values, count, size, scores, labels, beam)
    best = np.append(np.argsort(-values, kind="stable"), [-1] * size)[:size]
    assert (labels == best).all() and (beam.slots[:size] == best).all()
    assert (scores == np.append(values, -np.inf)[best]).all()
    assert (beam.scores[:size] == scores).all() and (beam.slots[room:] == 7).all()
