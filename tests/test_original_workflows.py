"""The recipes of the original EPLS's README. Each edits config.json and passes no arguments."""

import json
import shutil
from pathlib import Path

import pytest

from epls import cli
from epls.experiments.experiment import MODEL_FILE, PRETRAINED_DIRECTORY, VAE_FILE
from epls.play.screens import Keys
from epls.utility.config.layers import merge_dicts, unflatten_keys
from epls.utility.config.syntax import parse_json5
from epls.utility.storage.tensor_files import compute_identity
from epls.world_model.model import TrainedVae, WorldModel

REPOSITORY_CONFIG = parse_json5(
    (Path(__file__).parent.parent / "config.json").read_text(encoding="utf-8")
)
TINY_SIZES = {
    "data_generator": {"rollouts": 4, "sequence_length": 20, "fixed_cores": 1},
    "vae_trainer.max_epochs": 1,
    "mdrnn_trainer.max_epochs": 1,
    "iterative_trainer": {
        "num_iterations": 1,
        "num_rollouts": 2,
        "sequence_length": 10,
        "max_epochs": 1,
        "test_trials": 1,
        "test_scenario": "planning_forward_test",
        "fixed_cpu_cores": 1,
    },
    "planning.rolling_horizon": {"population_size": 4, "horizon": 3, "max_generations": 1},
    "test_suite": {
        "scenarios": "planning_forward_test",
        "trials": 1,
        "fixed_cores": 1,
        "is_video": False,
    },
}
NO_EVALUATION = {"test_suite.is_run_planning_tests": False}
TRAINING = dict.fromkeys(["is_generate_data", "is_train_vae", "is_train_mdrnn"], True)
ORIGINAL_VAE_TRAINER = {"max_epochs": 20, "batch_size": 35, "learning_rate": 0.0001}

with_each_base_config = pytest.mark.parametrize(
    "base_config", [REPOSITORY_CONFIG, {}], ids=["repository_config", "empty_config"]
)


@pytest.fixture
def base_config():
    """The config.json that a recipe edits."""
    return REPOSITORY_CONFIG


@pytest.fixture
def run_recipe(base_config, tmp_path, monkeypatch, capsys):
    """Return a function that writes config.json, runs the command and returns its stderr."""
    monkeypatch.chdir(tmp_path)

    def run_config(settings, expected_status=0):
        config = merge_dicts(base_config, unflatten_keys(TINY_SIZES))
        Path("config.json").write_text(json.dumps(merge_dicts(config, unflatten_keys(settings))))
        status, stderr = cli.main([]), capsys.readouterr().err
        assert status == expected_status, stderr
        return stderr

    return run_config


@pytest.fixture
def shown_frames(monkeypatch):
    """Replace the window, and return a list that gets one entry per frame that it shows."""
    frames = []

    class FakeWindow:
        def __init__(self, frames_per_second):
            self.keys = Keys()

        def show(self, view):
            frames.append(None)

        def close(self):
            pass

    monkeypatch.setattr("epls.experiments.studies.play.Window", FakeWindow)
    for module in ("epls.experiments.studies.play", "epls.play.display"):
        monkeypatch.setattr(f"{module}.should_open_window", lambda _: True)
    return frames


def load_world_model(name):
    return WorldModel.load(Path("runs", name, MODEL_FILE))


def read_latest_result(pattern):
    return json.loads(max(Path("runs").glob(f"{pattern}/*/results.json")).read_text())


@with_each_base_config
@pytest.mark.parametrize(
    ("flag", "title"), [("is_dream_play", "Dream"), ("is_manual_control", "Game")]
)
def test_play_mode_alone_opens_window(run_recipe, base_config, shown_frames, flag, title):
    stderr = run_recipe({flag: True})
    assert shown_frames and f"{title}, seed 0: score" in stderr
    is_evaluation_requested = base_config.get("test_suite", {}).get("is_run_planning_tests", False)
    assert ("Stage planning_tests" in stderr) == is_evaluation_requested


@with_each_base_config
def test_manual_control_alone_needs_no_model(run_recipe, shown_frames):
    run_recipe({"is_manual_control": True, "experiment_name": "Untrained"})
    assert shown_frames


@pytest.mark.parametrize("collection_settings", [{}, {"experiment_name": "Data"}], ids=str)
def test_vae_trains_under_new_name_on_data_generated_earlier(run_recipe, collection_settings):
    run_recipe(NO_EVALUATION | collection_settings | {"is_generate_data": True})
    run_recipe(NO_EVALUATION | {"experiment_name": "My_Model", "is_train_vae": True})
    assert TrainedVae.load(Path("runs/My_Model", VAE_FILE)).metadata.frames > 0
    assert len(list(Path().rglob("random_*.npz"))) == 4


@with_each_base_config
def test_each_training_stage_runs_alone_under_new_name(run_recipe):
    run_recipe({"experiment_name": "My_Model", "is_generate_data": True})
    assert len(list(Path().rglob("random_*.npz"))) == 4
    run_recipe({"experiment_name": "My_Model", "is_train_vae": True})
    assert Path("runs/My_Model", VAE_FILE).exists()
    stderr = run_recipe({"experiment_name": "My_Model", "is_train_mdrnn": True})
    assert "Stage planning_tests" in stderr


