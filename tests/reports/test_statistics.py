import numpy as np
import pytest
from scipy import stats

from mava_ext.reports.statistics import bootstrap_interval, combine_curves, interquartile_mean


@pytest.mark.parametrize(
    ("values", "expected"),
    [([7], 7), ([1, 2, 9], 4), ([90, 1, 3, -50], 2), ([[0, 9], [1, 2], [3, 4], [9, 0]], [2, 3])],
)
def test_the_interquartile_mean_drops_a_quarter_from_each_end(values, expected):
    assert interquartile_mean(values) == pytest.approx(expected)


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    values = np.random.default_rng(0).normal(5, 2, 200)
    interval = bootstrap_interval(values, lambda x: x.mean(axis=0))
    half = 1.96 * stats.sem(values)
    assert interval == pytest.approx(values.mean() + np.array([-half, half]), abs=0.1 * half)


def test_one_run_has_no_interval():
    assert bootstrap_interval([3.0]) is None


def test_a_short_run_counts_only_as_far_as_it_went():
    band = combine_curves([([0, 10, 20], [0, 10, 20]), ([0, 5], [2, 7])])
    assert (band.steps.tolist(), band.middle.tolist()) == ([0, 5, 10, 20], [1, 6, 10, 20])
    assert (band.low[:2].tolist(), band.high[:2].tolist()) == ([0, 5], [2, 7])
    assert np.isnan(band.low[2:]).all()
