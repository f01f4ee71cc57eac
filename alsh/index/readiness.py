"""The kernels that an index must have before it serves, so that no request waits for the compiler.

Each has one signature, so it is compiled, or loaded from the cache, without being called.
"""

from alsh.index.state import State
from alsh.kernels.build.flips import flip_rows
from alsh.kernels.build.graph import bridge, link_new, prune
from alsh.kernels.build.signs import write_planes
from alsh.kernels.common.fingerprints import enter_fingerprints, write_fingerprints
from alsh.kernels.common.idmap import change_rows, find_rows
from alsh.kernels.common.projection import lift_items, project_rows
from alsh.kernels.common.sketches import sketch_places
from alsh.kernels.jit import make_ready
from alsh.kernels.search.exact import offer_rows
from alsh.kernels.search.masks import count_fills, mark_ids, mark_rows
from alsh.kernels.search.search import search_blocks


def ready_exact_search() -> None:
    """All that an index without codes needs: to keep ids, to filter, and to score."""
    make_ready(change_rows, find_rows, mark_rows, mark_ids, offer_rows)


def ready(state: State) -> State:
    """The state, once any search of it, and any write short of a refit, has its kernels."""
    ready_exact_search()
    if state.scanner is None:
        return state
    make_ready(search_blocks, count_fills)
    make_ready(lift_items, project_rows, write_planes, write_fingerprints, enter_fingerprints)
    sketches = state.scanner.blocks.sketches
    if not state.settings.certified:
        make_ready(flip_rows)
    if len(sketches.levels):
        make_ready(sketch_places)
    if len(sketches.lists):
        make_ready(prune, link_new, bridge)
    return state
