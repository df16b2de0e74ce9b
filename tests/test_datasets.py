"""Training from logged episodes: .npz files, Minari datasets and manual play."""

import json
import shutil
from pathlib import Path

import cue
import gymnasium
import minari
import numpy as np
import pytest
import torch
from conftest import NO_TRAINING, get_returns, read_files
from gymnasium.envs.registration import EnvSpec
from test_play import play_manually

import epls
from epls.experiments.experiment import MODEL_FILE
from epls.mdrnn.network import State
from epls.utility.storage.episodes import StoredEpisode, list_episode_paths
from epls.utility.storage.logged_episodes import LoggedEpisode
from epls.world_model.inference import InferenceModel
from epls.world_model.model import WorldModel
from epls.world_model.support import SupportPenalty

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
LOGS = {"dataset": "logs", "test_suite.scenarios": [], "test_suite.is_run_planning_tests": False}


def write_logs(count=3, first_seed=1_000_000, **arguments):
    """Write episodes of the cue game, and return the first one's arrays.

    The actions repeat the cues' random stream, so they are all correct.
    """
    Path("logs").mkdir(exist_ok=True)
    env = gymnasium.make("Cue-v0", **arguments)
    for seed in reversed(range(first_seed, first_seed + count)):
        env.action_space.seed(seed)
        actions = [env.action_space.sample() for _ in range(cue.LENGTH)]
        first_observation, steps = env.reset(seed=seed)[0], [env.step(x) for x in actions]
        observations = [first_observation, *(step[0] for step in steps)]
        arrays = {
            "observations": observations,
            "actions": actions,
            "rewards": [x[1] for x in steps],
        }
        np.savez(f"logs/{seed}.npz", **arrays)
    return {name: np.array(values) for name, values in arrays.items()}


def load_episodes(directory):
    episodes = [StoredEpisode.open(path).load() for path in list_episode_paths(Path(directory))]
    return sorted(episodes, key=lambda episode: episode.actions.tobytes())


def assert_same_steps(directory, other_directory):
    episode_pairs = list(zip(load_episodes(directory), load_episodes(other_directory), strict=True))
    assert episode_pairs
    for episode, other in episode_pairs:
        np.testing.assert_equal(episode.observations, other.observations)
        np.testing.assert_allclose(episode.actions, other.actions, atol=1e-6)
        assert episode.rewards.tolist() == other.rewards.tolist()
        assert episode.info.is_terminated == other.info.is_terminated


