import itertools
import math
from types import SimpleNamespace

import pytest

from bench import frontier
from bench.frontier import Walk, pareto

RANGES = {"breadth": (1, 400), "shortlist": (10, 5000)}


def model_recall(breadth, shortlist):
    return (1 - math.exp(-math.sqrt(breadth) / 2)) * (1 - 4 / shortlist)


def model_walk(monkeypatch, seconds):
    """A walk over a search whose recall and time are formulas."""

    def timed(search, queries):
        found = search(queries)
        return found, seconds(**found[0])

    monkeypatch.setattr(frontier, "cpu_timed", timed)
    truth = SimpleNamespace(queries=None, recall=lambda found: model_recall(**found[0]))
    return Walk(lambda **knobs: lambda queries: [knobs], RANGES, truth)


@pytest.mark.parametrize("recall", [0.9, 0.99])
@pytest.mark.parametrize("rescoring", [0.01, 0.3, 5])
@pytest.mark.parametrize("hint", [None, {"breadth": 60, "shortlist": 300}])
def test_the_walk_comes_within_5_percent_of_a_full_grid(monkeypatch, recall, rescoring, hint):
    def seconds(breadth, shortlist):
        return 5 + breadth + rescoring * shortlist

    grid = itertools.product(range(1, 401, 2), range(10, 2000, 3))
    least = min(seconds(*knobs) for knobs in grid if model_recall(*knobs) >= recall)
    walk = model_walk(monkeypatch, seconds)
    point = walk.best(recall, hint=hint)
    assert point.recall >= recall
    assert 1 / point.qps <= 1.05 * least
    assert len(walk.seen) < 80


def test_the_walk_gives_up_when_slow_or_out_of_reach(monkeypatch):
    walk = model_walk(monkeypatch, lambda breadth, shortlist: breadth + shortlist)
    assert walk.best(0.99, floor=1 / 50) is None
    assert walk.best(0.99999) is None


def test_pareto():
    assert pareto([(0.9, 5), (0.8, 4), (0.99, 1), (0.7, 9)]) == [(0.7, 9), (0.9, 5), (0.99, 1)]
