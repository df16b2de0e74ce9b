"""Contract tests for every registered game, and pipeline tests on arbitrary Gymnasium games."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from conftest import NO_TRAINING
from hypothesis import given
from hypothesis import strategies as st

import epls
from epls.environment.action_adapters import BoxActionAdapter
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.environment.registry import get_game_entries
from epls.experiments.config_loading import build_config, load_config
from epls.experiments.experiment import MODEL_FILE
from epls.experiments.factories import build_game
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.storage.episodes import StoredEpisode
from epls.world_model.model import WorldModel

ROOT = Path(__file__).parent.parent
GAMES = [
    *(name for name in get_game_entries() if "*" not in name),
    "VizdoomHealthGathering-v1",
    "CartPole-v1",
    "Pendulum-v1",
    *(
        f"fake_envs:{name}-v0"
        for name in ("Grayscale", "ChannelsFirst", "DictObservation", "IntegerAction")
    ),
]
DEFAULT_SCENARIO = {"test_suite.scenarios": [], "iterative_trainer.test_scenario": None}


@pytest.fixture(scope="module", params=GAMES)
def game_and_scenario(request):
    config = build_config({"game": request.param, "real_environment.observation": "screen"})
    return build_game(config, 3), config.scenarios[0]


def test_episode_is_independent_of_batch_and_previous_episodes(game_and_scenario):
    game, _ = game_and_scenario
    rollout_settings, explorer = (
        RolloutSettings(None, max_decisions=6),
        game.training.create_explorer(0),
    )
    (single,) = play_episodes(game, explorer, [1_000_001], rollout_settings)
    other_episode, batched = play_episodes(game, explorer, [1_000_002, 1_000_001], rollout_settings)
    assert np.array_equal(single.observations["image"], batched.observations["image"])
    for name in ("actions", "rewards", "labels"):
        assert np.array_equal(getattr(single, name), getattr(batched, name)), name
    assert not np.array_equal(single.observations["image"], other_episode.observations["image"])
    observation_count = single.info.decisions + 1
    assert (single.observations["image"].shape, single.observations["image"].dtype) == (
        (observation_count, 64, 64, 3),
        np.uint8,
    )
    assert (
        single.labels.shape == (observation_count, len(game.labels.names))
        and np.isfinite(single.labels).all()
    )
    assert all(frame.std() > 1 for frame in single.observations["image"])
    foreground = game.training.remove_background(single.observations["image"])
    assert (foreground.shape, foreground.dtype) == (single.observations["image"].shape, np.uint8)


def test_score_equals_stock_return_and_simulator_rewards_match(game_and_scenario, tmp_path):
    game, scenario = game_and_scenario
    stock, simulated = (
        play_episodes(
            game,
            game.training.create_explorer(0),
            [5],
            RolloutSettings(scenario, is_stock, max_decisions=170),
        )[0]
        for is_stock in (True, False)
    )
    assert np.array_equal(stock.rewards, simulated.rewards)
    assert stock.info.frames_played == simulated.info.frames_played
    assert stock.info.verdict == simulated.info.verdict
    env = game.env_factory.make_stock()
    env.reset(seed=5)
    images = []
    for is_stock in (True, False):
        with EpisodeRunner(game, 5, RolloutSettings(scenario, is_stock)) as episode_runner:
            episode_runner.step(stock.actions[0])
            images.append(episode_runner.observation["image"].astype(int))
    assert np.abs(images[0] - images[1]).mean() < 2
    commands = stock.commands.repeat(3, axis=0)[: stock.info.frames_played]
    rewards = [env.step(np.asarray(command)[()])[1] for command in commands]
    game.env_factory.release_env(env)
    assert np.cumsum(rewards, dtype=float)[-1] == stock.info.score


def test_all_actions_and_key_bindings_are_valid_and_game_renders(game_and_scenario):
    game, scenario = game_and_scenario
    space = game.action_space
    key_actions = [
        game.key_bindings.action_for_keys(keys)
        for keys in (set(), {"left"}, {"right", "up"}, {"9", "x"})
    ]
    extreme_actions = space.project(np.repeat([[-9], [9]], space.size, axis=1))
    with EpisodeRunner(game, 0, RolloutSettings(scenario), is_rendered=True) as episode_runner:
        for action in [
            *key_actions,
            *extreme_actions,
            *space.sample(BatchedRng([create_rng(0)]), 20)[0],
        ]:
            assert episode_runner.env.action_space.contains(game.action_adapter.to_command(action))
        assert (
            episode_runner.render_frame().shape[2:] == (3,)
            and episode_runner.render_frame().dtype == np.uint8
        )
    assert not np.array_equal(key_actions[1], key_actions[2])
    rewards = torch.ones(4, 5)
    labels, actions = torch.zeros(4, 5, len(game.labels.names)), torch.zeros(4, 5, space.size)
    if planning_cost := game.labels.planning_cost:
        assert planning_cost(rewards, labels, actions).shape == rewards.shape
    assert all(
        len(move) == space.size
        for script in game.evaluation.list_scripts()
        for move, _ in script.moves
    )


@pytest.mark.parametrize("name", ["CarRacing-v3", "VizdoomTakeCover-v1"])
def test_mirroring_changes_episode_and_is_self_inverse(name):
    game = build_game(build_config({"game": name}), 4)
    explorer, symmetry = game.training.create_explorer(0), game.symmetry
    episodes = play_episodes(
        game, explorer, range(1_000_000, 1_000_004), RolloutSettings(None, max_decisions=12)
    )
    episode = max(episodes, key=lambda episode: len(np.unique(episode.actions, axis=0)))

    def mirror_frames(frames):
        return symmetry.mirror_observations({"image": frames})["image"]

    for mirror, original in (
        (mirror_frames, episode.observations["image"]),
        (symmetry.mirror_actions, episode.actions),
        (symmetry.mirror_labels, episode.labels),
    ):
        assert not np.array_equal(mirror(original), original)
        assert np.array_equal(mirror(mirror(original)), original)
    top_rows = episode.observations["image"][:, :48]
    assert np.array_equal(
        mirror_frames(episode.observations["image"])[:, :48], top_rows[:, :, ::-1]
    )


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "fake_envs:DictObservation-v0", "VizdoomTakeCover-v1"]
)
def test_game_runs_through_every_stage(command, name):
    flags = ["is_iterative_train_mdrnn", "is_compare_planners", "is_ntbea_param_tune", "is_play"]
    flags += [f"test_suite.is_{suffix}" for suffix in ("run_model_tests", "run_planning_tests")]
    flags += ["test_suite.is_retest_iterations", "test_suite.is_video"]
    settings = DEFAULT_SCENARIO | {
        "game": name,
        "planner_comparison.budgets": [50],
        "planner_comparison.planners": ["RMHC", "MCTS", "SGDHC", "CEM", "MPPI", "PROPOSAL"],
        "ntbea_tuning": {"iterations": 1, "trials": 1, "final_trials": 1},
        "ntbea_tuning.search_space": {"planning.proposals": [0]},
        "test_suite.trials": 1,
    }
    result = command.run_smoke(settings | dict.fromkeys(flags, True))
    assert len(result) == 10 and "Left out of the report" not in command.stderr
    (summary,) = result["planning_tests"].values()
    assert result["play"]["returns"] == summary["returns"]
    assert summary["proposal_alone"]["seeds"] == summary["seeds"]
    replay_settings = {
        "experiment_name": "iterative_Smoke",
        "test_suite.is_reload_planning_session": True,
    }
    assert command(settings | replay_settings)["replay"]["returns"] == summary["returns"]
    assert [path.name for path in Path().iterdir()] == ["runs"]


def test_api_score_matches_cli_for_rendered_observations(command):
    settings = {"game": "CartPole-v1", "test_suite.is_run_planning_tests": True}
    settings |= {"real_environment.observation": "render", "action_repeat": 4}
    summary = command.run_smoke(DEFAULT_SCENARIO | settings)["planning_tests"]["random_start"]
    planning = load_config(preset="smoke").planning.model_dump()
    agent = epls.load_agent("Smoke", {"planning": planning})
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    state, _ = env.reset(seed=1)
    agent.reset(1)
    with pytest.raises(epls.InputError, match=r"env\.render"):
        agent.act(state)
    score = 1
    while not env.step(agent.act(env.render()))[2]:
        score += 1
    assert score == summary["returns"][1]


def test_loading_model_does_not_import_module_named_in_metadata(command):
    command.run_smoke(
        DEFAULT_SCENARIO
        | {
            "game": "fake_envs:Grayscale-v0",
            "data_generator.fixed_cores": 2,
            "data_generator.rollouts": 9,
        }
    )
    assert epls.load_agent("Smoke").act(np.zeros((21, 33), np.uint8)) in (-1, 0, 1)
    model = WorldModel.load(path := Path("runs/Smoke", MODEL_FILE))
    replace(model, metadata=replace(model.metadata, game="untrusted:Grayscale-v0")).save(path)
    Path("untrusted.py").touch()
    with pytest.raises(epls.InputError, match="was trained on untrusted:Grayscale-v0"):
        epls.load_agent("Smoke")
    assert "untrusted" not in sys.modules


def test_game_arguments_are_applied_and_mismatched_episodes_are_rejected(command):
    settings = DEFAULT_SCENARIO | {"game": "fake_envs:Grayscale-v0", "action_repeat": 1}
    result = command.run_smoke(settings | {"game_arguments": {"length": 1}})
    assert result["generate_data"]["frames"] == result["generate_data"]["episodes"]
    other_arguments = settings | {"is_generate_data": False, "game_arguments": {"length": 2}}
    assert 'game_arguments {"length": 1}, but' in command.get_smoke_error(other_arguments)


def test_is_terminated_is_set_on_termination_but_not_truncation():
    def play_until_done(**arguments):
        game = build_game(
            build_config({"game": "fake_envs:Grayscale-v0", "game_arguments": arguments}), 2
        )
        info = play_episodes(
            game, game.training.create_explorer(0), [1_000_000], RolloutSettings(None)
        )[0].info
        return info.frames_played, info.is_terminated

    assert play_until_done() == (9, True)
    assert play_until_done(max_episode_steps=5) == (5, False)
    assert play_until_done(length=2501) == (2501, True)


def test_collection_approximates_decision_count_and_resumes_to_same_episodes(command):
    settings = (
        DEFAULT_SCENARIO
        | NO_TRAINING
        | {"game": "fake_envs:Grayscale-v0", "is_generate_data": True, "action_repeat": 4}
    )
    settings |= {"data_generator.rollouts": None, "data_generator.decisions": 600}
    directory = Path(command.run_smoke(settings)["generate_data"]["folder"])
    episode_paths = sorted(directory.glob("*.npz"))
    assert sum(StoredEpisode.open(path).info.decisions for path in episode_paths) == pytest.approx(
        600, 0.05
    )
    for path in episode_paths[::3]:
        path.unlink()
    command.run_smoke(settings)
    assert sorted(directory.glob("*.npz")) == episode_paths


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"game": "CarRacing-v0"}, "CarRacing-v3"),
        ({"game": "Pendulm-v1"}, "Did you mean: `Pendulum`"),
        ({"game": "no_such_module:Game-v0"}, "no_such_module"),
        ({"game": "fake_envs:TextAction-v0"}, "action space Text"),
        (
            {"game": "fake_envs:VectorObservation-v0", "real_environment.observation": "pixels"},
            "Box(-1.0, 1.0, (3,), float32), holds no image",
        ),
        (
            {"game": "fake_envs:Grayscale-v0", "real_environment.observation": "render"},
            "render mode",
        ),
        ({"game": "Pendulum-v1", "game_arguments": {"gravity": 3}}, "'gravity'"),
        ({"game": "Pendulum-v1", "game_arguments": {"render_mode": "human"}}, "render_mode"),
        ({"game_arguments": {"continuous": False}}, "continuous"),
    ],
)
def test_unsupported_game_is_rejected_with_cause(command, settings, cause):
    assert cause in command.get_error(DEFAULT_SCENARIO | settings, "--preset", "learn")
    assert not list(Path().iterdir())


@given(st.floats(-1e6, 1e6, width=32), st.floats(0, 1e6, width=32))
def test_box_adapter_maps_normalized_limits_to_any_bounds(low, width):
    box = gymnasium.spaces.Box(np.float32([low]), np.float32([low + width]))
    commands = [BoxActionAdapter(box, 1).to_command(np.float32([endpoint])) for endpoint in (-1, 1)]
    assert np.allclose(commands, [box.low, box.high]) and all(map(box.contains, commands))


def test_overriding_only_game_applies_its_defaults(tmp_path):
    config_path = shutil.copy(ROOT / "config.json", tmp_path)
    for name in GAMES:
        config = load_config(Path(config_path), assignments=[f"game={json.dumps(name)}"])
        assert config == build_config({"game": name})
    experiment_names = {build_config({"game": name}).experiment_name for name in GAMES}
    assert len(experiment_names) == len(GAMES)
