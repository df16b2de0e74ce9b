import math
from collections import Counter

import numpy as np
import pytest

from epls.tuning.ntbea import Ntbea
from epls.tuning.random_search import RandomSearch
from epls.tuning.settings import BanditSettings
from epls.utility.numerics.seeds import create_rng
from epls.utility.numerics.statistics import summarize_scores

OPTION_COUNTS, OPTIMUM = [5] * 5, (3, 0, 4, 1, 2)


def compute_true_fitness(point):
    """Return a fitness in [0, 1], 1 at `OPTIMUM`, with an interaction of dimensions 0 and 1."""
    is_optimal = np.equal(point, OPTIMUM)
    return (is_optimal.sum() + (is_optimal[0] and is_optimal[1])) / 6


def run_noisy_search(tuner_class, seed):
    rng, tuner, point = create_rng(seed), tuner_class(OPTION_COUNTS, BanditSettings()), (0,) * 5
    for _ in range(100):
        tuner.tell(point, compute_true_fitness(point) + rng.normal(0, 0.2))
        point = tuner.ask(rng)
    return compute_true_fitness(tuner.result())


def test_random_search_samples_uniformly_and_selects_the_best_mean():
    tuner, rng = RandomSearch([2, 3], BanditSettings()), create_rng(0)
    for point, fitness in [((0, 0), 9.0), ((0, 0), 1.0), ((0, 1), 6.0), ((1, 1), -9.0)]:
        tuner.tell(point, fitness)
    assert tuner.result() == (0, 1)
    counts = Counter(tuner.ask(rng) for _ in range(1200))
    assert list(counts.values()) == pytest.approx([200] * 6, abs=45)


def test_ntbea_beats_random_search_on_noisy_problem():
    ntbea_scores, random_scores = (
        [run_noisy_search(tuner_class, seed) for seed in range(50)]
        for tuner_class in (Ntbea, RandomSearch)
    )
    print(
        f"NTBEA {summarize_scores(ntbea_scores)}, random search {summarize_scores(random_scores)}"
    )
    assert summarize_scores(np.subtract(ntbea_scores, random_scores))["ci95"][0] > 0.2


def test_estimate_and_bonus_match_their_formulas():
    tuner = Ntbea([2, 2], BanditSettings(ucb_random_noise=0.5))
    for point, fitness in [((0, 0), 1.0), ((0, 0), 3.0), ((0, 1), 8.0)]:
        tuner.tell(point, fitness)
    assert tuner.estimate_fitness((0, 1)) == pytest.approx((4 + 8 + 8) / 3)
    assert tuner.estimate_fitness((1, 0)) == pytest.approx(2)
    bonuses = [math.sqrt(math.log(4) / (count + 0.5)) for count in (0, 2, 0)]
    assert tuner.compute_bonus((1, 0)) == pytest.approx(np.mean(bonuses))
    assert tuner.result() == (0, 1)


@pytest.mark.parametrize(("option_counts", "expected"), [([1, 2], (0, 1)), ([1, 1], (0, 0))])
def test_ask_terminates_in_tiny_search_spaces(option_counts, expected):
    tuner = Ntbea(option_counts, BanditSettings())
    tuner.tell((0, 0), 1.0)
    assert tuner.ask(create_rng(0)) == expected
