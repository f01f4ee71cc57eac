import numpy as np
import pytest

from alsh.dask.calibration import Calibration

LEVELS = np.array([0.5, 0.8, 0.9, 0.99])
RECALLS = np.array([[0.7, 0.97, 0.99, 1.0], [0.6, 0.92, 0.98, 1.0], [0.4, 0.7, 0.85, 0.97]])
MEASURED = Calibration(LEVELS, RECALLS, RECALLS - 0.01)


@pytest.mark.parametrize(
    ("k", "recall", "filtered", "level", "expected"),
    [
        (1, 0.95, False, 0.8, 0.97),
        (10, 0.95, False, 0.9, 0.98),
        (5, 0.95, False, 0.9, 0.99 - 0.01 * np.log10(5)),  # the level of the harder k
        (10, 0.945, True, 0.945, 0.99),
        (100, 0.9, False, 0.99, 0.97),  # the shards fell short, so they are asked for more
        (100, 0.98, False, 0.995, 0.985),  # beyond the last bound: half of the misses
        (1000, 0.3, False, 0.5, 0.4),
        (10, 1.0, False, 1.0, 1.0),
    ],
)
def test_the_level_asked_of_the_shards(k, recall, filtered, level, expected):
    assert MEASURED.level(k, recall, filtered) == pytest.approx(level)
    assert MEASURED.expected(k, level) == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 3, 10, 100, 500])
def test_a_higher_recall_never_asks_for_less(k):
    asked = np.linspace(0.01, 1, 400)
    levels = [MEASURED.level(k, recall, False) for recall in asked]
    expected = [MEASURED.expected(k, level) for level in levels]
    assert (np.diff(levels) >= 0).all() and (expected >= asked).all()