def test_agent_from_minari_logs_beats_their_policy_without_environment_steps(
    run_cue, monkeypatch, tmp_path
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, rng = (
        minari.DataCollector(
            gymnasium.make(EnvSpec("Cue-v0", "cue:Cue", max_episode_steps=cue.LENGTH)),
            data_format="arrow",
        ),
        np.random.default_rng(0),
    )
    for seed in range(1_000_000, 1_000_048):
        env.reset(seed=seed)
        for _ in range(cue.LENGTH):
            env.step(env.unwrapped.cue if rng.random() < 0.25 else rng.integers(cue.CUE_COUNT))
    env.create_dataset("cue/medium-v0")
    cue.step_log.clear()
    settings = cue.LEARN | {"dataset": "cue/medium-v0"}
    assert "train_mdrnn" in run_cue(LOGS | settings) and not cue.step_log
    result = run_cue(settings)
    assert result["import_data"]["mean"] < 6 and np.mean(get_returns(result)) >= 9
    assert result["planning_tests"]["random_start"]["conditions"]["aids"] == ["dataset"]


def test_expert_logs_alone_train_dream_and_plan(run_cue, command):
    arrays = write_logs(40)
    result = run_cue(cue.LEARN | {"dataset": "logs", "game": "none"})
    assert list(result) == ["import_data", "train_vae", "train_mdrnn"]
    shutil.rmtree("logs")
    agent = epls.load_agent("X", {"planning.rolling_horizon.horizon": 1})
    for observation in arrays["observations"]:
        agent.reset(0)
        assert agent.act(observation) == observation[0] - 1e4
    settings = {"experiment_name": "X", "test_suite.scenarios": []}
    assert "needs an environment" in command.get_error(settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("epls.experiments.studies.play._DEFAULT_MAX_DREAM_FRAMES", 10)
        assert command(settings | {"is_dream_play": True})["play"]["returns"][0] > 6


@pytest.mark.parametrize(
    "arguments",
    [{}, {"form": "vector", "actions": "dict"}, {"form": "discrete", "actions": "multi_binary"}],
)
def test_export_to_minari_imports_as_the_same_steps(run_cue, arguments):
    settings = {"is_train_vae": False, "is_train_mdrnn": False, "is_export_minari": True}
    export = run_cue(settings, **arguments)["export_minari"]
    dataset = minari.MinariDataset(Path(export["path"], "data"))
    assert (dataset.total_episodes, dataset.total_steps) == (4, 40)
    assert dataset[0].truncations.tolist() == [False] * 9 + [True]
    run_cue(
        LOGS | {"dataset": export["path"], "experiment_name": "Y", "is_train_mdrnn": False},
        **arguments,
    )
    assert_same_steps("runs/X/data", "runs/Y/data")


def test_export_includes_iterations_and_images_train_without_environment(run_cue):
    settings = {"is_iterative_train_mdrnn": True, "is_export_minari": True}
    export = run_cue(settings | {"test_suite.is_run_planning_tests": False}, form="robot")[
        "export_minari"
    ]
    assert export["episodes"] == 6
    result = run_cue(LOGS | {"dataset": export["path"], "experiment_name": "Y", "game": "none"})
    specs = [WorldModel.load(Path("runs", name, MODEL_FILE)).vae.spec for name in "XY"]
    assert result["import_data"]["episodes"] == 6 and specs[0] == specs[1]


def test_manual_play_is_recorded_and_trains(command, monkeypatch, no_reports):
    settings = {"game": "CartPole-v1", "experiment_name": "Hand", "play.episodes": 3}
    result = play_manually(command, monkeypatch, settings, lambda frame: ["q"] * (frame == 24))
    assert len(result["returns"]) == 2 and len(result["episodes"]) == 3
    settings = cue.SETTINGS | settings | LOGS | {"dataset": "runs/Hand/manual_episodes"}
    command(settings)
    infos = [episode.info for episode in load_episodes("runs/Hand/data")]
    assert sorted(x.score for x in infos if x.is_terminated) == sorted(result["returns"])
    assert sum(info.decisions for info in infos) == 24


def set_value(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


FAULTS = {
    'no array "rewards"': lambda x: {"reward": x.pop("rewards")},
    "rewards is nan at step 4": lambda x: {"rewards": set_value(x["rewards"], 4, np.nan)},
    "actions has 9 rows": lambda x: {"actions": x["actions"][1:]},
    "observations has 7 rows": lambda x: {"observations": x["observations"][:7]},
    "At step 3: Cue-v0: the observation is not finite": lambda x: {
        "observations": set_value(x["observations"], 3, np.inf)
    },
    "with shape (3,)": lambda x: {"observations": np.zeros((11, 3))},
    "At step 2: 7.0 is no action": lambda x: {"actions": set_value(x["actions"], 2, 7)},
    "terminated is set at step 0": lambda x: {"terminated": np.ones(10, bool)},
    "may mean a time limit": lambda x: {"dones": np.arange(10) == 9},
    "allow_pickle": lambda x: {"rewards": np.array([{}] * 10)},
    "action_repeat is 2": lambda x: {"action_repeat": 2},
    "no steps": lambda x: {"rewards": []},
}


def test_malformed_episode_is_named_and_changes_nothing(run_cue, command):
    arrays, settings = write_logs(), LOGS | {"is_train_mdrnn": False}
    run_cue(settings)
    files = read_files("runs")
    write_logs(1, first_seed=2_000_000)
    for message, create_fault in FAULTS.items():
        faulty_arrays = dict(arrays)
        changes = create_fault(faulty_arrays)
        np.savez("logs/bad.npz", **(faulty_arrays | changes))
        error = command.get_error(cue.SETTINGS | settings)
        assert "logs/bad.npz is not a valid episode" in error and message in error
    Path("logs/bad.npz").write_text("observations,actions")
    assert "logs/bad.npz" in command.get_error(cue.SETTINGS | settings | {"game": "none"})
    assert read_files("runs") == files


def test_renamed_and_repeated_files_do_not_retrain_but_a_new_one_does(run_cue, command):
    write_logs()
    run_cue(LOGS)
    Path("logs/1000000.npz").rename("logs/z.npz")
    shutil.copy("logs/z.npz", "logs/copy.npz")
    assert run_cue(LOGS)["import_data"]["episodes"] == 3 and "already trained" in command.stderr
    write_logs(1, first_seed=5)
    assert run_cue(LOGS)["import_data"]["episodes"] == 4 and "Restarting" in command.stderr


@pytest.mark.parametrize(("is_terminated", "expected"), [(False, [0, 1, 2]), (True, [0, 1, 2, 2])])
def test_log_without_final_observation_keeps_its_termination(is_terminated, expected):
    arrays = dict.fromkeys(["observations", "actions", "rewards"], np.arange(3))
    episode = LoggedEpisode.from_arrays(arrays | {"terminated": is_terminated})
    assert episode.observations.tolist() == expected and episode.is_terminated == is_terminated
    assert len(episode.actions) == len(episode.rewards) == len(expected) - 1


def test_minari_dataset_cannot_run_code(command, monkeypatch):
    monkeypatch.setattr(gymnasium, "make", lambda *_, **__: pytest.fail("created an environment"))
    Path("logs/data").mkdir(parents=True)
    metadata = {"env_spec": gymnasium.spec("CartPole-v1").to_json(), "data_format": "arrow"}
    Path("logs/data/metadata.json").write_text(json.dumps(metadata))
    assert "lacks the observation_space" in command.get_error(LOGS, "--preset", "offline")
    assert "minari download a/b-v0" in command.get_error(
        LOGS | {"dataset": "a/b-v0"}, "--preset", "offline"
    )


def test_penalty_is_zero_on_the_data_and_grows_with_the_distance(tanks_path):
    source = WorldModel.load(tanks_path)
    model = InferenceModel(source, torch.device("cpu"))
    penalty, size = SupportPenalty(model, source.samples, 2.0), model.vae.latent_size
    offsets = torch.tensor([0.0, 100.0, 100.0 + float(penalty.radii[0])])[:, None]
    steps = (
        penalty.points[penalty.points[:, 0].argmax()]
        + offsets * torch.eye(penalty.points.shape[1])[0]
    )
    values = penalty.compute_penalties(
        [State(steps[:, :size], *[steps] * 3)], steps[None, :, size:]
    )
    assert values[0] == 0
    assert values[2] - values[1] == pytest.approx(2 * model.mdrnn.reward_unit, rel=0.02)


def test_penalty_keeps_the_planner_to_the_logged_actions(run_cue):
    """The reward grows with the action, but the logs stay below 0."""
    Path("logs").mkdir()
    for index, actions in enumerate(np.random.default_rng(0).uniform(-1, 0, (24, 20, 1))):
        observations = np.append(0, actions)[:, None] * [1, 1, 1]
        np.savez(
            f"logs/{index}.npz", observations=observations, actions=2 * actions, rewards=actions
        )
    run_cue(cue.LEARN | LOGS | {"game": "Pendulum-v1", "mdrnn.discount": 0.5})
    actions = []
    for weight in (None, 0):
        agent = epls.load_agent("X", NO_TRAINING | {"planning.data_penalty": weight})
        agent.reset(0)
        actions.append(agent.act(np.zeros(3, np.float32))[0])
    assert -0.3 < actions[0] < 0.3 and actions[1] > 1
