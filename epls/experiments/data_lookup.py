"""Finds the initial episodes of an experiment that has none of its own."""

import logging
from contextlib import suppress
from pathlib import Path

from epls.experiments.artifact_headers import ArtifactHeader
from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, VAE_FILE
from epls.experiments.identity import describe_episodes
from epls.experiments.paths import get_training_directory
from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import StoredEpisode, list_episode_paths

logger = logging.getLogger(__name__)


def find_borrowed_data(config: Config) -> Path | None:
    """Return another experiment's data directory, if this run needs one and `data_dir` is unset.

    That is the one on which the experiment's VAE was trained, or else the only one of this game.
    """
    is_training_network = config.is_train_vae or config.is_train_mdrnn
    own_directories = (
        get_training_directory(config, experiment)
        for experiment in (config.experiment, config.experiment.baseline)
    )
    if (
        config.is_generate_data
        or config.is_importing_data
        or config.data_dir
        or config.data_generator.data_output_dir
        or not (is_training_network or config.is_iterative_train_mdrnn)
        or any(map(list_episode_paths, own_directories))
    ):
        return None
    directories = _index_data_directories(config)
    trained_key = _read_trained_data_key(config)
    if trained_key not in directories and not (directories and is_training_network):
        return None
    if trained_key not in directories and len(directories) > 1:
        raise InputError(
            f"{config.experiment.directory} has no episodes. Set is_generate_data, or data_dir to "
            f"one of: {', '.join(map(str, directories.values()))}."
        )
    directory = directories.get(trained_key) or next(iter(directories.values()))
    logger.info(f"{config.experiment.directory} has no episodes, so data_dir is {directory}.")
    return directory


def _index_data_directories(config: Config) -> dict[str | None, Path]:
    """Return the readable data directories of this game under `runs_dir`, by content hash."""
    directories: dict[str | None, Path] = {}
    for directory in sorted(config.experiment.runs_dir.glob("*/data")):
        with suppress(InputError):
            paths = list_episode_paths(directory)
            if paths and StoredEpisode.open(paths[0]).info.game == config.game_id:
                key = describe_episodes(map(StoredEpisode.open, paths))["episodes"]
                directories.setdefault(key, directory)
    return directories


def _read_trained_data_key(config: Config) -> str | None:
    experiment = config.get_experiment(config.forced_vae or config.experiment.baseline.name)
    with suppress(InputError):
        if path := config.experiment.find_file(MODEL_FILE, VAE_FILE) or experiment.find_file(
            VAE_FILE, MODEL_FILE
        ):
            return ArtifactHeader.read(path).metadata.inputs.get("episodes")
    return None
