import importlib.util
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import cue
import pytest
from conftest import NO_TRAINING, SHORT_EVALUATION, SMOKE_SETTINGS, format_set_arguments

from epls.experiments.experiment import POLICY_FILE
from epls.utility.parallel import cluster
from epls.utility.storage.episodes import StoredEpisode
from epls.utility.storage.tensor_files import load_tensors
from epls.world_model.metadata import MODEL_FORMAT

TESTS_DIRECTORY = Path(__file__).parent
UNSHARE_COMMAND = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--mount-proc",
    "--kill-child",
]
PIPELINE_SETTINGS = {
    "game": "user_games:Grayscale-v0",
    "test_suite.scenarios": [],
    "test_suite.is_run_planning_tests": True,
    "iterative_trainer.test_scenario": None,
    "is_train_policy": True,
    "policy": {"kind": "controller", "generations": 2, "validation_trials": 2},
    "policy.strategy.population_size": 8,
    "policy.controller": {"dream_generations": 1, "start_state_count": 1},
    "is_ntbea_param_tune": True,
    "ntbea_tuning": {"iterations": 2, "trials": 2, "final_trials": 2},
    "ntbea_tuning.search_space": {"planning.proposals": [0, 2]},
    "data_generator.fixed_cores": None,
    "test_suite.fixed_cores": None,
}
RUN_SETTINGS = [
    PIPELINE_SETTINGS,
    PIPELINE_SETTINGS
    | NO_TRAINING
    | {"is_train_policy": False, "is_ntbea_param_tune": False}
    | {"test_suite.is_reload_planning_session": True},
]
POPULATION_SETTINGS = {
    "game": "epls/PongDuel-v0",
    "experiment_name": "Duel",
    "is_train_policy": True,
    "policy.learning": {"frames": 256, "envs_per_actor": 4, "unroll": 8, "validations": 1},
    "policy.validation_trials": 1,
    "test_suite.is_run_planning_tests": False,
}
STUDY_SETTINGS = cue.SETTINGS | {
    "test_suite.trials": 2,
    "test_suite.is_video": False,
    "study.grid": {"planning.proposals": [0, 2]},
}

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")


def can_create_namespaces():
    return shutil.which("unshare") and not subprocess.run([*UNSHARE_COMMAND, "true"]).returncode


def collect_deterministic_outputs(results, directory):
    pipeline_result, replay_result, _, study_result = results
    episodes = [StoredEpisode.open(path).load() for path in sorted(directory.glob("data/*.npz"))]
    return (
        [episode.observations["image"].tobytes() for episode in episodes],
        load_tensors(directory / POLICY_FILE, MODEL_FORMAT)[0]["policy"].tolist(),
        load_tensors(directory.with_name("Duel") / POLICY_FILE, MODEL_FORMAT)[0]["policy"].tolist(),
        pipeline_result["tune"]["effects"],
        pipeline_result["planning_tests"]["random_start"]["returns"],
        replay_result["replay"]["returns"],
        study_result["study"]["scores"],
        sorted(path.name for path in directory.with_name("Study").rglob("*.safetensors")),
    )


@pytest.mark.skipif(not can_create_namespaces(), reason="needs Linux namespaces")
@needs_ray
def test_two_nodes_without_shared_filesystem_match_local_results(command, tmp_path):
    (home := tmp_path / "home").mkdir()
    games_source = (TESTS_DIRECTORY / "fake_envs.py").read_text()
    (home / "user_games.py").write_text(games_source)
    for name in ("cluster_jobs.py", "cue.py"):
        shutil.copy(TESTS_DIRECTORY / name, home)
    script = shutil.copy(TESTS_DIRECTORY / "two_nodes.py", home)
    runs = [
        ["--preset", "smoke", *format_set_arguments(SHORT_EVALUATION | SMOKE_SETTINGS | settings)]
        for settings in RUN_SETTINGS
    ]
    runs += map(format_set_arguments, (POPULATION_SETTINGS, STUDY_SETTINGS))
    arguments = [*UNSHARE_COMMAND, sys.executable, script, json.dumps(runs)]
    process = subprocess.run(arguments, cwd=home, capture_output=True, text=True, timeout=800)
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)

    local_overrides = {
        "game": "fake_envs:Grayscale-v0",
        "policy.fixed_cores": 1,
        "test_suite.fixed_cores": 1,
    }
    local_results = [
        command.run_smoke(settings | local_overrides | {"data_generator.fixed_cores": 1})
        for settings in RUN_SETTINGS
    ]
    local_results.append(
        command(POPULATION_SETTINGS | {"test_suite.scenarios": [], "policy.fixed_cores": 1})
    )
    local_results.append(command(STUDY_SETTINGS | {"study.fixed_cores": 1}))
    assert collect_deterministic_outputs(
        report["runs"], home / "runs/Smoke"
    ) == collect_deterministic_outputs(local_results, Path("runs/Smoke"))
    assert {tuple(flags) for flags in report["node_info"]} == {(False, False), (True, False)}
    assert report["retried"] == ["survived"] and report["attempts"] == 3
    assert report["retries_exhausted"][0] == "RunError"
    assert report["input_error"] == ["InputError", "Invalid input."]
    assert report["after_node_failure"] == [["done"] * 4, True]


@needs_ray
def test_unreachable_cluster_is_rejected_before_writing_files(command):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        assert f"Cannot join a Ray cluster at {address}" in command.get_error(
            {"cluster.address": address}
        )
    assert not list(Path().iterdir())


def test_ray_is_not_imported_without_cluster_address(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "planning_tests" in command({"test_suite.trials": 1})
    assert "pip install" in command.get_error({"cluster.address": "127.0.0.1:1"})


def test_node_with_mismatched_versions_rejects_job():
    expected = cluster._get_required_versions() | {"gymnasium": "0.1"}
    with pytest.raises(cluster.InputError, match=r"gymnasium .*, not 0\.1"):
        cluster.read_reply(cluster._run_remote_job(expected, b"", b""))
