"""From outcomes to a promise, and to the setting that keeps it."""

import numpy as np
import pytest
from scipy import stats

from alsh.calibration.calibrator import Outcomes, cheapest, first_of_each, vouched_recalls
from alsh.calibration.confidence import lower_bound


@pytest.mark.parametrize("hits", [0, 37, 90, 100])
def test_for_one_answer_a_query_the_bound_is_wilsons(hits):
    level = 2 * stats.norm.cdf(2) - 1
    expected = stats.binomtest(hits, 100).proportion_ci(level, "wilson").low
    assert lower_bound(1.0 * (np.arange(100) < hits), 1, 2) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("together", [1, 5, 10], ids="misses in {}s".format)
def test_the_bound_is_seldom_above_the_truth_and_never_far_below(together):
    trials = 10 // together
    shares = np.random.default_rng(0).binomial(trials, 0.93, (4000, 200)) / trials
    bounds = lower_bound(shares, 10, 2)
    assert np.mean(bounds > 0.93) < 0.035 and np.median(bounds) > 0.88


def test_the_worst_kind_sets_the_promise_and_a_made_up_one_gets_the_benefit_of_doubt():
    real = Outcomes(np.full((2, 500), [[0.9], [1.0]]), 10)
    few = np.tile([1.0, 1.0, 1.0, 0.6], (2, 5))
    alone, made_up, doubted = (
        vouched_recalls([real, Outcomes(np.empty((2, 0)), 10), *others])
        for others in ([], [Outcomes(few, 10, made_up=True)], [Outcomes(few, 10)])
    )
    assert 0.88 < alone[0] < 0.9 and 0.99 < alone[1] < 1
    assert made_up[0] == alone[0] and 0.9 < made_up[1] < 0.94 and (doubted < 0.85).all()


def test_the_cheapest_setting_that_delivers_is_chosen():
    vouched, recalls = np.array([0.5, 0.95, 0.9, 0.97]), np.array([0.5, 0.9, 0.96, 0.98])
    assert cheapest(vouched, recalls).tolist() == [0, 1, 3, -1]
    assert cheapest(vouched, recalls, np.array([1, 9, 2, 3])).tolist() == [0, 2, 3, -1]


def test_repeats_are_dropped_whatever_the_sign_of_zero():
    rows = np.array([[1, 0.0], [2, 0], [1, -0.0], [2, 0], [0, 1]])
    assert first_of_each(rows).tolist() == [0, 1, 4] and not len(first_of_each(rows[:0]))
