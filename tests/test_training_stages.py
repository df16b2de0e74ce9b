import ast
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import NO_TRAINING, read_files
from filelock import FileLock
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from epls.experiments.config_loading import load_config
from epls.experiments.experiment import MODEL_FILE, VAE_FILE
from epls.experiments.factories import build_game
from epls.experiments.settings import IterativeSettings
from epls.experiments.trainers import validation
from epls.utility.numerics.seeds import EVALUATION_SEED_COUNT, create_rng
from epls.utility.numerics.statistics import summarize_scores
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.episodes import (
    EPISODE_FORMAT,
    StoredEpisode,
    find_episodes,
    stream_episodes,
)
from epls.utility.storage.tensor_files import compute_identity, load_tensors, save_tensors
from epls.vae import batches as vae_batches
from epls.world_model.metadata import MODEL_FORMAT
from epls.world_model.model import TrainedVae, WorldModel

ITERATION_SETTINGS = NO_TRAINING | {"is_iterative_train_mdrnn": True}
EVALUATION_SETTINGS = NO_TRAINING | {"test_suite.is_run_planning_tests": True}


def list_episodes(directory):
    return find_episodes(Path(directory), build_game(load_config(), 4))


def load_world_model(directory):
    return WorldModel.load(Path(directory) / MODEL_FILE)


def test_seed_determines_model_identity(command, trained_directory):
    command.run_smoke({"experiment_name": "Again"})
    command.run_smoke({"experiment_name": "Other", "seed": 1})
    assert load_world_model(trained_directory).identity == load_world_model("runs/Again").identity
    assert load_world_model(trained_directory).identity != load_world_model("runs/Other").identity


def test_finished_stages_are_not_repeated(command, trained_directory):
    before = read_files(trained_directory / "data") | {
        MODEL_FILE: (trained_directory / MODEL_FILE).read_bytes()
    }
    command.run_smoke()
    assert command.stderr.count("already trained") == 2
    assert (
        read_files(trained_directory / "data")
        | {MODEL_FILE: (trained_directory / MODEL_FILE).read_bytes()}
        == before
    )


def test_training_avoids_evaluation_seeds_and_logs_reconstructions(trained_directory):
    assert (
        min(episode.info.seed for episode in list_episodes(trained_directory / "data"))
        >= EVALUATION_SEED_COUNT
    )
    (log_directory,) = trained_directory.glob("tensorboard/images")
    assert "reconstructions" in EventAccumulator(str(log_directory)).Reload().Tags()["images"]


