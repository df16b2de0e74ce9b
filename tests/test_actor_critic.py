"""Tests the actor-critic against closed forms, and on a reward beyond the planning horizon."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import create_unlogged_run
from hypothesis import given
from hypothesis import strategies as st

from epls.experiments.config_loading import build_config
from epls.experiments.experiment import MODEL_FILE
from epls.experiments.factories import build_planning_agent
from epls.mdrnn.actor_critic import ActorCritic
from epls.mdrnn.actor_critic_loss import compute_lambda_returns
from epls.mdrnn.loss import MdrnnTask
from epls.mdrnn.network import MDRNN
from epls.mdrnn.sequences import LatentEpisode, SequenceTable
from epls.mdrnn.settings import MdrnnSettings, MdrnnTrainerSettings
from epls.planning.plan_evaluator import PlanEvaluator
from epls.training.loop import train_network
from epls.utility.nn.sampling import isolate_torch_rng
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.actions import Composite, Continuous, Discrete
from epls.vae.network import ObservationVAE
from epls.world_model import inference
from epls.world_model.inference import History, InferenceModel
from epls.world_model.model import WorldModel, create_mdrnn
from epls.world_model.objective import Objective

CPU = torch.device("cpu")
BACKWARD, FORWARD = ONE_HOT_ACTIONS = np.eye(2, dtype="f4")


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0, 0.999), st.floats(0, 1))
def test_lambda_returns_equal_weighted_n_step_returns(seed, step_count, discount, trace_decay):
    rng = create_rng(seed)
    rewards, next_values = rng.normal(size=(2, 1, step_count))
    length = rng.integers(step_count) + 1
    valid_mask = np.arange(step_count)[None] < length
    returns = compute_lambda_returns(
        *map(torch.from_numpy, (rewards, next_values, valid_mask)), discount, trace_decay
    )
    for start in range(length):
        offsets = np.arange(length - start)
        discounts = discount**offsets
        n_step_returns = np.cumsum(discounts * rewards[0, start:length])
        n_step_returns += discount * discounts * next_values[0, start:length]
        weights = trace_decay**offsets * np.where(offsets < offsets[-1], 1 - trace_decay, 1)
        assert returns[0, start].item() == pytest.approx(weights @ n_step_returns, abs=1e-4)


@torch.no_grad()
def test_rescaling_critics_preserves_values_and_actions():
    actor_critic, features = ActorCritic(5, 8, [2, 0], reward_unit=1), torch.randn(7, 5)

    def predict():
        values = [actor_critic.compute_value(features, is_target) for is_target in (False, True)]
        is_sampled = torch.zeros(7, dtype=torch.bool)
        return *values, actor_critic.sample_actions(features, torch.rand(7, 3), is_sampled, None)

    expected = predict()
    actor_critic.rescale_value(torch.tensor([100.0, 300.0]), min_std=1)
    assert (actor_critic.value_mean.item(), actor_critic.value_std.item()) == (200, 100)
    torch.testing.assert_close(predict(), expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_proposals_of_composite_space_obey_bounds_and_masks():
    space = Composite([Discrete(3), Continuous([0, -1], [1, 0.5], [1, 1]), Discrete(2)])
    settings, count = MdrnnSettings(hidden_units=3, actor_critic_units=8), 400
    mdrnn = create_mdrnn(ObservationVAE(2, [1, 1, 1], 0), space, (0, 1), settings, seed=0)
    mdrnn.actor_critic.actor[-1].weight *= 100  # saturates both bounds
    masks = torch.ones(count, 7, dtype=torch.bool)
    masks[:, 1] = False
    with isolate_torch_rng():
        actions = mdrnn.actor_critic.sample_actions(
            torch.randn(count, mdrnn.feature_size), torch.rand(count, 7), masks[:, 0], masks
        ).numpy()
    assert np.array_equal(actions, space.project(actions))
    assert actions.min(axis=0).tolist() == [0, 0, 0, 0, -1, 0, 0]
    assert actions.max(axis=0).tolist() == [1, 0, 1, 1, 0.5, 1, 1]


def train_model(directory, episodes, epochs, planning_cost=None):
    torch.manual_seed(0)
    network = MDRNN(
        1,
        2,
        0,
        24,
        1,
        1,
        actor_critic_units=32,
        discount=0.9,
        reward_unit=1,
        is_discrete=True,
        is_value_of_cost=bool(planning_cost),
    )
    table = SequenceTable(episodes, directory)
    settings = MdrnnTrainerSettings(
        max_epochs=epochs, batch_size=32, learning_rate=0.03, sequence_length=2, imagined_steps=2
    )
    task = MdrnnTask(network, table, table, settings, CPU, planning_cost)
    train_network(task, settings, create_unlogged_run(directory, "fingerprint"))
    return InferenceModel(WorldModel(ObservationVAE(1, [1, 1, 1], 0), network, None), CPU)


def create_plan_evaluator(model, position, is_terminal_value=True, planning_cost=None):
    start_state = model.observe([History()], torch.tensor([[position]]), np.zeros((1, 2), "f4"))
    objective = Objective(0.9, planning_cost, is_terminal_value)
    return PlanEvaluator(model, start_state, objective, 3, BatchedRng([create_rng(0)]), None, None)


def create_episode(positions, actions, rewards, is_terminated, masks=True):
    latents = np.array(positions, "f4")[:, None]
    return LatentEpisode(latents, np.array(actions), rewards, latents[:, :0], is_terminated, masks)


@pytest.mark.parametrize(
    ("is_terminated", "expected_return"), [(False, 10), (True, 1 / (1 - 0.9 / 2))]
)
def test_value_bootstraps_on_truncation_but_not_termination(
    tmp_path, monkeypatch, is_terminated, expected_return
):
    """Each step has reward 1, and ends the episode with probability 0.5."""
    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.float32)
    rng = create_rng(0)
    episodes = [
        create_episode(
            [0] * (n + 1), ONE_HOT_ACTIONS[rng.integers(2, size=n)], np.ones(n), is_terminated
        )
        for n in rng.geometric(0.5, 500)
    ]
    model = train_model(tmp_path, episodes, epochs=40)
    plan = np.array([[[FORWARD, BACKWARD]]])
    assert create_plan_evaluator(model, 0.0).returns(plan).item() == pytest.approx(
        expected_return, rel=0.1
    )


def test_value_and_proposal_policy_find_reward_beyond_horizon(tmp_path):
    rng, episodes = create_rng(0), []
    for start in rng.integers(8, size=400):
        positions, actions = [start], []
        while len(actions) < 12 and positions[-1] < 8:
            actions.append(rng.integers(2))
            positions.append(max(positions[-1] + 2 * actions[-1] - 1, 0))
        is_goal = np.array(positions[1:]) == 8
        episodes.append(
            create_episode(
                np.array(positions) / 4 - 1, ONE_HOT_ACTIONS[actions], is_goal * 5.0, is_goal[-1]
            )
        )
    model = train_model(tmp_path, episodes, epochs=15)
    plans = np.array([[[BACKWARD, BACKWARD], [FORWARD, FORWARD]]])
    gap_with_value, gap_without_value = (
        np.diff(create_plan_evaluator(model, -0.25, is_terminal_value).returns(plans))
        for is_terminal_value in (True, False)
    )
    assert gap_with_value > 0.3 and abs(gap_without_value) < gap_with_value / 3
    assert np.array_equal(
        create_plan_evaluator(model, -0.25).propose_plans(2, max_count=9)[0, 0], [FORWARD, FORWARD]
    )


def test_value_excludes_masked_choice(tmp_path, monkeypatch):
    """FORWARD pays 1 at position 0. At position 1 it is masked, and BACKWARD pays -1 for ever."""
    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.float32)
    episodes = [
        create_episode([0] * 5, [FORWARD] * 4, np.ones(4), False),
        create_episode([0] * 5, [BACKWARD] * 4, np.zeros(4), False),
        create_episode([1] * 5, [BACKWARD] * 4, -np.ones(4), False, [[True, False]] * 4),
    ]
    model = train_model(tmp_path, episodes * 100, epochs=40)
    state = create_plan_evaluator(model, 1.0).start_state
    assert model.actor_critic.compute_value(state.features).item() == pytest.approx(-10, rel=0.15)


def test_value_is_trained_on_planning_cost(tmp_path, monkeypatch):
    """The reward is 1 and the cost is 3 per step, so every plan's return is -2 / (1 - 0.9)."""

    def subtract_three(rewards, labels, actions):
        return rewards - 3

    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.float32)
    rng = create_rng(0)
    episodes = [
        create_episode([0] * 5, ONE_HOT_ACTIONS[rng.integers(2, size=4)], np.ones(4), False)
        for _ in range(250)
    ]
    model = train_model(tmp_path, episodes, 40, subtract_three)
    returns = create_plan_evaluator(model, 0.0, planning_cost=subtract_three).returns(
        np.array([[[FORWARD, BACKWARD]]])
    )
    assert returns.item() == pytest.approx(-20, rel=0.1)


@pytest.mark.parametrize("trains_on_plain_reward", [False, True])
def test_terminal_value_is_used_only_if_trained_on_planning_objective(
    command, trains_on_plain_reward
):
    command.run_smoke(
        {"mdrnn.actor_critic_units": 4, "planning.is_plain_reward": trains_on_plain_reward}
    )
    model = WorldModel.load(Path("runs/Smoke", MODEL_FILE))
    for is_plain in (False, True):
        objective = build_planning_agent(
            build_config({"planning.is_plain_reward": is_plain}), model
        ).objective
        assert (objective.planning_cost is None) == is_plain
        assert objective.is_terminal_value == (is_plain == trains_on_plain_reward)
    command.run_smoke(
        {"mdrnn.actor_critic_units": 4, "planning.is_plain_reward": not trains_on_plain_reward}
    )
    retrained = WorldModel.load(Path("runs/Smoke", MODEL_FILE))
    assert retrained.mdrnn.is_value_of_cost == trains_on_plain_reward
