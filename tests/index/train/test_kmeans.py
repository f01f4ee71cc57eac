"""Cells of nearly equal size."""

import numpy as np
import pytest

from alsh.index.train.kmeans import Clusterer

SIZE = 64


def _cells(items, held_out, threads=1):
    plain, rng = np.eye(items.shape[1], dtype="f4"), np.random.default_rng(0)
    clusterer = Clusterer(items.__getitem__, held_out, plain, rng, 8, threads)
    return clusterer.split(np.arange(len(items)), SIZE)


@pytest.mark.parametrize("seed", range(3))
def test_items_with_no_room_nearby_do_not_fill_up_distant_cells(seed):
    """Half of one cluster is held out, so it gets too few centres and the other too many."""
    items, rows = np.random.default_rng(seed).standard_normal((8000, 4), "f4"), np.arange(8000)
    items[4000:] += 50
    cells = _cells(items, rows < 2000)
    assert np.bincount(cells).min() > 0 and np.bincount(cells).max() <= SIZE
    assert not set(cells[:4000]) & set(cells[4000:])
    assert (cells == _cells(items, rows < 2000, threads=3)).all()


def test_equal_items_fill_no_more_cells_than_others():
    assert _cells(np.ones((6200, 4), "f4"), np.zeros(6200, bool)).max() < 100