def test_vae_batches_cover_each_frame_once_per_epoch(trained_directory, monkeypatch):
    monkeypatch.setattr(vae_batches, "SHUFFLE_BYTES", 25 * 64 * 64 * 3)
    episodes = list_episodes(trained_directory / "data")
    batches = list(vae_batches.shuffle_observations(episodes, 16, create_rng(0)))
    stored_frames = [
        frame.tobytes() for episode in episodes for frame in episode.load().observations["image"]
    ]
    assert sorted(frame.tobytes() for batch, _ in batches for frame in batch["image"]) == sorted(
        stored_frames
    )
    assert len(batches) == -(-len(stored_frames) // 16)


def test_episodes_are_parsed_only_in_calling_thread(trained_directory, monkeypatch):
    literal_eval, thread_ids = ast.literal_eval, set()

    def record_thread_id(text):
        thread_ids.add(threading.get_ident())
        return literal_eval(text)

    monkeypatch.setattr(ast, "literal_eval", record_thread_id)
    assert len(list(stream_episodes(list_episodes(trained_directory / "data")))) == 6
    assert thread_ids == {threading.get_ident()}


def test_held_out_split_is_stable_as_dataset_grows(trained_directory):
    info = list_episodes(trained_directory / "data")[0].info
    episodes = [
        StoredEpisode(Path(), type(info)(**vars(info) | {"seed": seed})) for seed in range(500)
    ]
    small_split_seeds, large_split_seeds = (
        {episode.info.seed for episode in Dataset.split(episodes[:count], 0.9).held_out}
        for count in (100, 500)
    )
    assert small_split_seeds < large_split_seeds
    assert len(large_split_seeds) == pytest.approx(50, abs=2)


def test_pretrained_driver_collects_higher_returns_than_random_policy(command, trained_directory):
    expert_settings = {
        "data_generator.car_racing.is_ha_agent_driver": True,
        "experiment_name": "Expert",
    }
    command.run_smoke(NO_TRAINING | expert_settings | {"is_generate_data": True})
    expert_episodes, random_episodes = (
        list_episodes(f"runs/{name}/data") for name in ("Expert", "Smoke")
    )
    assert sum(episode.info.score for episode in expert_episodes) > 2 * sum(
        episode.info.score for episode in random_episodes
    )


def test_experiments_share_data_and_vae(command, trained_directory):
    before = read_files(trained_directory)
    shared_settings = {"experiment_name": "B", "data_dir": "runs/Smoke/data", "forced_vae": "Smoke"}
    command.run_smoke(ITERATION_SETTINGS | shared_settings | {"is_train_mdrnn": True})
    assert read_files(trained_directory) == before
    assert compute_identity(load_world_model("runs/iterative_B").vae) == compute_identity(
        load_world_model(trained_directory).vae
    )


def test_retraining_backs_up_models_and_keeps_vae_and_mdrnn_paired(command, trained_directory):
    old_model = load_world_model(trained_directory)
    command.run_smoke(EVALUATION_SETTINGS | {"is_train_vae": True, "vae_trainer.max_epochs": 1})
    assert "keeps its own VAE" in command.stderr
    assert load_world_model(trained_directory).identity == old_model.identity
    assert "not trained on the VAE" in command.get_smoke_error(
        EVALUATION_SETTINGS | {"forced_vae": "Smoke"}
    )
    command.run_smoke(NO_TRAINING | {"is_train_mdrnn": True})
    assert compute_identity(load_world_model(trained_directory).vae) == compute_identity(
        TrainedVae.load(trained_directory / VAE_FILE).network
    )
    assert (
        load_world_model(trained_directory / "backups" / "replaced_1").identity
        == old_model.identity
    )


def test_iteration_preserves_baseline_resumes_and_evicts_oldest_episodes(
    command, trained_directory
):
    before, directory = read_files(trained_directory), Path("runs/iterative_Smoke")
    bounded_settings = ITERATION_SETTINGS | {"iterative_trainer.replay_buffer.max_buffer_size": 6}
    result = command.run_smoke(bounded_settings | {"test_suite.is_run_planning_tests": True})
    assert read_files(trained_directory) == before
    assert "iterative_Smoke" in result["planning_tests"]["planning_left_turn_test"]["session"]
    collected_frames = sum(
        episode.info.frames_played for episode in list_episodes(directory / "iterative_data")
    )
    validation_frames = 2 * 2 * 100
    assert (
        result["iterate"]["frames"]
        == load_world_model(trained_directory).metadata.frames
        + collected_frames
        + validation_frames
    )

    assert (
        len(command.run_smoke(bounded_settings)["iterate"]["iterations"]) == 2
    )  # no new iteration
    retest_settings = {
        "experiment_name": "iterative_Smoke",
        "test_suite.is_retest_iterations": True,
    }
    retest_rows = command.run_smoke(bounded_settings | retest_settings)["retest"]["rows"]
    assert [row["iteration"] for row in retest_rows] == [0, 1, 2]
    buffered_iterations = [
        path.name.split("_iteration_")[1][:3]
        for path in sorted(directory.glob("iterative_data/*.npz"))
    ]
    assert sorted(buffered_iterations) == ["001"] * 2 + ["002"] * 4
    assert (
        len({load_world_model(path).identity for path in directory.glob("backups/iteration_*")})
        == 3
    )
    assert (directory / "iterations.png").read_bytes().startswith(b"\x89PNG")


def test_best_iteration_is_saved_while_training_continues_from_latest(
    command, trained_directory, monkeypatch
):
    def list_backup_identities(name):
        return [
            load_world_model(path).identity
            for path in sorted(Path("runs", name).glob("backups/it*"))
        ]

    def run_iterations(name, iterations, scores):
        monkeypatch.setattr(
            validation, "summarize_scores", lambda _: summarize_scores([scores.pop(0)])
        )
        settings = {"experiment_name": name, "iterative_trainer.num_iterations": iterations}
        return command.run_smoke(ITERATION_SETTINGS | settings)["iterate"]["kept_iteration"]

    shutil.copytree(trained_directory, "runs/Uninterrupted")
    assert run_iterations("Smoke", 2, [1, 5, 3]) == 1
    assert (
        load_world_model(Path("runs/iterative_Smoke")).identity
        == list_backup_identities("iterative_Smoke")[1]
    )
    assert run_iterations("Smoke", 3, [4]) == 1
    assert run_iterations("Uninterrupted", 3, [1, 2, 3, 3]) == 3
    assert (
        load_world_model(Path("runs/iterative_Uninterrupted")).identity
        == list_backup_identities("iterative_Uninterrupted")[3]
    )
    assert list_backup_identities("iterative_Smoke") == list_backup_identities(
        "iterative_Uninterrupted"
    )


@pytest.mark.parametrize(
    ("means", "expected_iterations"),
    [
        ([0] * 20, 4),
        ([0, 100, 102, 105, 109, 500], 4),
        ([0, 5000, 5030, 5060, 5090, 9000], 4),
        ([0, 10, 20, 60, 55, 58, 62, 500], 6),
        (range(0, 2000, 50), 20),
    ],
)
def test_default_stopping_rule_continues_while_score_improves_significantly(
    means, expected_iterations
):
    rows = [
        summarize_scores([mean - 10, mean + 10]) | {"returns": [mean - 10, mean + 10]}
        for mean in means
    ]
    assert (
        next(n for n in range(30) if IterativeSettings().should_stop(rows[: n + 1]))
        == expected_iterations
    )


@pytest.mark.parametrize(
    ("latest_returns", "is_solved", "num_iterations", "expected"),
    [
        ([500, 500], True, None, True),
        ([499, 501], True, None, False),
        ([500, 500], False, None, False),
        ([500, 500], True, 2, False),
    ],
)
def test_default_stopping_rule_ends_early_on_tied_successful_validations(
    latest_returns, is_solved, num_iterations, expected
):
    rows = [
        {"returns": returns, "is_solved": is_solved} for returns in ([500, 500], latest_returns)
    ]
    assert IterativeSettings(num_iterations=num_iterations).should_stop(rows) == expected


def test_collector_settings_apply_to_collection_but_not_validation(command, trained_directory):
    def run_iteration(name, settings):
        shutil.copytree(trained_directory, Path("runs", name))
        result = command.run_smoke(ITERATION_SETTINGS | {"experiment_name": name} | settings)[
            "iterate"
        ]
        episodes = list_episodes(f"runs/iterative_{name}/iterative_data")
        return result["iterations"][0]["returns"], [episode.info.score for episode in episodes]

    random_planner = {"planning.planning_agent": "RANDOM"}
    mixed_returns = run_iteration("Mixed", {"iterative_trainer.collector_settings": random_planner})
    validation_returns, collection_returns = run_iteration("Random", random_planner)
    assert mixed_returns[0] != validation_returns and mixed_returns[1] == collection_returns


def test_renamed_iterated_model_can_be_iterated_again(command, trained_directory):
    command.run_smoke(ITERATION_SETTINGS)
    Path("runs/iterative_Smoke").rename("runs/Renamed")
    result = command.run_smoke(ITERATION_SETTINGS | {"experiment_name": "Renamed"})["iterate"]
    assert (result["experiment"], len(result["iterations"])) == ("iterative_Renamed", 3)


def test_copied_model_keeps_its_stored_sizes(command, trained_directory):
    Path("runs/Moved").mkdir()
    shutil.copy(trained_directory / MODEL_FILE, "runs/Moved")
    command({"experiment_name": "Moved", "mdrnn.hidden_units": 512})
    assert "keeps its own sizes, not the config's: mdrnn.hidden_units=32" in command.stderr


@pytest.mark.parametrize("episode_count", [0, 1, 3])
def test_tiny_dataset_trains_or_is_rejected_with_cause(command, trained_directory, episode_count):
    for path in sorted(trained_directory.glob("data/*.npz"))[episode_count:]:
        path.unlink()
    if episode_count < 2:
        assert f"would have {episode_count}" in command.get_smoke_error({"is_generate_data": False})
    else:
        metrics = command.run_smoke({"is_generate_data": False})["train_mdrnn"]["held_out"]
        assert np.isfinite(list(metrics.values())).all()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def rewrite_model_metadata(path, **changes):
    tensors, metadata = load_tensors(path, MODEL_FORMAT)
    save_tensors(path, tensors, metadata | changes, MODEL_FORMAT)


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (truncate_file, "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: torch.save({}, path), "not a model"),
        (lambda path: save_file({"a": torch.ones(1)}, path), "not written by EPLS"),
        (lambda path: save_file({"a": torch.ones(1)}, path, {"epls": "{"}), "damaged"),
        (
            lambda path: rewrite_model_metadata(path, format_version=MODEL_FORMAT.version + 1),
            "newer EPLS",
        ),
        (lambda path: rewrite_model_metadata(path, mdrnn={}), "no usable MDRNN"),
        (lambda path: rewrite_model_metadata(path, origin={}), "no usable"),
        (
            lambda path: rewrite_model_metadata(
                path, origin=load_tensors(path, MODEL_FORMAT)[1]["origin"] | {"game": "Pong"}
            ),
            "trained on Pong",
        ),
    ],
)
def test_invalid_model_file_is_rejected_with_cause(
    command, trained_directory, corrupt_file, expected_message
):
    corrupt_file(trained_directory / MODEL_FILE)
    message = command.get_smoke_error(EVALUATION_SETTINGS | {"game": "CarRacing-v3"})
    assert expected_message in message and MODEL_FILE in message


