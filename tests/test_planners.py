"""Contract tests for every registered planner, followed by planner-specific tests."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.experiments.factories import build_planning_agent
from epls.planning.factory import build_planner
from epls.planning.registry import PLANNERS
from epls.planning.settings import build_planning_type
from epls.tuning.settings import EvolutionSettings
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.actions import Continuous, Discrete

SPACES = {"box": Continuous([-1, -0.5], [1, 0.8], [0.1, 0.1]), "choice": Discrete(4)}
OPTIMAL_ACTIONS = {"box": [0.5, -0.2], "choice": [0, 0, 1, 0]}
BLOCK_NAMES = {name: entry.settings_class and entry.block for name, entry in PLANNERS.items()}
parametrize_planners = pytest.mark.parametrize("name", list(PLANNERS))
parametrize_search_planners = pytest.mark.parametrize(
    "name", [name for name in BLOCK_NAMES if BLOCK_NAMES[name]]
)
parametrize_spaces = pytest.mark.parametrize("space", SPACES)


class FakeModel:
    """Scores plans by negative squared distance to `optimal_action`, and records each batch."""

    def __init__(self, optimal_action, proposal_count=0):
        self.optimal_action, self.evaluated_plans, self.proposal_count, self.episode_count = (
            torch.tensor(optimal_action),
            [],
            proposal_count,
            1,
        )

    def propose_plans(self, horizon, max_count):
        shape = self.episode_count, min(max_count, self.proposal_count), horizon, 1
        return np.tile(self.optimal_action.numpy().astype("f4"), shape)

    def score_plans(self, plans):
        self.evaluated_plans.append(plans.detach().numpy())
        discounts = 0.7 ** torch.arange(plans.shape[2])
        return -((plans - self.optimal_action).square().sum(3) * discounts).sum(2)

    def returns(self, plans):
        return self.score_plans(torch.from_numpy(plans)).numpy()

    def compute_gradients(self, logits, squash):
        variables = torch.from_numpy(logits).requires_grad_()
        return torch.autograd.grad(self.score_plans(squash(variables)).sum(), variables)[0].numpy()

    @property
    def step_count(self):
        return sum(plans.shape[1] * plans.shape[2] for plans in self.evaluated_plans)


def build_test_planner(name, space="box", block=None, **evolution_settings):
    blocks = {BLOCK_NAMES[name]: block} if block else {}
    settings = build_planning_type()(planning_agent=name, **blocks)
    return build_planner(settings, EvolutionSettings(**evolution_settings), SPACES[space])


def run_decisions(planner, model, seeds=(0,), decision_count=1):
    """Return the first actions, shaped (decision_count, len(seeds), action_size)."""
    batched_rng, planner_states, actions = (
        BatchedRng([create_rng(seed) for seed in seeds]),
        [None] * len(seeds),
        [],
    )
    model.episode_count = len(seeds)
    for _ in range(decision_count):
        plans, planner_states = planner.plan(model, planner_states, batched_rng)
        actions.append(plans[:, 0])
    return np.array(actions)


@parametrize_search_planners
@parametrize_spaces
def test_search_finds_optimum(name, space):
    actions = run_decisions(
        build_test_planner(name, space),
        FakeModel(OPTIMAL_ACTIONS[space]),
        seeds=range(4),
        decision_count=12,
    )
    assert np.abs(actions[4:] - OPTIMAL_ACTIONS[space]).mean() < 0.1


@pytest.mark.parametrize("name", sorted(set(PLANNERS) - {"RANDOM"}))
@parametrize_spaces
def test_first_batch_includes_policy_proposal(name, space):
    model = FakeModel(OPTIMAL_ACTIONS[space], proposal_count=2)
    actions = run_decisions(build_test_planner(name, space), model, seeds=(0, 1))
    first_batch = model.evaluated_plans[0] if model.evaluated_plans else actions[0, :, None, None]
    assert (np.abs(first_batch - OPTIMAL_ACTIONS[space]).max(axis=(2, 3)).min(axis=1) < 0.3).all()


@parametrize_planners
@parametrize_spaces
def test_actions_stay_in_bounds(name, space):
    model = FakeModel([3.0] * SPACES[space].size, proposal_count=1)  # optimum out of bounds
    actions = run_decisions(build_test_planner(name, space), model, seeds=(0, 1), decision_count=3)
    assert np.array_equal(SPACES[space].project(actions), actions)
    if space == "box":
        assert all(
            np.allclose(SPACES[space].project(plans), plans) for plans in model.evaluated_plans
        )


@parametrize_search_planners
@given(budget=st.integers(24, 3000))
def test_search_uses_most_of_budget_without_exceeding_it(name, budget):
    settings, model = (
        build_planning_type()().select_planner(name, budget),
        FakeModel(OPTIMAL_ACTIONS["box"]),
    )
    run_decisions(
        build_planner(settings, EvolutionSettings(), SPACES["box"]), model, decision_count=2
    )
    assert model.step_count == 2 * settings.search.steps_per_decision
    assert (0.8 if budget > 500 else 0.5) * budget <= model.step_count / 2 <= budget


@pytest.mark.parametrize("name", sorted(set(PLANNERS) - {"PROPOSAL"}))  # PROPOSAL needs a policy
@parametrize_spaces
def test_actions_depend_on_seed_but_not_batch_or_previous_episode(name, space):
    planner, model = build_test_planner(name, space), FakeModel(OPTIMAL_ACTIONS[space])
    unbatched = run_decisions(planner, model, seeds=(7,), decision_count=4)
    run_decisions(
        planner, FakeModel([-x for x in OPTIMAL_ACTIONS[space]]), seeds=(7,), decision_count=4
    )
    batched = run_decisions(planner, model, seeds=(1, 7, 2), decision_count=4)
    assert batched[:, 1] == pytest.approx(unbatched[:, 0], abs=1e-5)
    assert space == "choice" or not np.array_equal(batched[:, 0], batched[:, 1])


@pytest.mark.parametrize("name", sorted(set(PLANNERS) - {"PROPOSAL"}))  # PROPOSAL needs a policy
def test_agent_state_does_not_leak_between_episodes(name, config, pretrained_model):
    agent = build_planning_agent(
        config.apply_overrides({"planning.planning_agent": name}), pretrained_model
    )
    rollout_settings = RolloutSettings(
        config.entry.get_scenario("planning_left_turn_test"), max_decisions=4
    )
    first, _, repeated = (
        play_episodes(agent.game, agent, [seed], rollout_settings)[0] for seed in (1, 2, 1)
    )
    assert np.array_equal(first.plans, repeated.plans)
    assert np.array_equal(first.plans[:, 0], first.actions)


@pytest.mark.parametrize("name", ["RHEA", "RMHC"])
def test_planner_returns_best_evaluated_plan(name):
    model = FakeModel(OPTIMAL_ACTIONS["box"])
    best_plans, _ = build_test_planner(name).plan(model, [None], BatchedRng([create_rng(0)]))
    evaluated_plans = np.concatenate(model.evaluated_plans, axis=1)
    assert model.returns(best_plans[:, None]).item() == pytest.approx(
        model.returns(evaluated_plans).max()
    )


def test_shift_buffer_shifts_entire_population():
    model = FakeModel(OPTIMAL_ACTIONS["box"])
    run_decisions(build_test_planner("RHEA", block={"max_generations": 0}), model, decision_count=2)
    assert np.array_equal(model.evaluated_plans[1][:, :, :-1], model.evaluated_plans[0][:, :, 1:])


def test_rollout_tails_extend_each_plan_and_count_against_budget():
    block = {"is_rollout": True, "max_rollouts": 3, "rollout_length": 5, "horizon": 4}
    planner, model = build_test_planner("RMHC", block=block), FakeModel(OPTIMAL_ACTIONS["box"])
    run_decisions(planner, model)
    (first_batch,) = model.evaluated_plans[0]
    assert first_batch.shape == (3, 9, 2)
    assert (first_batch[:, :4] == first_batch[0, :4]).all() and (
        first_batch[1, 4:] != first_batch[0, 4:]
    ).all()
    assert model.step_count == planner.settings.steps_per_decision


@pytest.mark.parametrize("is_delta", [True, False])
def test_mcts_playouts_move_one_grid_step_only_with_discrete_delta(is_delta):
    model = FakeModel(OPTIMAL_ACTIONS["box"])
    block = {"is_discrete_delta": is_delta, "max_rollouts": 9, "batches": 1, "rollout_length": 8}
    run_decisions(build_test_planner("MCTS", block=block), model)
    playouts = model.evaluated_plans[0][:, :, 3:]  # 9 rollouts give a tree depth of at most 3
    assert (np.abs(np.diff(playouts, axis=2)).max() < 0.1001) == is_delta


def test_mcts_widens_progressively_and_reuses_selected_subtree():
    model, planner, batched_rng = (
        FakeModel(OPTIMAL_ACTIONS["box"]),
        build_test_planner("MCTS"),
        BatchedRng([create_rng(0)]),
    )
    best_plans, planner_states = planner.plan(model, [None], batched_rng)
    (plans,) = np.concatenate(model.evaluated_plans, axis=1)
    assert len(model.evaluated_plans) == planner.settings.batches
    assert len(np.unique(plans[:, 0], axis=0)) == np.ceil(planner.settings.max_rollouts**0.5)
    model.evaluated_plans.clear()
    planner.plan(model, planner_states, batched_rng)
    assert np.array_equal(model.evaluated_plans[0][0, 0, :-1], best_plans[0, 1:])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("evolution_handler.selection_method", v) for v in ("uniform", "rank", "roulette")],
        *[("evolution_handler.crossover_method", v) for v in ("1_bit", "2_bit")],
        *[("evolution_handler.genetic_operator", v) for v in ("crossover", "mutation")],
        *[
            ("evolution_handler.mutation_method", v)
            for v in ("single_uniform", "all_uniform", "subset_mutation")
        ],
        ("evolution_handler.mutation_probability", 0.5),
        ("evolution_handler.tournament_percentage", 0.2),
        ("evolution_handler.random_seed", 5),
        ("planning.rolling_horizon.is_shift_buffer", False),
        ("planning.rolling_horizon.is_rollout", True),
        ("planning.is_discretize_sampling", True),
        ("planning.discount", 0.5),
        ("planning.is_plain_reward", True),
        ("simulated_environment.temperature", 1.0),
        ("simulated_environment.car_racing.max_gas", 0.3),
        ("seed", 5),
    ],
)
def test_each_config_key_changes_default_planner_output(key, value, config, pretrained_model):
    def compute_plans(settings):
        agent = build_planning_agent(settings, pretrained_model)
        rollout_settings = RolloutSettings(
            config.entry.get_scenario("planning_left_turn_test"), max_decisions=2
        )
        return play_episodes(agent.game, agent, [0], rollout_settings)[0].plans

    assert not np.array_equal(
        compute_plans(config.apply_overrides({key: value})), compute_plans(config)
    )


def test_categorical_playouts_have_no_index_bias():
    space = Discrete(18)
    first_actions = np.tile(space.one_hot_actions[0], (1, 20_000, 1))
    (indices,) = space.sample_playouts(first_actions, 8, BatchedRng([create_rng(0)])).argmax(
        axis=-1
    )
    frequencies = np.bincount(indices[:, 0], minlength=18) / len(indices)
    assert frequencies == pytest.approx([0.5 + 0.5 / 18] + [0.5 / 18] * 17, abs=0.01)
    assert np.mean(indices[:, 1:] == indices[:, :-1]) == pytest.approx(0.5 + 0.5 / 18, abs=0.01)
    assert np.bincount(indices[:, -1]) / len(indices) == pytest.approx(1 / 18, abs=0.01)
