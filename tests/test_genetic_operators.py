import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epls.tuning.genetic import GeneticOperators
from epls.tuning.settings import EvolutionSettings
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.actions import Continuous, Discrete, Grid

BOX = Continuous([-1, -1], [1, 1], [0.1, 0.1])
SAMPLE_COUNT = 20_000


def create_operators(**settings):
    return GeneticOperators(EvolutionSettings(**settings), BOX)


def create_batched_rng(seed=0):
    return BatchedRng([create_rng(seed)])


def compute_inclusion_probabilities(weights):
    """Return each item's probability of being in a weighted sample of 2 without replacement."""
    p = np.array(weights) / sum(weights)
    return p + p * ((p / (1 - p)).sum() - p / (1 - p))


@pytest.mark.parametrize(
    ("method", "fitness", "expected"),
    [
        ("uniform", [3, 9, 1, 5], [0.5] * 4),
        ("rank", [3, 9, 1, 5], compute_inclusion_probabilities([2, 4, 1, 3])),
        ("roulette", [3, 9, 1, 5], compute_inclusion_probabilities([3, 9, 1, 5])),
        ("roulette", [-3, 1, -1, 0], compute_inclusion_probabilities([0.01, 4.01, 2.01, 3.01])),
        ("tournament", [3, 9, 1, 5], [0.5, 0.75, 0, 0.75]),  # the best two of three
    ],
)
def test_selection_frequencies_match_closed_form(method, fitness, expected):
    fitness = np.array([fitness], np.float32)
    operators = create_operators(selection_method=method, tournament_percentage=0.75)
    (fitter_parents,), (weaker_parents,) = operators.select_parents(
        fitness, SAMPLE_COUNT, create_batched_rng()
    )
    assert (fitness[0, fitter_parents] > fitness[0, weaker_parents]).all()
    frequencies = np.bincount([*fitter_parents, *weaker_parents], minlength=4) / SAMPLE_COUNT
    assert frequencies == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize(
    ("method", "cut_counts"), [("1_bit", {1}), ("2_bit", {2}), ("uniform", set(range(6)))]
)
def test_crossover_points_lie_between_actions(method, cut_counts):
    ones = np.ones((1, SAMPLE_COUNT, 6, 2))
    (children,) = create_operators(crossover_method=method).crossover_plans(
        ones, 0 * ones, create_batched_rng()
    )
    assert (children[..., 0] == children[..., 1]).all()
    assert set(np.abs(np.diff(children[..., 0])).sum(axis=1)) == cut_counts
    assert children.mean(axis=0) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize(
    ("method", "mean_count", "min_count", "max_count"),
    [("single_uniform", 0.3, 0, 1), ("all_uniform", 1.5, 0, 5), ("subset_mutation", 2.2, 1, 5)],
)
def test_mutation_resamples_expected_number_of_whole_actions(
    method, mean_count, min_count, max_count
):
    operators = create_operators(mutation_method=method, mutation_probability=0.3)
    (is_changed,) = (
        operators.mutate_plans(np.zeros((1, SAMPLE_COUNT, 5, 2), "f4"), 0, create_batched_rng())
        != 0
    )
    assert (is_changed[..., 0] == is_changed[..., 1]).all()
    counts = is_changed[..., 0].sum(axis=1)
    assert (counts.min(), counts.max()) == (min_count, max_count)
    assert counts.mean() == pytest.approx(mean_count, abs=0.025)


def test_correlated_perturbations_decay_along_plan_and_shrink_with_progress():
    operators = create_operators(
        mutation_probability=0.0, mutation_strength=0.1, mutation_correlation=0.5
    )
    early, late = (
        operators.mutate_plans(np.zeros((1, 50, 4, 2), "f4"), progress, create_batched_rng())[0]
        for progress in (0, 1)
    )
    perturbed_at_start = early[early[:, 0, 0] != 0]
    assert perturbed_at_start[:, 1:] == pytest.approx(perturbed_at_start[:, :-1] / 2)
    assert late == pytest.approx(early * operators.settings.mutation_shrink)


def test_genetic_operator_setting_selects_crossover_and_mutation():
    plans, fitness = (
        np.arange(2.0).reshape(1, 2, 1, 1).repeat(6, 2).repeat(2, 3),
        np.array([[0, 1]]),
    )

    def collect_child_genes(operator, probability):
        operators = create_operators(
            genetic_operator=operator,
            mutation_method="all_uniform",
            mutation_probability=probability,
        )
        return set(operators.breed_children(plans, fitness, 50, 0, create_batched_rng()).flat)

    assert (
        collect_child_genes("crossover", 1.0)
        == collect_child_genes("crossover_mutation", 0.0)
        == {0, 1}
    )
    assert collect_child_genes("mutation", 0.0) == {1}
    assert collect_child_genes("crossover_mutation", 0.5) > {0, 1}


@given(st.integers(0, 99), st.floats(0.05, 1), st.floats(-1, 0), st.floats(0, 1))
def test_grid_actions_are_in_bounds_and_multiples_of_spacing(seed, spacing, low, high):
    grid = Grid(Continuous([low], [high], [spacing]))
    first_actions = grid.sample(create_batched_rng(seed), 30)
    playouts = grid.sample_playouts(first_actions, 5, create_batched_rng(seed))
    for actions in (first_actions, playouts):
        assert (np.float32(low) <= actions).all() and (actions <= np.float32(high)).all()
        assert actions / spacing == pytest.approx(np.round(actions / spacing), abs=1e-3)
    assert np.abs(np.diff(playouts, axis=2)).max() <= spacing + 1e-3


def test_grid_and_discrete_samples_are_uniform():
    values, counts = np.unique(
        Grid(BOX).sample(create_batched_rng(), SAMPLE_COUNT).round(3), return_counts=True
    )
    assert values == pytest.approx(np.linspace(-1, 1, 21))
    assert counts / counts.sum() == pytest.approx(1 / 21, abs=0.004)
    assert Discrete(4).sample(create_batched_rng(), SAMPLE_COUNT).mean(axis=1) == pytest.approx(
        0.25, abs=0.01
    )
