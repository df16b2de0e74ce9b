"""Writes an experiment's training episodes as a Minari dataset."""

import logging
import re
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import minari
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from epls.environment.components import GameComponents
from epls.environment.native_batches import list_input_paths, stack_values
from epls.environment.observation_parts import ImagePart
from epls.experiments.artifact_headers import ArtifactHeader
from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, Experiment
from epls.experiments.game_factory import assemble_game
from epls.experiments.trainers.replay_buffer import list_training_paths
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.progress import ProgressBar
from epls.utility.spaces.nested import LeafPath, iterate_leaves, nest_leaves, nest_spaces
from epls.utility.storage.episodes import (
    Episode,
    StoredEpisode,
    check_episodes,
    count_decisions,
    stream_episodes,
)

logger = logging.getLogger(__name__)


def export_episodes(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Export the initial episodes and the replay buffer, as the dataset's next version."""
    game = assemble_game(config, config.action_repeat)
    model_path = config.experiment.select_model().find_file(MODEL_FILE)
    metadata = ArtifactHeader.read(model_path).metadata if model_path else None
    paths = list_training_paths(config, config.experiment, metadata)
    episodes = check_episodes(list(map(StoredEpisode.open, paths)), game)
    for episode in episodes:
        if episode.info.observation_spec != game.observation_adapter.spec:
            raise InputError(f"{episode.path} has another real_environment.observation.")
    root = config.experiment.baseline.directory / "minari"
    root.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w-]", "_", config.experiment.baseline.name, flags=re.A)
    dataset_id = next(x for x in (f"{name}-v{n}" for n in count()) if not (root / x).exists())
    with (
        TemporaryDirectory(dir=root, prefix=".") as temporary_directory,
        ProgressBar("episodes", len(episodes)) as progress_bar,
    ):
        (directory := Path(temporary_directory, dataset_id)).mkdir()
        storage = _create_storage(game, directory / "data", dataset_id)
        for index, loaded_episode in enumerate(stream_episodes(episodes)):
            storage.update_episodes([_convert_episode(game, loaded_episode, index)])
            progress_bar.update()
        directory.rename(root / dataset_id)
    logger.info(f"{len(episodes)} episodes are in the Minari dataset {root / dataset_id}.")
    counts = {"episodes": len(episodes), "steps": count_decisions(episodes)}
    return counts | {"dataset_id": dataset_id, "path": str(root / dataset_id)}


def _list_part_paths(game: GameComponents) -> list[LeafPath]:
    """A selection from a `Tuple` has gaps, so its indices become the keys of a `Dict`."""
    paths = list_input_paths(game.observation_adapter)
    space = game.env_factory.info.observation_space
    is_whole = paths == [path for path, _ in iterate_leaves(space)]
    return paths if is_whole else [tuple(map(str, path)) for path in paths]


def _create_storage(game: GameComponents, directory: Path, dataset_id: str) -> MinariStorage:
    """The dataset names its environment only if that gives exactly these rows."""
    factory, adapter = game.env_factory, game.observation_adapter
    env_spaces, spaces = dict(iterate_leaves(factory.info.observation_space)), list[Space[Any]]()
    for part, spec in zip(adapter.parts, adapter.spec.values(), strict=True):
        is_image = isinstance(part, ImagePart)
        spaces.append(Box(0, 255, spec.shape, np.uint8) if is_image else env_spaces[part.path])
    observation_space = nest_spaces(dict(zip(_list_part_paths(game), spaces, strict=True)))
    is_stock = game.action_repeat == 1 and not (game.arguments or factory.config.wrappers)
    is_stock &= observation_space == factory.info.observation_space and factory.has_environment
    storage = MinariStorage.new(
        directory,
        observation_space,
        factory.info.action_space,
        factory.spec if is_stock and isinstance(factory.spec.entry_point, str) else None,
        "hdf5" if find_spec("h5py") else "arrow",
        jpeg_encoding=False,
    )
    versions = {"dataset_id": dataset_id, "minari_version": minari.__version__}
    storage.update_metadata(
        versions | {"algorithm_name": "EPLS", "game": game.id, "action_repeat": game.action_repeat}
    )
    return storage


def _convert_episode(game: GameComponents, episode: Episode, index: int) -> EpisodeBuffer:
    adapter, length, arrays = game.observation_adapter, episode.info.decisions, []
    for part, array in zip(adapter.parts, episode.observations.values(), strict=True):
        is_image = isinstance(part, ImagePart)
        arrays.append(array if is_image else np.array(list(map(part.restore_value, array))))
    is_last, infos = np.arange(length) == length - 1, {}
    if episode.infos is not None:  # Minari has a row for the reset too
        infos = dict(zip(game.info_keys, np.pad(episode.infos, [(1, 0), (0, 0)]).T, strict=True))
    return EpisodeBuffer(
        index,
        observations=nest_leaves(dict(zip(_list_part_paths(game), arrays, strict=True))),
        actions=stack_values(list(map(game.action_adapter.to_command, episode.actions)), (length,)),
        rewards=episode.rewards.tolist(),
        terminations=(is_last & episode.info.is_terminated).tolist(),
        truncations=(is_last & (not episode.info.is_terminated)).tolist(),
        infos=infos,
    )
