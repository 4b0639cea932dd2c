import numpy as np
import pytest
from scipy import stats

from covey.maths.intervals import mean_band
from covey.studies.report import bootstrap

# [seed, task]. The expected figures are rliable 1.2.0's `get_interval_estimates` of these scores.
FIRST = np.array([[6, 6, 9, 3, 1, 5, 7], [6, 5, 8, 5, 6, 5, 8], [7, 7, 5, 6, 4, 5, 6]]).T / 10
SECOND = np.array([[8, 7, 3, 3, 6], [4, 5, 4, 5, 5], [6, 4, 5, 5, 6]]).T / 10


def test_the_interquartile_mean_and_its_interval_are_rliables():
    ours = bootstrap.interquartile_mean(list(FIRST.T))
    assert ours.value == pytest.approx(0.57272727)
    assert ours[1:] == pytest.approx((0.51818182, 0.63659091), abs=0.012)


def test_the_probability_of_improvement_and_its_interval_are_rliables():
    ours = bootstrap.improvement(list(FIRST.T), list(SECOND.T))
    assert ours.value == pytest.approx(0.66190476)
    assert ours[1:] == pytest.approx((0.49988095, 0.81428571), abs=0.03)


def test_seeds_are_resampled_within_each_task():
    assert bootstrap.interquartile_mean([np.zeros(6), np.ones(6)]) == (0.5, 0.5, 0.5)


def test_the_band_is_students_interval():
    mean, low, high = mean_band(FIRST)
    expected = stats.t.interval(0.95, 6, FIRST.mean(0), stats.sem(FIRST))
    np.testing.assert_allclose([mean, low, high], [FIRST.mean(0), *expected])


def test_one_seed_has_no_interval():
    assert np.isnan(mean_band(np.ones(1))[1:]).all()
    assert np.isnan(bootstrap.interquartile_mean([np.ones(1), np.arange(3.0)])[1:]).all()


def test_equal_arms_are_seldom_called_different_and_distant_ones_are():
    def called_different(gap):
        first, second = [rng.normal(gap, size=5)], [rng.normal(size=5)]
        return bootstrap.differ(first, second, bootstrap.improvement(first, second))

    rng = np.random.default_rng(1)
    assert np.mean([called_different(0) for _ in range(400)]) <= 0.05
    assert all(called_different(8) for _ in range(10))
