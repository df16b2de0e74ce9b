import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

import epls
from epls.policies.evolution.trainer_state import EvolutionState
from epls.tuning.strategies.open_es import compute_centered_ranks

OPTIMUM = np.linspace(-1, 1, 8)
VARIANTS = {
    **{name: {"name": name} for name in ("cma", "ga", "openes", "pepg", "ses")},
    "diagonal cma": {"name": "cma", "is_diagonal": True},
    "one-sided raw openes": {"name": "openes", "is_mirrored": False, "is_ranked": False},
    "odd raw pepg": {"name": "pepg", "population_size": 33, "is_ranked": False},
}


@pytest.fixture(params=VARIANTS)
def create_strategy(request):
    return lambda start=8, **overrides: epls.make_strategy(
        start, **VARIANTS[request.param] | overrides
    )


def compute_sphere_fitness(points):
    return 1000 - np.square(points - OPTIMUM).sum(axis=-1)


def run_generations(strategy, generations, fitness_function=compute_sphere_fitness):
    for _ in range(generations):
        strategy.tell(fitness_function(strategy.ask()))
    return strategy


def test_strategy_finds_optimum_and_reports_raw_fitness(create_strategy):
    result = run_generations(create_strategy(), 600).result()
    assert np.abs(result.mean - OPTIMUM).max() < 0.06
    assert (
        result.best_fitness == compute_sphere_fitness(result.best) >= result.latest_fitness > 999.9
    )


def test_weight_penalty_shifts_optimum_equally_for_all_strategies(create_strategy):
    # -|x - g|^2 - 8 mean(x^2) peaks at g / 2.
    result = run_generations(create_strategy(weight_penalty=8.0), 600).result()
    assert np.abs(result.mean - OPTIMUM / 2).max() < 0.06


@pytest.mark.parametrize(("size", "generations"), [(8, 1), (8, 40), (8, 200), (120, 7)])
def test_checkpoint_restores_full_strategy_state(create_strategy, tmp_path, size, generations):
    def compute_ellipsoid_fitness(points):
        return -np.square((points - 1) * np.arange(1, size + 1)).sum(axis=1)

    original, restored = (
        run_generations(create_strategy(size), generations, compute_ellipsoid_fitness),
        create_strategy(size),
    )
    EvolutionState(strategy=original, best=original.mean, round_start=original.mean).save(
        tmp_path / "state"
    )
    EvolutionState(strategy=restored, best=restored.mean, round_start=restored.mean).restore_state(
        tmp_path / "state"
    )
    for expected, actual in zip(
        *(
            run_generations(strategy, 25, compute_ellipsoid_fitness).result()
            for strategy in (original, restored)
        ),
        strict=True,
    ):
        assert np.array_equal(expected, actual)


def test_move_to_recentres_next_candidates(create_strategy):
    strategy = run_generations(create_strategy(), 20)
    strategy.move_to(np.full(8, 50.0))
    assert np.abs(run_generations(strategy, 1).ask().mean(axis=0) - 50).max() < 2


def test_constant_fitness_keeps_mean_bounded(create_strategy):
    strategy = run_generations(create_strategy(), 30, lambda points: np.full(len(points), 0.1))
    assert np.abs(strategy.result().mean).max() < (5 if strategy.settings.name == "cma" else 1e-9)


def test_samples_depend_only_on_seed_and_leave_global_rng_unchanged(create_strategy):
    global_rng_state = np.random.get_state()[1].copy()
    samples, same_seed_samples, other_seed_samples = (
        run_generations(create_strategy(seed=seed), 3).ask() for seed in (1, 1, 2)
    )
    assert np.array_equal(samples, same_seed_samples) and not np.array_equal(
        samples, other_seed_samples
    )
    assert np.array_equal(global_rng_state, np.random.get_state()[1])


def test_strategy_optimizes_one_dimension(create_strategy):
    strategy = run_generations(create_strategy(1), 400, lambda points: -np.abs(points[:, 0] - 0.5))
    assert strategy.result().best == pytest.approx([0.5], abs=0.02)


def test_invalid_tell_raises_and_preserves_state(create_strategy):
    strategy = create_strategy(population_size=4)
    with pytest.raises(epls.InputError, match="ask before"):
        strategy.tell([0] * 4)
    candidates = strategy.ask()
    for fitness, expected_message in (([1, 2], "takes 4"), ([0, 1, np.nan, 3], "candidate 2")):
        with pytest.raises(epls.InputError, match=expected_message):
            strategy.tell(fitness)
    assert np.array_equal(strategy.ask(), candidates)
    assert (
        run_generations(strategy, 5).result().best_fitness
        >= compute_sphere_fitness(candidates).max()
    )


@pytest.mark.parametrize(
    ("start", "settings", "expected_message"),
    [
        (0, {}, "size"),
        ([[1.0]], {}, "vector"),
        (3, {"name": "x"}, "pepg"),
        (3, {"sgma": 1}, "sigma"),
    ],
)
def test_invalid_arguments_are_rejected(start, settings, expected_message):
    with pytest.raises(epls.InputError, match=expected_message):
        epls.make_strategy(start, **settings)


def test_ga_replaces_elite_with_overestimated_fitness():
    strategy = epls.make_strategy(8, "ga")
    overestimated_elite = strategy.ask()[5]
    strategy.tell(np.arange(32) == 5)
    assert np.array_equal(strategy.result().mean, overestimated_elite)
    assert not (run_generations(strategy, 20).ask() == overestimated_elite).all(axis=1).any()


def test_pepg_reduces_std_of_sensitive_coordinate():
    strategy = epls.make_strategy(2, "pepg", population_size=200, sigma_decay=1.0)
    sensitive_std, insensitive_std = (
        run_generations(strategy, 100, lambda points: -np.abs(points[:, 0])).ask().std(axis=0)
    )
    assert sensitive_std < 0.05 < insensitive_std


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=20))
def test_tied_values_get_average_rank(values):
    expected = (rankdata(values) - 1) / (len(values) - 1) - 0.5
    assert np.allclose(compute_centered_ranks(np.array(values)), expected)
