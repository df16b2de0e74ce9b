"""An AttentionAgent's warm start resumes, and regenerates its corrupt checkpoints."""

import shutil
from pathlib import Path

import pytest
from conftest import format_set_arguments

from epls import cli
from epls.environment.episode_runner import RolloutSettings
from epls.environment.scenario import Scenario
from epls.policies.attention import factory
from epls.policies.attention.warm_start_state import WarmStartState
from epls.utility.storage.tensor_files import save_tensors

SETTINGS = {
    "experiment_name": "Student",
    "is_train_policy": True,
    "policy": {"kind": "attention", "generations": 1, "episodes": 1, "fixed_cores": 1},
    "policy.warm_start": {
        "teacher": "World_Model_Random",
        "keys": 2,
        "key_generations": 1,
        "rounds": 2,
        "decisions": 2,
        "trials": 1,
        "fitting_steps": 4,
    },
    "test_suite.is_run_planning_tests": False,
}
CHECKPOINT_DIRECTORY = Path("runs/Student/evolutions")


def interrupt_run(*arguments, **keywords):
    raise KeyboardInterrupt


def run_warm_start(last_round=None, **settings):
    """Run short episodes, and interrupt after `last_round` or else before evolution starts."""
    save_state = WarmStartState.save

    def save_and_interrupt(state, path):
        save_state(state, path)
        if state.completed_rounds == last_round:
            interrupt_run()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WarmStartState, "save", save_and_interrupt)
        patch.setattr(factory, "prepare_evolution", interrupt_run)
        patch.setattr(
            factory, "RolloutSettings", lambda _: RolloutSettings(Scenario("short", max_frames=40))
        )
        assert cli.main(format_set_arguments(SETTINGS | settings)) == 130


def get_only_checkpoint():
    (path,) = CHECKPOINT_DIRECTORY.glob("*.safetensors")
    return path


@pytest.fixture(scope="module")
def uninterrupted_checkpoint(tmp_path_factory):
    runs_directory = tmp_path_factory.mktemp("warm_start")
    run_warm_start(runs_dir=str(runs_directory))
    (path,) = runs_directory.glob("Student/evolutions/*")
    return path


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_warm_start_resumes_after_each_round_with_same_weights(uninterrupted_checkpoint, capsys):
    run_warm_start(last_round=0)
    for completed_rounds, last_round in enumerate([1, 2, None]):
        capsys.readouterr()
        run_warm_start(last_round)
        stderr = capsys.readouterr().err
        assert f"resuming after round {completed_rounds}" in stderr and "the keys" not in stderr
        assert stderr.count("Warm start, round") == (last_round is not None)
    assert get_only_checkpoint().read_bytes() == uninterrupted_checkpoint.read_bytes()


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("corruption", ["truncated", "missing_keys"])
def test_corrupt_checkpoint_is_named_and_regenerated(
    uninterrupted_checkpoint, capsys, is_finished, corruption
):
    if is_finished:
        shutil.copytree(uninterrupted_checkpoint.parents[2], "runs")
    else:
        run_warm_start(last_round=0)
    path = get_only_checkpoint()
    if corruption == "truncated":
        path.write_bytes(path.read_bytes()[:-10])
    else:
        save_tensors(path, {}, {})
    run_warm_start()
    assert f"{path} is damaged" in capsys.readouterr().err
    assert get_only_checkpoint().read_bytes() == uninterrupted_checkpoint.read_bytes()
