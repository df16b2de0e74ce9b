"""Backward compatibility: files written by each release load, with the same hashes and seeds.

`released/0.3.0/expected.json` holds values that 0.3.0 computed. The names of its episodes and
checkpoints hold that release's collection seeds and training fingerprints.
"""

import json
import shutil
from pathlib import Path

import pytest
from conftest import NO_TRAINING

from epls.experiments.artifact_migration import load_legacy_config
from epls.experiments.artifacts import read_trained_agent
from epls.experiments.config_loading import build_config, load_config
from epls.experiments.experiment import MODEL_FILE, PRETRAINED_DIRECTORY, VAE_FILE
from epls.experiments.identity import describe_iteration
from epls.utility.storage.episodes import StoredEpisode
from epls.utility.storage.tensor_files import compute_identity
from epls.world_model.model import TrainedVae

RELEASED_DIRECTORY = Path(__file__).parent / "released"
RUNS_DIRECTORY = RELEASED_DIRECTORY / "0.3.0" / "runs"
EXPECTED = json.loads((RELEASED_DIRECTORY / "0.3.0" / "expected.json").read_text())
ITERATION_SETTINGS = {
    "is_iterative_train_mdrnn": True,
    "iterative_trainer.num_rollouts": 2,
    "iterative_trainer.test_scenario": "planning_forward_test",
}


@pytest.fixture
def rerun_experiment(command):
    """Return a function that runs a stored config again, in a copy of 0.3.0's experiments."""
    shutil.copytree(RUNS_DIRECTORY, "runs")

    def run_config(directory, settings=None):
        path = Path("runs", directory, "resolved_config.json")
        suite = json.loads(path.read_text())["test_suite"]
        stored_settings = {f"test_suite.{key}": suite[key] for key in ("scenarios", "trials")}
        return command(stored_settings | (settings or {}), "--config", str(path))

    return run_config


def list_relative_paths(root, pattern):
    return sorted(path.relative_to(root).as_posix() for path in Path(root).glob(pattern))


def compute_file_identity(path):
    is_vae = path.name == VAE_FILE
    return (
        compute_identity(TrainedVae.load(path).network)
        if is_vae
        else read_trained_agent(path).identity
    )


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_legacy_experiment_replays_evaluates_and_continues_training(command, release):
    shutil.copytree(RELEASED_DIRECTORY / release, "runs")
    config_arguments = "--config", "runs/Old/resolved_config.json"
    replay_settings = NO_TRAINING | {"test_suite.is_reload_planning_session": True}
    assert len(command(replay_settings, *config_arguments)["replay"]["returns"]) == 1
    result = command(NO_TRAINING | ITERATION_SETTINGS | {"is_train_mdrnn": True}, *config_arguments)
    # 0.1.0 had no value function settings, so its MDRNN's training fingerprint differs.
    assert ("already trained" in command.stderr) == (release == "0.2.0")
    assert ("Continuing from the MDRNN" in command.stderr) == (release == "0.1.0")
    assert len(result["iterate"]["iterations"]) == 2 and "planning_tests" in result


def test_all_stored_configs_and_episodes_load():
    configs = [
        *RELEASED_DIRECTORY.rglob("*_config.json"),
        *RELEASED_DIRECTORY.glob("*/configs/*.json"),
    ]
    assert len(configs) > 50 and all(map(load_config, configs))
    episodes = [StoredEpisode.open(path).load() for path in RELEASED_DIRECTORY.rglob("*.npz")]
    assert len(episodes) > 30
    assert all(len(episode.actions) == episode.info.decisions for episode in episodes)


@pytest.mark.parametrize(
    ("root", "key"),
    [(RUNS_DIRECTORY, "identities"), (PRETRAINED_DIRECTORY, "pretrained_identities")],
    ids=["runs", "pretrained"],
)
def test_model_identities_are_unchanged(root, key):
    assert {name: compute_file_identity(root / name) for name in EXPECTED[key]} == EXPECTED[key]


@pytest.mark.parametrize(("game", "seed"), EXPECTED["first_collection_seeds"].items())
def test_default_collection_seeds_are_unchanged(command, game, seed):
    settings = {"game": game, "experiment_name": "New", "is_generate_data": True}
    settings |= {"data_generator": {"rollouts": 1, "sequence_length": 1}}
    command(settings | {"test_suite.scenarios": [], "test_suite.is_run_planning_tests": False})
    assert list_relative_paths("runs/New/data", "*.npz") == [f"random_{seed}.npz"]


@pytest.mark.parametrize(
    ("name", "model_count"), [("Old", 2), ("Pendulum", 2), ("Expert", 0), ("TakeCover", 0)]
)
def test_finished_stages_are_not_repeated(command, rerun_experiment, name, model_count):
    rerun_experiment(name, {"test_suite.is_run_planning_tests": False})
    assert list_relative_paths("runs", "*/data/*.npz") == list_relative_paths(
        RUNS_DIRECTORY, "*/data/*.npz"
    )
    assert command.stderr.count("is already trained") == model_count


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("InterruptedVae", "VAE: resuming after epoch 1"),
        ("InterruptedMdrnn", "MDRNN: resuming after epoch 1"),
        ("InterruptedIteration", "MDRNN: resuming after epoch 1"),
    ],
)
def test_interrupted_network_training_resumes(command, rerun_experiment, name, message):
    rerun_experiment(name)
    assert message in command.stderr
    assert list_relative_paths("runs", "*/*data/*.npz") == list_relative_paths(
        RUNS_DIRECTORY, "*/*data/*.npz"
    )