def rewrite_episode(path, arrays=None, **changes):
    with np.load(path) as archive:
        stored_arrays = dict(archive)
    header = json.dumps(json.loads(stored_arrays["info"].item()) | changes)
    np.savez(path, **stored_arrays | (arrays or {}) | {"info": header})


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (truncate_file, "is damaged"),
        (lambda path: np.savez(path, observations=[1]), "is damaged"),
        (lambda path: np.savez(path, info=np.array({}, object)), "is damaged"),
        (
            lambda path: rewrite_episode(path, format_version=EPISODE_FORMAT.version + 1),
            "newer EPLS",
        ),
        (lambda path: rewrite_episode(path, game="Pong"), "is of Pong"),
        (lambda path: rewrite_episode(path, action_repeat=2), "action_repeat 2"),
        (lambda path: rewrite_episode(path, {"frames": np.zeros(0, "u1")}), "no frames"),
    ],
)
def test_invalid_episode_file_is_rejected_with_cause(
    command, trained_directory, corrupt_file, expected_message
):
    path = next(trained_directory.glob("data/*.npz"))
    corrupt_file(path)
    message = command.get_smoke_error({"is_generate_data": False, "seed": 1})
    assert expected_message in message and path.name in message


def test_diverging_training_preserves_previous_model(command, trained_directory):
    original_bytes = (trained_directory / VAE_FILE).read_bytes()
    assert "no longer finite" in command.get_smoke_error({"vae_trainer.learning_rate": 1e30})
    assert (trained_directory / VAE_FILE).read_bytes() == original_bytes


def test_locked_experiment_rejects_second_run(command, trained_directory):
    with FileLock(trained_directory / ".lock"):
        assert "Another run is writing" in command.get_smoke_error({"seed": 1})
    assert len(list_episodes(trained_directory / "data")) == 6
    assert json.loads((trained_directory / "resolved_config.json").read_text())["seed"] == 0


def test_original_epls_example_config_runs(command):
    """The config has every key from the original EPLS manual's examples, with reduced sizes."""
    result = command({}, "--config", str(Path(__file__).with_name("original_keys.json")))
    assert list(result) == [
        "generate_data",
        "train_vae",
        "train_mdrnn",
        "iterate",
        "planning_tests",
    ]
    assert load_world_model("runs/iterative_My_Model").vae.latent_size == 64
    assert len(list_episodes("data_iterative")) == 2
