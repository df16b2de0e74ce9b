"""The aggregates over seeds and games, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers
from scipy.stats import mannwhitneyu

from epls.utility.numerics import aggregates

SCORES = np.array([[0, 10, 100], [1, 20, 300], [2, 30, 200], [5, 60, 1000]], float)
SMALL_SCORES = arrays(int, (4, 3), elements=integers(0, 5))


def test_statistics_match_hand_computed_values():
    assert aggregates.compute_mean(SCORES) == 144
    assert aggregates.compute_median(SCORES) == 30
    assert aggregates.compute_interquartile_mean(SCORES) == 37.5
    assert aggregates.compute_profile(SCORES, np.array([-1, 5, 1000])).tolist() == [1, 8 / 12, 0]


@given(SMALL_SCORES, SMALL_SCORES)
def test_improvement_probability_is_the_mean_mann_whitney_statistic(scores, other_scores):
    expected = mannwhitneyu(scores, other_scores, method="exact").statistic.mean() / 16
    assert aggregates.compute_improvement_probability(scores, other_scores) == pytest.approx(
        expected
    )


def test_bootstrap_resamples_each_game_by_itself():
    """The games are perfectly correlated, so resampling whole seeds would be twice as wide."""
    scores = np.tile(np.random.default_rng(0).normal(size=(50, 1)), 4) + np.array([0, 10, 20, 30])
    low, high = aggregates.bootstrap_interval(aggregates.compute_mean, scores)
    assert (high - low) / 2 == pytest.approx(1.96 * scores[:, 0].std() / 200**0.5, rel=0.04)
    assert (low + high) / 2 == pytest.approx(scores.mean(), abs=0.01)


def test_one_seed_has_no_interval():
    assert aggregates.bootstrap_interval(aggregates.compute_mean, SCORES[:1]) is None