def test_upgrade_alone_changes_no_iteration_input_of_a_general_game(rerun_experiment):
    directory = Path("runs/Pendulum")
    config = load_config(directory / "resolved_config.json")
    legacy_config = load_legacy_config(config, directory)
    assert (config.iterative_trainer.rounds, config.mdrnn.head_units) == (1, 0)
    assert describe_iteration(legacy_config, []) == describe_iteration(config, [])


def test_copied_legacy_model_plans_with_its_own_defaults(command):
    Path("runs/Copy").mkdir(parents=True)
    shutil.copy(RUNS_DIRECTORY / "Pendulum" / MODEL_FILE, "runs/Copy")
    config = build_config({"game": "Pendulum-v1", "experiment_name": "Copy"})
    assert config.planning.search.horizon == 8


def test_legacy_vae_checkpoint_is_not_resumed_with_different_settings(command, rerun_experiment):
    rerun_experiment("InterruptedVae", {"vae_trainer.learning_rate": 0.001})
    assert "resuming" not in command.stderr


def test_iterative_training_continues_from_replay_buffer(rerun_experiment):
    settings = {"iterative_trainer.num_iterations": 2, "test_suite.is_run_planning_tests": False}
    result = rerun_experiment(
        "iterative_Old", settings | {"iterative_trainer.replay_buffer.max_buffer_size": 3}
    )
    stored_rows = json.loads((RUNS_DIRECTORY / "iterative_Old" / "iterations.json").read_text())
    assert result["iterate"]["iterations"][:2] == stored_rows and len(result["retest"]["rows"]) == 3
    names = list_relative_paths("runs/iterative_Old/iterative_data", "*.npz")
    stored_names = list_relative_paths(RUNS_DIRECTORY / "iterative_Old/iterative_data", "*")
    assert len(names) == 3 and [name for name in names if name in stored_names] == stored_names[1:]


@pytest.mark.parametrize(
    ("name", "expected_fitness"), EXPECTED["fitness_means_when_continued"].items()
)
def test_resumed_strategies_reproduce_released_fitness(
    command, rerun_experiment, name, expected_fitness
):
    rerun_experiment(name, {"policy.generations": 4, "test_suite.is_run_planning_tests": False})
    assert "has reached generation 2" in command.stderr
    history = json.loads(Path("runs", name, "policy_history.json").read_text())
    assert [row["fitness_mean"] for row in history] == pytest.approx(expected_fitness, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Controller", {"policy.generations": 3}, "has reached generation 2"),
        ("Attention", {"policy.generations": 3}, "has reached generation 2"),
        ("InterruptedFtw", {}, "has reached round 1"),
        ("InterruptedRelational", {}, "has reached round 1"),
    ],
)
def test_each_policy_kind_resumes(command, rerun_experiment, name, settings, message):
    result = rerun_experiment(name, settings | {"test_suite.is_run_planning_tests": False})[
        "train_policy"
    ]
    assert message in command.stderr and result.get("generations", result.get("rounds")) == 3
    pattern = "*/evolutions/*.safetensors"
    assert list_relative_paths("runs", pattern) == list_relative_paths(RUNS_DIRECTORY, pattern)


@pytest.mark.parametrize(
    "name", ["Old", "iterative_Old", "Mlp_cma", "Controller", "Attention", "Ftw", "Relational"]
)
def test_benchmark_session_replays(command, rerun_experiment, name):
    path = max(RUNS_DIRECTORY.glob(f"{name}/planning_test_results/*/results.json"))
    flags = ["is_iterative_train_mdrnn", "is_train_policy", "test_suite.is_retest_iterations"]
    settings = NO_TRAINING | dict.fromkeys(flags, False) | {"experiment_name": name}
    result = rerun_experiment(name, settings | {"test_suite.is_reload_planning_session": True})
    assert result["replay"]["returns"] == json.loads(path.read_text())["result"]["returns"]
    assert "Left out of the report" not in command.stderr


@pytest.mark.parametrize(("session", "is_finished"), [("001_ntbea", True), ("002_ntbea", False)])
def test_tuning_session_reuses_stored_evaluations(rerun_experiment, session, is_finished):
    settings = {"ntbea_tuning.is_reload_session": is_finished, "ntbea_tuning.iterations": 3}
    directory = Path(rerun_experiment(f"Old/ntbea_sessions/{session}", settings)["tune"]["session"])
    assert directory.name == ("003_ntbea" if is_finished else session)
    stored_history = json.loads(
        (RUNS_DIRECTORY / "Old/ntbea_sessions" / session / "history.json").read_text()
    )
    history = json.loads((directory / "history.json").read_text())
    assert len(history) == 3 and history[: len(stored_history)] == stored_history
