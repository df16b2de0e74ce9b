"""Locates the replay buffer, and all training episodes, of a config."""

from pathlib import Path

from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.paths import get_buffer_directory, get_training_directory
from epls.training.replay_buffer import ReplayBuffer, list_tags
from epls.utility.storage.episodes import list_episode_paths
from epls.world_model.metadata import ModelMetadata


def open_replay_buffer(config: Config) -> ReplayBuffer:
    settings = config.iterative_trainer
    return ReplayBuffer(
        get_buffer_directory(config),
        config.experiment.iterative.name,
        settings.replay_buffer.max_buffer_size,
        bool(settings.iterative_data_dir),
    )


def list_training_paths(
    config: Config, experiment: Experiment, metadata: ModelMetadata | None
) -> list[Path]:
    """Return the initial episodes of `experiment`, and those of the iterations in `metadata`."""
    paths = list_episode_paths(get_training_directory(config, experiment.baseline))
    return paths + open_replay_buffer(config).list_paths(list_tags(metadata) if metadata else [])
