"""The V-trace actor-learner, tested through the FTW and relational policies."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import epls
from epls.environment.games.pong_duel.simulator import PongDuel
from epls.policies.vtrace.actor import Actor
from epls.policies.vtrace.league import League
from epls.policies.vtrace.learner import Learner
from epls.policies.vtrace.network import Network, Outputs
from epls.policies.vtrace.returns import compute_vtrace
from epls.policies.vtrace.settings import LearningSettings
from epls.policies.vtrace.trainer_state import ActorLearnerState
from epls.utility.nn.optimizers import OptimizerGroup
from epls.utility.storage.tensor_files import load_tensors

BASE_SETTINGS = {
    "experiment_name": "Learner",
    "is_train_policy": True,
    "policy.learning": {"frames": 1536, "envs_per_actor": 8, "unroll": 8, "unrolls_per_round": 2},
    "policy.learning.max_episode_frames": 12,
    "policy.learning.validations": 2,
    "policy.validation_trials": 2,
    "policy.fixed_cores": 1,
    "test_suite.scenarios": [],
}
CAPTURE_THE_FLAG_SETTINGS = BASE_SETTINGS | {
    "game": "epls/CaptureTheFlag-v0",
    "policy.ftw.is_memory": True,
    "policy.learning.frames": 2560,
    "policy.league": {"size": 3, "wait_frames": 500, "copy_below": 0.6},
}


@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from([1.0, 0.8]))
def test_vtrace_matches_direct_summation(seed, step_count, decay):
    rng = np.random.default_rng(seed)
    log_ratios, rewards, values = rng.normal(size=(3, step_count + 1))
    discounts, rho = 0.9 * (rng.random(step_count) > 0.2), np.minimum(np.exp(log_ratios), 1)
    td_errors = [
        rho[t] * (rewards[t] + discounts[t] * values[t + 1] - values[t]) for t in range(step_count)
    ]
    expected_targets = [
        values[s]
        + sum(
            np.prod(discounts[s:t] * decay * rho[s:t]) * td_errors[t] for t in range(s, step_count)
        )
        for s in range(step_count + 1)
    ]
    next_targets = decay * np.array(expected_targets[1:]) + (1 - decay) * values[1:]
    inputs = log_ratios[:-1], rewards[:-1], discounts, values
    targets, advantages = compute_vtrace(*map(torch.from_numpy, inputs), decay)
    assert targets.numpy() == pytest.approx(expected_targets[:-1])
    assert advantages.numpy() == pytest.approx(
        rho[:-1] * (rewards[:-1] + discounts * next_targets - values[:-1])
    )


def test_rmsprop_adds_epsilon_inside_square_root():
    layer = torch.nn.Linear(1, 1, bias=False)
    initial_weight = layer.weight.item()
    assert OptimizerGroup(layer, "rmsprop", epsilon=0.1).step(3 * layer.weight.sum(), 0.5, 40)
    assert initial_weight - layer.weight.item() == pytest.approx(0.5 * 3 / (0.01 * 9 + 0.1) ** 0.5)


def load_checkpoint_tensors(experiment_name):
    tensors, _ = load_tensors(next(Path(f"runs/{experiment_name}/evolutions").iterdir()))
    return {key: tensor.tolist() for key, tensor in tensors.items()}


def test_population_is_independent_of_interruption_and_worker_count(command, monkeypatch):
    command(
        CAPTURE_THE_FLAG_SETTINGS | {"experiment_name": "Uninterrupted", "policy.fixed_cores": 2}
    )
    save = ActorLearnerState.save

    def save_and_interrupt(trainer_state, path):
        save(trainer_state, path)
        if trainer_state.rounds == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(ActorLearnerState, "save", save_and_interrupt)
    monkeypatch.setattr("epls.experiments.trainers.policy._CHECKPOINT_INTERVAL_SECONDS", -1)
    assert command.get_exit_status(CAPTURE_THE_FLAG_SETTINGS) == 130
    result = command(CAPTURE_THE_FLAG_SETTINGS)
    assert "has reached round 4" in command.stderr
    assert load_checkpoint_tensors("Learner") == load_checkpoint_tensors("Uninterrupted")
    assert json.loads(Path("runs/Learner/policy_lineage.json").read_text())
    replay_result = command(
        CAPTURE_THE_FLAG_SETTINGS
        | {"is_train_policy": False, "test_suite.is_reload_planning_session": True}
    )
    assert (
        replay_result["replay"]["returns"] == result["planning_tests"]["against_random"]["returns"]
    )


def test_larger_frame_budget_resumes_training(command):
    constant_rate_settings = BASE_SETTINGS | {
        "game": "epls/PongDuel-v0",
        "policy.learning.is_annealing": False,
    }
    command(constant_rate_settings)
    assert (
        command(constant_rate_settings | {"policy.learning.frames": 2048})["train_policy"]["rounds"]
        == 8
    )
    assert "has reached round 6" in command.stderr


def test_vtrace_learns_one_word_repeat_copy_from_reward(command):
    game_arguments = {"bits": 2, "max_length": 1, "max_repeats": 1}
    learning_settings = {
        "is_imitating": False,
        "frames": 60_000,
        "envs_per_actor": 128,
        "unroll": 6,
        "batch_size": 64,
    }
    settings = {
        "game": "epls/RepeatCopy-v0",
        "game_arguments": game_arguments,
        "policy.learning": learning_settings,
    }
    settings |= {"policy.learning.entropy_weight": 0.1, "policy.ftw.is_memory": False}
    result = command(BASE_SETTINGS | settings | {"test_suite.trials": 40})
    assert result["planning_tests"]["random_words"]["success_rate"] == 1


def test_imitation_learns_bridge_box_world_and_reports_by_kind(command):
    learning_settings = {
        "frames": 40_000,
        "envs_per_actor": 128,
        "unroll": 8,
        "is_imitating": True,
        "batch_size": 64,
    }
    settings = {"game": "epls/BridgeBoxWorld-v0", "game_arguments": {"max_length": 1}}
    settings |= {
        "policy.learning": learning_settings | {"learning_rate": 0.01},
        "policy.learning.max_episode_frames": None,
    }
    settings |= {"test_suite.trials": 40, "test_suite.is_video": True}
    result = command(BASE_SETTINGS | settings)["planning_tests"]["with_bridge"]
    (row,) = result["by_kind"]
    assert row["kind"] == "length_1_bridge_1_to_2"
    # So short a run wins 35% to 75%, depending on the seed and on rounding.
    assert row["success_rate"] > 0.25 > 0.2 > row["random_success_rate"]
    assert (Path(result["session"]) / "videos" / row["kind"] / "seed_0.mp4").exists()
    assert "Successes by kind" in Path("runs/Learner/report.html").read_text()


@pytest.mark.parametrize("preset", ["ftw_paper", "boxworld_paper"])
def test_paper_presets_run_one_training_step(command, preset):
    learning_settings = {
        "frames": 1,
        "actor_count": 1,
        "envs_per_actor": 1,
        "unroll": 4,
        "unrolls_per_round": 1,
    }
    settings = BASE_SETTINGS | {
        "policy.learning": learning_settings,
        "policy.league.size": 2,
        "policy.validation_trials": 1,
    }
    settings |= {"test_suite.is_run_planning_tests": False, "game_arguments.max_episode_steps": 3}
    assert command(settings, "--preset", preset)["train_policy"]["parameters"] > 360_000


def test_trained_opponent_controls_other_team(command):
    settings = {
        "game": "epls/CaptureTheFlag-v0",
        "test_suite.scenarios": [],
        "test_suite.trials": 20,
    }
    against_random = command(settings)["planning_tests"]["against_random"]
    against_opponent = command(settings | {"opponent": "FTW_CaptureTheFlag"})["planning_tests"][
        "against_opponent"
    ]
    assert against_random["mean"] > 2 > abs(against_opponent["mean"])


def test_pretrained_agent_wins_as_blue_through_pettingzoo_api():
    env, agent = epls.make_parallel_env("epls/PongDuel-v0"), epls.load_agent("FTW_PongDuel")
    observations, score = env.reset(seed=3)[0], 0
    while env.agents:
        observations, rewards, *_ = env.step(
            {"red_0": 0, "blue_0": agent.act(observations["blue_0"])}
        )
        score += rewards["blue_0"]
    assert score >= 5


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"game": "epls/PongDuel-v0", "policy.kind": "relational"}, "needs an image"),
        ({"game": "epls/BoxWorld-v0", "opponent": "FTW_PongDuel"}, "no other side"),
        ({"opponent": "FTW_CaptureTheFlag"}, "in training"),
        ({"action_repeat": 2}, "action_repeat at 1"),
        ({"policy.league.ranges": {"kl_weight": [1, 0.1]}}, "low end"),
        ({"policy.learning.validation_scenario": "easy"}, "no scenario"),
        (
            {"policy.learning.envs_per_actor": 100_000, "policy.learning.actor_count": 9999},
            "of memory",
        ),
        ({"policy.league.ranges": {"kl_weight": [1e300, 1e300]}}, "no longer finite"),
    ],
)
def test_invalid_settings_are_rejected_with_cause(command, settings, expected_message):
    assert expected_message in command.get_error(CAPTURE_THE_FLAG_SETTINGS | settings)


class StateValueNetwork(Network):
    """Predicts the sum of an observation's entries as its value."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, inputs, state):
        values = self.scale * inputs.views.flatten(2).sum(dim=2)
        return Outputs(self.scale * torch.zeros(*values.shape, 3), values, state, {})


def test_truncation_bootstraps_from_final_observation():
    simulator, settings = (
        PongDuel(),
        LearningSettings(envs_per_actor=2, unroll=3, unrolls_per_round=1, optimiser="adam"),
    )
    league = League(simulator, settings, 0)
    members = league.create_members(StateValueNetwork)

    def collect_experience(time_limit):
        actor = Actor(
            simulator,
            StateValueNetwork,
            members,
            league.create_matchmaker(members),
            settings,
            time_limit,
            (0,),
        )
        return actor((0, {})).experience[0]

    truncated, uninterrupted = collect_experience(3), collect_experience(100)
    final_values = uninterrupted["views"][3].sum(axis=1)
    assert truncated["is_first"][3].all() and not uninterrupted["bootstrap_values"].any()
    assert truncated["bootstrap_values"][:3] == pytest.approx(np.outer([0, 0, 1], final_values))

    def compute_losses(experience):
        return Learner(StateValueNetwork, settings, 1.0, torch.device("cpu"), (0,))(
            (0, members[0], experience)
        )[2]

    assert compute_losses(truncated) == pytest.approx(compute_losses(uninterrupted), abs=1e-6)
