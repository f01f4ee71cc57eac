import numpy as np
import pytest

from alsh.dask.calibration import MergedRecall

LEVELS = np.array([0.5, 0.8, 0.9, 0.99])
RECALLS = np.array([[0.7, 0.97, 0.99, 1.0], [0.6, 0.92, 0.98, 1.0], [0.4, 0.7, 0.85, 0.97]])
MEASURED = MergedRecall(LEVELS, RECALLS, RECALLS - 0.01)


@pytest.mark.parametrize(
    ("k", "recall", "level", "expected"),
    [
        (1, 0.9, 0.9, 0.99),  # less would do for these queries, but not for all
        (10, 0.945, 0.945, 0.99),
        (100, 0.9, 0.99, 0.97),  # the shards fell short, so they are asked for more
        (50, 0.9, 0.99, 1 - 0.03 * np.log10(5)),  # the level of the harder k
        (100, 0.98, 0.995, 0.985),  # beyond the last bound: half of the misses
        (1000, 0.3, 0.5, 0.4),
        (10, 1.0, 1.0, 1.0),
    ],
)
def test_the_level_asked_of_the_shards(k, recall, level, expected):
    assert MEASURED.level(k, recall) == pytest.approx(level)
    assert MEASURED.expected(k, level) == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 3, 10, 100, 500])
def test_a_higher_recall_never_asks_for_less(k):
    asked = np.linspace(0.01, 1, 400)
    levels = [MEASURED.level(k, recall) for recall in asked]
    expected = [MEASURED.expected(k, level) for level in levels]
    assert (np.diff(levels) >= 0).all() and (np.minimum(levels, expected) >= asked).all()
