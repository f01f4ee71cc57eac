from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.model.projection import projection_columns
from alsh.index.search.workspace import Needs, workspaces
from alsh.kernels.search.routing import CLOSED, open_groups, rate_top, take
from tests.kernels.naive import alone, assigned, seeds, spare
from tests.kernels.search.cases import SIZE, built


def started(rng, layout, admitted):
    """A workspace after `rate_top`, for a usual query; and its product with each centre."""
    work, routes = workspaces.meeting(Needs.of(layout, 10)), layout.routes
    rounded = spare(rng.integers(-5000, 5000, SIZE), np.int16)
    query = replace(work.query, rounded=rounded, length=2e4, spread=2e4, radius=3e4, unlikeness=0)
    tops, products = (
        projection_columns(one, np.arange(one.columns), SIZE) @ rounded[:SIZE]
        for one in (routes.top, routes.centres)
    )
    work = replace(work, query=query)
    alone(rate_top)(layout, admitted, spare(tops), work)
    return work, products


@given(st.integers(1, 40), seeds)
def test_blocks_are_rated_and_then_taken_best_first_or_by_their_bounds(sixteens, seed):
    rng, scanner, count = np.random.default_rng(seed), built().scanner, 16 * sixteens
    routes, (slopes, pulls, biases, radii) = scanner.layout.routes, rng.random((4, count), "f4")
    cells = rng.integers(scanner.blocks.count // 2, size=count, dtype=np.int32)
    terms = {"slopes": slopes, "pulls": pulls, "biases": biases, "scales": radii, "radii": radii}
    names = np.arange(count, dtype=np.int32)
    level = replace(routes.blocks, count=count, names=names, cells=cells, bounded=True, **terms)
    fills = rng.choice(np.float32([0, 0.5, 1]), count)
    layout = replace(scanner.layout, routes=replace(routes, blocks=level))
    work, products = started(rng, layout, replace(scanner.admitted(), blocks=fills))
    bases, left = products[cells], np.flatnonzero(fills).tolist()
    expected = (slopes * bases + pulls * bases.max()) / 2e4 + biases + np.log2(fills + 1e-30)
    priorities, bounds = work.blocks.priorities[:count].copy(), work.blocks.bounds[:count]
    np.testing.assert_allclose(priorities, np.where(fills > 0, expected, CLOSED), 1e-4, 1e-4)
    np.testing.assert_allclose(bounds[left], (bases + 3e4 * radii)[left], atol=0.1)
    left.sort(key=lambda place: -priorities[place])
    for wanted, bar in (3, np.inf), (1, bounds[left[-1]]), (count, np.inf):
        above = [place for place in left[wanted:] if bounds[place] > bar]
        taken = work.visits[: alone(take)(work.blocks, wanted, bar, work.visits)].tolist()
        order = list if wanted == 3 else sorted  # only the first that are taken come in order
        assert order(taken[:wanted]) == order(left[:wanted])
        assert sorted(taken[wanted:]) == sorted(above)
        left, own = [place for place in left if place not in taken], assigned(work.blocks)
        assert own.open == len(left) and own.bound == bounds[left].max(initial=CLOSED)
        odds = np.exp2(priorities.astype(float) - own.reference)
        np.testing.assert_allclose(own.left / own.total, odds[left].sum() / odds.sum(), 0.1, 1e-4)


@given(st.integers(1, 12), seeds)
def test_whole_groups_are_opened_until_they_have_the_blocks_wanted(wanted, seed):
    scanner = built(walks=True).scanner
    work, products = started(np.random.default_rng(seed), scanner.layout, scanner.admitted())
    alone(open_groups)(scanner.layout, scanner.admitted(), wanted, np.inf, work)
    own, cells = assigned(work.blocks), scanner.blocks.cells[: scanner.blocks.count]
    places = np.flatnonzero(work.blocks.priorities[: own.count] > CLOSED)
    names, groups = work.blocks.names[places], cells // scanner.layout.routes.group_cells
    assert sorted(names) == np.flatnonzero(np.isin(groups, groups[names])).tolist()
    assert own.open == len(names) >= min(wanted, len(cells))
    np.testing.assert_allclose(work.blocks.bases[places], products[cells[names]], atol=0.05)
