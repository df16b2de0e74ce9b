import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from epls.experiments.config_loading import build_config, list_presets, load_config
from epls.planning.rhea import RheaSettings
from epls.stages.pipeline import STAGES
from epls.utility.runtime import cgroups, memory
from epls.utility.runtime.errors import InputError
from epls.utility.storage.locks import DirectoryLockedError, lock_directory

HORIZON, POPULATION, GENERATIONS = (
    f"planning.rolling_horizon.{name}" for name in ("horizon", "population_size", "max_generations")
)
MCTS_BATCHES = "planning.monte_carlo_tree_search.batches"
PLANNER = "planning.planning_agent"
TUNING, ITERATION = {"is_ntbea_param_tune": True}, {"is_iterative_train_mdrnn": True}
TRAINING = dict.fromkeys(["is_generate_data", "is_train_vae", "is_train_mdrnn"], True)
CONTROLLER = {"is_train_policy": True, "policy.kind": "controller"}
WARM_START = {
    "is_train_policy": True,
    "policy.kind": "attention",
    "policy.warm_start.teacher": "World_Model_Random",
}


def validate_stages(config):
    for stage in STAGES:
        if config.get_value(stage.flag):
            stage.validate_config(config)


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    def write_files(membership, limits):
        (tmp_path / "membership").write_text(membership)
        for name, limit in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")
        monkeypatch.setattr(cgroups, "_MEMBERSHIP_FILE", tmp_path / "membership")
        monkeypatch.setattr(cgroups, "_CGROUP_ROOT", tmp_path)

    return write_files


@pytest.mark.parametrize(
    ("base_settings", "key", "value"),
    [
        (TUNING, "ntbea_tuning.search_space", {HORIZON: [5, 10**9]}),
        (TUNING, "ntbea_tuning.search_space", {HORIZON: [5, 800], GENERATIONS: [800, 1]}),
        (TUNING, "ntbea_tuning.search_space", {PLANNER: ["MCTS"], MCTS_BATCHES: [10**9]}),
        (TUNING, "ntbea_tuning.iterations", 10**9),
        (ITERATION, "iterative_trainer.collector_settings", {POPULATION: 10**7}),
        (ITERATION, "iterative_trainer.num_iterations", 10**9),
        (ITERATION, "iterative_trainer.vae_epochs", 10**18),
        (ITERATION, "iterative_trainer.encoder.batch_size", 10**9),
        (ITERATION, "iterative_trainer.encoder.update_share", 1e9),
        (CONTROLLER, "policy.controller.dream_settings", {HORIZON: 10**9}),
        (WARM_START, "policy.warm_start.teacher_settings", {GENERATIONS: 10**6}),
        (WARM_START, "policy.warm_start.rounds", 10**9),
        (WARM_START, "policy.warm_start.fitting_steps", 10**9),
        (TRAINING, "mdrnn.actor_critic_units", 10**6),
        (TRAINING, "mdrnn.head_units", 10**6),
        (TRAINING, "vae.keypoint_count", 10**6),
        (TRAINING, "mdrnn_trainer.imagined_steps", 10**9),
        (TRAINING, "mdrnn_trainer.max_epochs", 10**9),
        (TRAINING, "vae_trainer.max_epochs", 10**9),
        (TRAINING, "vae_trainer.logging_num_reconstructions", 10**9),
        ({"is_compare_planners": True}, "planner_comparison.budgets", [100, 10**9]),
        ({PLANNER: "MCTS"}, MCTS_BATCHES, 10**9),
        ({PLANNER: "CEM"}, "planning.cross_entropy_method.horizon", 10**6),
        ({}, GENERATIONS, 10**6),
        (
            {"game": "epls/RepeatCopy-v0", "is_train_policy": True}
            | {"policy.learning.envs_per_actor": 10**5, "policy.learning.unroll": 1000},
            "policy.learning.actor_count",
            10**4,
        ),
    ],
)
def test_infeasible_setting_is_rejected_by_name(tmp_path, base_settings, key, value):
    config = build_config(base_settings | {key: value, "runs_dir": str(tmp_path)})
    with pytest.raises(InputError, match=f"Lower .*{key}"):
        validate_stages(config)


@pytest.mark.parametrize("preset", [name for name in list_presets() if "_paper" not in name])
def test_presets_fit_in_four_gigabytes(tmp_path, write_cgroups, monkeypatch, preset):
    monkeypatch.setattr("os.process_cpu_count", lambda: 4)
    write_cgroups("0::/\n", {"memory.max": 4 * 10**9})
    validate_stages(load_config(preset=preset, assignments=[f"runs_dir={tmp_path}"]))


def test_invalid_later_search_option_is_rejected_by_key():
    config = build_config(TUNING | {"ntbea_tuning.search_space": {HORIZON: [1, True]}})
    with pytest.raises(InputError, match=f"{HORIZON}: .*integer"):
        validate_stages(config)


def test_fitting_a_budget_needs_few_evaluations():
    search = RheaSettings(horizon=8, max_generations=10**18).fit_budget(100)
    assert (search.population_size, search.max_generations) == (2, 10)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step\n", {"job/step/memory.max": "max", "job/memory.max": 10**8}),
        ("0::/\n", {"memory.max": 10**8}),
        ("5:cpu:/\n4:memory:/docker/a:b\n0::/\n", {"memory/memory.limit_in_bytes": 10**8}),
    ],
)
def test_cgroup_limit_applies_to_all_workers_together(write_cgroups, membership, limits):
    write_cgroups(membership, limits)
    memory.check_memory({"size": 6e7})
    with pytest.raises(InputError, match=r"in 2 workers.*cgroup allows 0\.1 GB\. Lower size"):
        memory.check_memory({"size": 6e7}, process_count=2)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces ulimit -v")
def test_address_space_limit_applies(tmp_path):
    main_path = Path(__file__).parent.parent / "main.py"
    arguments = [sys.executable, main_path, "--set", f"{POPULATION}=8000"]
    process = subprocess.run(
        ["bash", "-c", 'ulimit -v 4000000; OPENBLAS_NUM_THREADS=1 exec "$@"', "bash", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2 and POPULATION in process.stderr
    assert not list(tmp_path.iterdir())


def test_directory_lock_is_reentrant_only_in_its_thread(tmp_path):
    def lock_and_release():
        with lock_directory(tmp_path / ".." / tmp_path.name):
            pass

    with ThreadPoolExecutor(1) as executor:
        with lock_directory(tmp_path):
            lock_and_release()
            assert isinstance(executor.submit(lock_and_release).exception(), DirectoryLockedError)
        executor.submit(lock_and_release).result()


@pytest.mark.parametrize("key", ["experiment_name", "test_suite.compare_with", "opponent"])
def test_longest_name_is_valid_after_iteration(key):
    name = load_config(assignments=["experiment_name=" + "a" * 150]).experiment.iterative.name
    assert load_config(assignments=[f"{key}={name}"]).get_value(key) == name
    with pytest.raises(InputError, match="150 bytes"):
        load_config(assignments=[f"{key}={name}a"])


@pytest.mark.parametrize("data_dir", ["runs/Smoke", "runs/../runs/Smoke"])
def test_data_directory_may_be_the_experiment_directory(command, data_dir):
    command.run_smoke({"data_dir": data_dir, "is_train_vae": False, "is_train_mdrnn": False})
    assert len(list(Path("runs/Smoke").glob("*.npz"))) == 6
