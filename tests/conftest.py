import json
import operator
import shutil
from functools import reduce
from pathlib import Path
from unittest.mock import Mock

import corridor
import cue
import pytest
import tanks
import torch
from hypothesis import settings

import epls
from epls import cli
from epls.experiments import report
from epls.experiments.artifacts import load_model
from epls.experiments.config_loading import load_config
from epls.experiments.factories import build_game
from epls.experiments.trainers import lineage
from epls.training.loop import TrainingRun

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The smoke preset in one process, scoring a short scenario without video.
SMOKE_SETTINGS = {
    "data_generator.rollouts": 6,
    "data_generator.fixed_cores": 1,
    "iterative_trainer.num_rollouts": 4,
    "iterative_trainer.fixed_cpu_cores": 1,
    "iterative_trainer.test_scenario": "planning_forward_test",
    "is_iterative_train_mdrnn": False,
    "test_suite.is_run_planning_tests": False,
}
SHORT_EVALUATION = {
    "test_suite.scenarios": "planning_left_turn_test",
    "test_suite.fixed_cores": 1,
    "test_suite.trials": 2,
    "test_suite.is_video": False,
    "visualization.is_render": False,
}
NO_TRAINING = dict.fromkeys(["is_generate_data", "is_train_vae", "is_train_mdrnn"], False)


def format_set_arguments(settings):
    return [
        part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]


class Command:
    """Runs `main.py` in this process, in an empty directory."""

    def __init__(self, capsys):
        self.capsys, self.stderr = capsys, ""

    def get_exit_status(self, settings, *arguments):
        status = cli.main(
            ["--json", *arguments, *format_set_arguments(SHORT_EVALUATION | settings)]
        )
        self.stdout, self.stderr = self.capsys.readouterr()
        return status

    def __call__(self, settings, *arguments):
        assert self.get_exit_status(settings, *arguments) == 0, self.stderr
        return json.loads(self.stdout)

    def run_smoke(self, settings=None):
        return self(SMOKE_SETTINGS | (settings or {}), "--preset", "smoke")

    def get_error(self, settings, *arguments):
        assert self.get_exit_status(settings, *arguments) == 2, self.stderr
        assert self.stdout == ""
        return self.stderr

    def get_smoke_exit_status(self, settings):
        return self.get_exit_status(SMOKE_SETTINGS | settings, "--preset", "smoke")

    def get_smoke_error(self, settings):
        return self.get_error(SMOKE_SETTINGS | settings, "--preset", "smoke")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def no_reports(monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda *_: None)
    monkeypatch.setattr(lineage, "_record_curve", lambda *_: None)


@pytest.fixture
def run_corridor(command, no_reports):
    """Return a function that runs the corridor game's settings under overrides, with no report."""
    return lambda *overrides: command(reduce(operator.or_, overrides, corridor.SETTINGS))


@pytest.fixture
def run_cue(command, no_reports):
    """Return a function that trains and scores on the cue game, with no report."""

    def run(settings=None, **game_arguments):
        return command(cue.SETTINGS | {"game_arguments": game_arguments} | (settings or {}))

    return run


def create_unlogged_run(directory, fingerprint):
    """Return a `TrainingRun` on the CPU that discards its curves."""
    log = Mock(count_earlier_steps=lambda name: 0)
    return TrainingRun(directory, fingerprint, 0, torch.device("cpu"), log)


def get_returns(result):
    return result["planning_tests"]["random_start"]["returns"]


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="session")
def smoke_runs_directory(tmp_path_factory):
    runs = tmp_path_factory.mktemp("tiny") / "runs"
    assert (
        cli.main(
            ["--preset", "smoke", *format_set_arguments(SMOKE_SETTINGS | {"runs_dir": str(runs)})]
        )
        == 0
    )
    return runs


@pytest.fixture
def trained_directory(command, smoke_runs_directory, tmp_path):
    """The directory of the experiment Smoke, with data, a VAE and an MDRNN."""
    return shutil.copytree(smoke_runs_directory, tmp_path / "runs") / "Smoke"


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    return load_config().apply_overrides({"runs_dir": str(tmp_path_factory.mktemp("no_runs"))})


@pytest.fixture(scope="session")
def game(config):
    return build_game(config, config.action_repeat)


@pytest.fixture(scope="session")
def pretrained_model(config):
    return load_model(config.experiment.find_model_path(), config)


@pytest.fixture(scope="session")
def tanks_path(tmp_path_factory):
    """The file of a small model of the water tanks."""
    overrides = tanks.SETTINGS | {"runs_dir": tmp_path_factory.mktemp("tanks")}
    return Path(epls.run_experiment({}, overrides=overrides)["train_mdrnn"]["path"])


@pytest.fixture
def run_tanks(command, tanks_path, tmp_path):
    """Return a function that runs the command on a copy of that model, in 30-step episodes."""
    shutil.copytree(tanks_path.parents[1], tmp_path / "runs")
    defaults = {"game": tanks.GAME, "experiment_name": "Tanks", "test_suite.scenarios": []}
    defaults |= {"game_arguments.max_episode_steps": 30} | tanks.QUICK_REFIT
    return lambda settings, run=command: run(defaults | settings)
