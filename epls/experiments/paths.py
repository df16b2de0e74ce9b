"""Resolves the directories and files that a config refers to."""

import re
from pathlib import Path

from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, PRETRAINED_DIRECTORY, Experiment
from epls.utility.storage.files import expand_user_path


def _select_path(default: Path, *configured_paths: str | None) -> Path:
    """Return the first of `configured_paths` that is set, or else `default`."""
    return next((expand_user_path(path) for path in configured_paths if path), default)


def get_collection_directory(config: Config) -> Path:
    """Return the directory to which the initial episodes are written."""
    default = config.experiment.directory / "data"
    return _select_path(default, config.data_generator.data_output_dir, config.data_dir)


def get_training_directory(config: Config, experiment: Experiment | None = None) -> Path:
    """Return the directory from which training reads the initial episodes."""
    default = (experiment or config.experiment).directory / "data"
    return _select_path(default, config.data_dir, config.data_generator.data_output_dir)


def is_training_on_collection(config: Config) -> bool:
    """Return whether this run collects into the directory from which it trains."""
    directories = get_collection_directory(config), get_training_directory(config)
    return config.is_generate_data and directories[0].resolve() == directories[1].resolve()


def find_iteration_source(config: Config) -> Path:
    """Return the model from which iterations start: the experiment's, or else the pretrained one.

    Only the default name falls back, so that a mistyped name is refused.
    """
    experiment = config.experiment
    is_default_name = experiment.name == get_default_training_name(config.game_id)
    if is_default_name and config.pretrained_model and not experiment.find_file(MODEL_FILE):
        return Experiment(PRETRAINED_DIRECTORY, config.pretrained_model).find_model_path()
    return experiment.find_model_path()


def find_compared_path(config: Config, name: str) -> Path:
    """Return the agent of `compare_with`. The run's own name selects its baseline model."""
    experiment = config.get_experiment(name)
    is_own_baseline = experiment == config.experiment.baseline and config.iteration != 0
    return (experiment if is_own_baseline else experiment.select_agent()).find_agent_path()


def get_default_training_name(game_id: str) -> str:
    return "World_Model_" + re.sub(r"[^\w-]", "_", game_id, flags=re.A)[:100]


def get_buffer_directory(config: Config) -> Path:
    default = config.experiment.iterative.directory / "iterative_data"
    return _select_path(default, config.iterative_trainer.iterative_data_dir)


def find_vae_path(config: Config, experiment: Experiment) -> Path:
    """Return the VAE file of `forced_vae` if it is set, or else of `experiment`."""
    return config.get_experiment(config.forced_vae or experiment.name).find_vae_path()


def find_opponent_path(config: Config) -> Path | None:
    if not config.opponent:
        return None
    return config.get_experiment(config.opponent).select_training_input().find_agent_path()


def get_iteration_start_path(experiment: Experiment) -> Path:
    """Return the file that records the iteration from which an unfinished run continued."""
    return experiment.directory / "checkpoints" / "start.json"
