"""Each thread's memory for the search kernel, which allocates none of its own."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from alsh.kernels.common.beam import BEAM_SPARE, Beam
from alsh.kernels.common.counters import GROUP, WORDS
from alsh.kernels.search import workspace as records
from alsh.kernels.search.layout import FEATURES, ROUNDS, Layout
from alsh.kernels.search.weights import LEVELS
from alsh.kernels.search.workspace import MAX_WIDTH, MIN_ROOM, ROOM_A_RESULT, TILE, TRAIL, Workspace
from alsh.support.buffers import aligned_zeros

_MAX_KEPT_DEPTH = 1 << 16  # the workspace for a deeper search serves one call, and is then freed
_SPARE = 256  # elements beyond each array's last, for whole SIMD words and for a sketch's width


class Needs(NamedTuple):
    """The sizes that a workspace must have room for."""

    size: int = 0
    weights: int = 0
    tops: int = 0
    gauged: int = 0
    centres: int = 0
    candidates: int = 0
    blocks: int = 0
    depth: int = 0

    @classmethod
    def of(cls, layout: Layout, depth: int) -> "Needs":
        """Rounded up to powers of two, so that a growing index seldom needs a new workspace."""
        routes = layout.routes
        projections = layout.decoder, routes.top, layout.gauges.projection, routes.centres
        sizes = layout.space.size + 16, *(one.columns for one in projections)
        counts = max(routes.blocks.count, routes.groups.count), layout.codes.blocks, depth
        return cls(*(1 << (size - 1).bit_length() for size in (*sizes, *counts)))


def _room(count: int, dtype: DTypeLike = np.float32) -> NDArray[np.generic]:
    return aligned_zeros((count + _SPARE,), dtype)


def _allocate(needs: Needs) -> Workspace:
    listed, beam = (
        ROOM_A_RESULT * needs.depth + MIN_ROOM,
        3 * needs.depth + 2 * MAX_WIDTH + BEAM_SPARE,
    )
    most, whole = max(listed, needs.candidates), np.int32

    def candidates() -> records.Candidates:
        bases, priorities, peaks, bounds = (_room(needs.candidates) for _ in range(4))
        return records.Candidates(_room(needs.candidates, whole), bases, priorities, peaks, bounds)

    def shortlist() -> records.Shortlist:
        return records.Shortlist(
            _room(listed), _room(listed), _room(listed, whole), _room(listed, whole)
        )

    vectors, rounded = _room(TILE * needs.size), _room(TILE * needs.size, np.int16)
    offsets = _room(LEVELS * (needs.weights + 2 * GROUP), whole)
    return Workspace(
        vectors=vectors,
        rounded=rounded,
        weights=_room(TILE * needs.weights),
        tops=_room(TILE * needs.tops),
        gauged=_room(TILE * needs.gauged),
        query=records.Query(vectors, rounded),
        planes=records.Planes(
            offsets, _room(0, whole), _room(0, whole), _room(needs.weights, whole)
        ),
        groups=candidates(),
        blocks=candidates(),
        shortlist=shortlist(),
        sketching=records.Sketching(
            _room(needs.size, np.int8), Beam(_room(beam), _room(beam, whole)), shortlist()
        ),
        results=records.Results(
            _room(needs.depth + BEAM_SPARE),
            _room(needs.depth + BEAM_SPARE, np.int64),
            _room(ROUNDS, whole),
        ),
        seen=records.Seen(_room(needs.blocks * WORDS, np.int64), _room(TRAIL, whole)),
        features=_room(FEATURES),
        centres=_room(needs.centres),
        visits=_room(needs.candidates, whole),
        order=_room(most, whole),
        sorting=_room(2 * most, whole),
    )


class _Workspaces(threading.local):
    """`fitting` has this thread's workspace, under all the needs that it is known to meet."""

    def __init__(self) -> None:
        self.fitting: dict[Needs, Workspace] = {}
        self._needs = Needs()

    def meeting(self, needs: Needs) -> Workspace:
        """A workspace for these needs."""
        if needs.depth > _MAX_KEPT_DEPTH:
            return _allocate(needs)
        larger = Needs(*map(max, needs, self._needs))
        if larger != self._needs:
            self.fitting, self._needs = {larger: _allocate(larger)}, larger
        return self.fitting.setdefault(needs, self.fitting[larger])


workspaces = _Workspaces()
