"""Small indexes for the tests of the search kernel, and a search at any effort."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import alsh
from alsh.index.search.efforts import Setting
from alsh.index.search.exclusions import Exclusions
from alsh.index.search.scan import Scan
from alsh.index.train import build
from alsh.support.checks import METRICS
from tests.index.helpers import gaussian, walking

COUNT, SIZE = 2500, 20
ITEMS = gaussian(COUNT, SIZE) + 2 * gaussian(40, SIZE, 1)[np.arange(COUNT) % 40]
ITEMS[-3:] = ITEMS[0]
WIDE = 1e3  # a slack that rules nothing out


@cache
def built(metric=0, *, store="float32", walks=False, certified=False):
    """The state of an index of `ITEMS`. One that `walks` has groups, sketches and lists."""
    options = {"metric": METRICS[metric], "store": store, "certified": certified, "threads": 1}
    options["bits"] = 300 if certified else None  # so that counts have digits to drop
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "MIN_TO_SCAN", 0)
        if not walks:
            return alsh.Index.build(ITEMS, **options)._state
        with walking():
            return alsh.Index.build(ITEMS, **options)._state


def random_queries(seed, count=3):
    rng = np.random.default_rng(seed)
    return rng.choice(ITEMS, count) + rng.standard_normal((count, SIZE), np.float32)


def slots_of(state):
    """The slot of each id."""
    return state.scanner.blocks.slots[state.table.find(np.arange(COUNT))]


def search(state, queries, k, slack, *, blocks=np.inf, width=0, limit=0, **more):
    """Only ids that are `allowed` are returned, and none of a query's row of `barred`.

    Other options replace fields of the layout or the effort.
    """
    allowed, barred = more.pop("allowed", None), more.pop("barred", np.empty((len(queries), 0)))
    among = None
    if allowed is not None:
        among = state.searcher.everything.under(np.flatnonzero(allowed), None, None)
    layout, effort = (
        replace(one, **{name: value for name, value in more.items() if hasattr(one, name)})
        for one in (state.scanner.layout, Setting.uniform(slack, limit, blocks, width).effort(k, k))
    )
    admitted = state.scanner.admitted(among)
    return Scan(layout, effort).run(queries, admitted, Exclusions.of_matrix(barred), 1)