def test_original_trainer_values_train_usable_model(run_recipe):
    settings = {
        "experiment_name": "My_Model",
        "latent_size": 64,
        "data_generator": {"rollouts": 40, "sequence_length": 100},
        "vae_trainer": ORIGINAL_VAE_TRAINER,
        "mdrnn.hidden_units": 64,
        "mdrnn_trainer": {
            "max_epochs": 5,
            "learning_rate": 0.001,
            "sequence_length": 500,
            "batch_size": 1,
            "train_test_files_ratio": 0.8,
        },
    }
    run_recipe(NO_EVALUATION | TRAINING | settings)
    vae_metrics = TrainedVae.load(Path("runs/My_Model", VAE_FILE)).metadata.held_out
    assert vae_metrics["pixels"] < 200  # an untrained VAE has about 450
    metrics = load_world_model("My_Model").metadata.held_out
    assert metrics["latent_after_6"] < 0.8 * metrics["nothing_changes_after_6"]


@pytest.mark.parametrize(
    ("network", "file_name", "trainer"),
    [
        ("vae", VAE_FILE, ORIGINAL_VAE_TRAINER | {"batch_size": 8, "optimiser": "muon"}),
        ("mdrnn", MODEL_FILE, {"max_epochs": 5, "batch_size": 1, "learning_rate": 1e-9}),
    ],
)
def test_network_that_did_not_learn_fails_and_replaces_no_model(
    run_recipe, network, file_name, trainer
):
    settings = NO_EVALUATION | {"experiment_name": "My_Model", "mdrnn.hidden_units": 16}
    run_recipe(settings | TRAINING)
    stored_bytes = (path := Path("runs/My_Model", file_name)).read_bytes()
    settings |= {f"is_train_{network}": True, f"{network}_trainer": trainer}
    stderr = run_recipe(settings, expected_status=2)
    assert f"Error: The {network.upper()} did not learn" in stderr
    assert f"{network}_trainer.learning_rate" in stderr and path.read_bytes() == stored_bytes


@pytest.mark.parametrize("source", ["trained", "pretrained"])
def test_model_copied_to_iter_a_is_iterated(run_recipe, source):
    settings = {"experiment_name": "World_Model_Iter_A", "is_iterative_train_mdrnn": True}
    if source == "trained":
        run_recipe(NO_EVALUATION | TRAINING | {"experiment_name": "My_Model", "hidden_units": 16})
        shutil.copytree("runs/My_Model", "runs/World_Model_Iter_A")
        settings |= {"forced_vae": "My_Model", "hidden_units": 16}
    else:
        shutil.copytree(PRETRAINED_DIRECTORY / "World_Model_Random", "runs/World_Model_Iter_A")
        settings |= {"forced_vae": "World_Model_Random"}
    baseline = load_world_model("World_Model_Iter_A")
    run_recipe(settings)
    iterated = load_world_model("iterative_World_Model_Iter_A")
    assert [row["iteration"] for row in iterated.metadata.iterations] == [0, 1]
    assert compute_identity(iterated.vae) == compute_identity(baseline.vae)
    assert iterated.mdrnn.sizes == baseline.mdrnn.sizes
    assert load_world_model("World_Model_Iter_A").identity == baseline.identity
    stderr = run_recipe({"experiment_name": "iterative_World_Model_Iter_A"})
    assert str(PRETRAINED_DIRECTORY / "iterative_World_Model_Iter_A") not in stderr


def test_top_level_expert_flag_and_hidden_units_take_effect(run_recipe):
    settings = {"experiment_name": "My_Model", "is_ha_agent_driver": True, "hidden_units": 24}
    run_recipe(NO_EVALUATION | TRAINING | settings)
    assert len(list(Path().rglob("expert_*.npz"))) == 4
    assert load_world_model("My_Model").mdrnn.hidden_units == 24


@pytest.mark.parametrize(
    ("planner", "block", "sizes"),
    [
        ("MCTS", "monte_carlo_tree_search", {"max_rollouts": 8, "batches": 2, "rollout_length": 2}),
        ("SGDHC", "gradient_hill_climb", {"max_steps": 1, "horizon": 2}),
        ("CEM", "cross_entropy_method", {"max_generations": 1, "horizon": 2}),
        ("MPPI", "path_integral", {"max_generations": 1, "horizon": 2}),
    ],
)
def test_ntbea_tunes_planner_without_search_space(run_recipe, planner, block, sizes):
    settings = {
        "is_ntbea_param_tune": True,
        "planning": {"planning_agent": planner, block: sizes},
        "ntbea_tuning": {"iterations": 2, "trials": 1, "final_trials": 1},
    }
    run_recipe(NO_EVALUATION | settings)
    tuned_keys = read_latest_result("*/ntbea_sessions")["best"]
    assert {f"planning.{block}.{name}" for name in sizes} <= set(tuned_keys)


@pytest.mark.parametrize("name", ["World_Model_Random", "iterative_World_Model_Iter_A"])
def test_pretrained_model_keeps_its_sizes_under_original_sizes(run_recipe, name):
    run_recipe({"experiment_name": name})
    expected_returns = read_latest_result("*/planning_test_results")["result"]["returns"]
    shutil.rmtree("runs")
    stderr = run_recipe({"experiment_name": name, "latent_size": 64, "mdrnn.hidden_units": 512})
    assert read_latest_result("*/planning_test_results")["result"]["returns"] == expected_returns
    (line,) = (line for line in stderr.splitlines() if "latent_size" in line)
    assert "hidden_units" in line
