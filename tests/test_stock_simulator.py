"""The actor-learner on Gymnasium and PettingZoo environments."""

from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
import stock_games
import torch
from conftest import get_returns

import epls
from epls.environment.multi_agent_game import create_player_simulator
from epls.experiments.config_loading import build_config
from epls.experiments.experiment import POLICY_FILE
from epls.experiments.factories import build_game
from epls.policies.ftw.network import FtwNetwork
from epls.policies.ftw.replay import append_reward_samples
from epls.policies.ftw.settings import FtwSettings
from epls.policies.stored import StoredPolicy
from epls.policies.vtrace import trainer
from epls.policies.vtrace.network import Experience

requires_registry = pytest.mark.skipif(not hasattr(pettingzoo, "make"), reason="an old PettingZoo")
HUNT = {"game": "stock_games:test/hunt-v0", "game_arguments.opponents": "prey_*"}
TINY = {
    "experiment_name": "X",
    "policy.fixed_cores": 1,
    "policy.validation_trials": 2,
    "policy.league.size": 2,
    "policy.ftw": {"feature_units": 8, "hidden_units": 8, "latent_size": 4, "memory_slots": 2},
    "policy.learning": {"frames": 144, "envs_per_actor": 2, "unroll": 6, "unrolls_per_round": 2},
    "test_suite.scenarios": [],
}


def create_simulator(settings):
    return create_player_simulator(build_game(build_config(settings), 1, "player_views"))


@pytest.mark.parametrize("max_live_count", [1, 3])
def test_states_follow_the_stock_environment_even_if_it_must_be_replayed(max_live_count):
    simulator, rng = create_simulator({"game": "Pendulum-v1"}), np.random.default_rng(0)
    simulator.max_live_count = max_live_count
    states = np.array([simulator.sample_initial_state(rng) for _ in range(3)])
    envs = [gymnasium.make("Pendulum-v1") for _ in states]
    for env, state in zip(envs, states, strict=True):
        env.reset(seed=int(state[0]))
    for actions in rng.integers(3, size=(12, 3, 1)):
        events, _ = simulator.step_players(states, actions)
        steps = [env.step(np.float32(2 * x - 2)) for env, x in zip(envs, actions, strict=True)]
        assert events[:, 0] @ simulator.points == pytest.approx([step[1] for step in steps])
        expected_views = [step[0] * [2, 2, 0.25] for step in steps]
        np.testing.assert_allclose(simulator.observe_players(states)[:, 0], expected_views)
    simulator.close()


@requires_registry
def test_teams_of_unequal_sizes_and_spaces_share_one_view_and_action_count():
    simulator = create_simulator(HUNT)
    states = simulator.sample_initial_state(np.random.default_rng(0))[None]
    assert (simulator.team_count, simulator.team_size, simulator.action_count) == (2, 2, 9)
    assert simulator.observe_players(states)[0, 2:] == pytest.approx(
        np.array([[0, 1, 1, 0, 0, 0, 0], [0] * 7])
    )
    team_rewards = []
    for _ in range(4):
        assert not simulator.find_truncations(states).any()
        events, is_ended = simulator.step_players(states, np.array([[4, 2, 8, 0]]))
        team_rewards.append((events[0] @ simulator.points).tolist())
    assert team_rewards[0][0] in (1.5, 2) and team_rewards[1:] == [[1, 1, -2, -2]] * 3
    assert simulator.find_truncations(states).all() and not is_ended.any()
    assert simulator.compute_margins(events) == 3


@requires_registry
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"game": "classic/rps-v2"}, "game_arguments.opponents"),
        ({"game": HUNT["game"]}, "where prey_0 loses"),
        (HUNT | {"game_arguments.opponents": ["pray_0"]}, "hunter_0, hunter_1, prey_0"),
        ({"game": "Ant-v5"}, "combinations"),
        ({"game": "CartPole-v1", "policy.learning.is_imitating": True}, "is_imitating needs"),
    ],
)
def test_unsupported_use_is_named(command, settings, message):
    assert message in command.get_error(TINY | settings, "--preset", "ftw")


@requires_registry
def test_population_trains_on_a_pettingzoo_game_and_plays_against_itself(command):
    settings = TINY | {"game": "classic/rps-v2", "game_arguments.opponents": ["player_1"]}
    result = command(settings, "--preset", "ftw")
    assert result["train_policy"]["best"]["success_rate"] in (0, 0.5, 1)
    rematch = {"experiment_name": "X", "game": "classic/rps-v2", "test_suite.scenarios": []}
    assert get_returns(command(rematch | {"opponent": "X"})) != get_returns(result)


def test_training_is_the_same_with_workers_and_after_an_interrupt(command, no_reports, monkeypatch):
    settings = TINY | {"game": "CartPole-v1", "test_suite.is_run_planning_tests": False}
    command(settings | {"experiment_name": "Y", "policy.fixed_cores": 2}, "--preset", "ftw")
    update_members = trainer.ActorLearnerTrainer._update_members

    def interrupt_third_round(self, state, rollouts):
        if state.rounds == 2:
            raise KeyboardInterrupt
        return update_members(self, state, rollouts)

    with monkeypatch.context() as patch:
        patch.setattr("epls.experiments.trainers.policy._CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(trainer.ActorLearnerTrainer, "_update_members", interrupt_third_round)
        assert command.get_exit_status(settings, "--preset", "ftw") == 130
    command(settings, "--preset", "ftw")
    histories = [Path("runs", name, "policy_history.csv").read_text() for name in "XY"]
    policies = [StoredPolicy.load(Path("runs", name, POLICY_FILE)) for name in "XY"]
    assert histories[0] == histories[1] and policies[0].identity == policies[1].identity


def test_reward_input_solves_a_bandit_that_no_observation_reveals(command, no_reports):
    settings = TINY | {"game": "stock_games:Bandit-v0", "policy.league.size": 1}
    settings |= {
        "policy.ftw": {
            "is_memory": False,
            "is_two_timescale": False,
            "is_reward_prediction": False,
        },
        "policy.ftw.hidden_units": 16,
        "policy.ftw.feature_units": 4,
        "policy.validation_trials": 8,
        "policy.learning.validations": 1,
        "policy.learning.entropy_weight": 0.03,
        "policy.learning": {"frames": 24_000, "unroll": 8, "unrolls_per_round": 1, "batch_size": 8},
        "policy.learning.learning_rate": 0.03,
        "policy.learning.discount": 0.5,
        "test_suite.trials": 20,
    }
    assert np.mean(get_returns(command(settings, "--preset", "ftw"))) > 6
    agent, env = epls.load_agent("X", {"game": settings["game"]}), gymnasium.make("Bandit-v0")
    (observation, _), rewards = env.reset(seed=0), [0.0]
    for _ in range(stock_games.BANDIT_LENGTH):
        rewards.append(env.step(agent.act(observation, reward=rewards[-1]))[1])
    assert sum(rewards) >= 6
    with pytest.raises(epls.InputError, match="act needs reward"):
        agent.act(observation)


def test_memory_estimate_counts_the_views_of_full_replay_buffers():
    space = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    network, steps = FtwNetwork(space, 2, FtwSettings(is_replay=True)), torch.zeros(21, 200)
    fields = dict.fromkeys(Experience._fields, steps.bool()) | {"views": steps[..., None]}
    rewards = (torch.arange(200.0) % 2).expand(20, -1)
    replay = network.extend_replay({}, Experience(**fields), rewards)
    assert replay["views"].numel() + replay["runs"].numel() == network.count_replay_views(20)
    assert FtwNetwork(space, 2, FtwSettings()).count_replay_views(20) == 0


def test_reward_replay_keeps_a_rare_reward_among_many_zeros():
    views, replay = torch.arange(1000.0)[:, None, None], {}
    fields = dict.fromkeys(Experience._fields) | {"views": views, "is_first": views[..., 0] == 0}
    for rewarded_step in (10, -1, -1):
        rewards = -(views[..., 0] == rewarded_step).float()
        replay = append_reward_samples(replay, Experience(**fields), rewards)
    assert replay["signs"].tolist() == [0] * 800 + [-1]
    assert replay["runs"][-1].flatten().tolist() == [8, 9, 10]
