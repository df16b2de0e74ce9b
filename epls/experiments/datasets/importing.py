"""Converts the episodes of `dataset` into an experiment's initial training episodes."""

import hashlib
import logging
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from epls.environment.components import GameComponents
from epls.environment.native_batches import convert_command
from epls.experiments.config import Config
from epls.experiments.datasets.sources import open_dataset
from epls.experiments.experiment import Experiment
from epls.experiments.game_factory import assemble_game
from epls.experiments.identity import Inputs, describe_import, fingerprint_inputs
from epls.experiments.paths import get_collection_directory
from epls.experiments.trainers.initial_data import backup_other_episodes, record_initial_episodes
from epls.utility.numerics.statistics import format_score
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError, prefix_input_errors
from epls.utility.runtime.progress import ProgressBar
from epls.utility.spaces.nested import map_leaves
from epls.utility.spaces.observations import Observation, stack_observations
from epls.utility.storage.episodes import (
    Episode,
    EpisodeInfo,
    count_decisions,
    list_episode_paths,
    open_intact_episodes,
)
from epls.utility.storage.files import write_bytes
from epls.utility.storage.locks import lock_directory
from epls.utility.storage.logged_episodes import LoggedEpisode, name_episode

logger = logging.getLogger(__name__)

_MAX_ACTION_EXCESS = 2.0  # in units of half the action's range; noise that was logged unclipped


def import_episodes(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Store each distinct episode of the dataset. If any is malformed, nothing is changed."""
    start_time, source = time.monotonic(), open_dataset(config.dataset or "")
    game, inputs = assemble_game(config, config.action_repeat), describe_import(config)
    directory, names = get_collection_directory(config), set[str]()
    with (
        lock_directory(directory),
        TemporaryDirectory(dir=experiment.directory, prefix=".import") as temporary_directory,
        ProgressBar("episodes", source.episode_count) as progress_bar,
    ):
        for index in range(source.episode_count):
            logged_episode = source.read_episode(index)
            seed = _hash_episode(logged_episode)
            names.add(name := f"imported_{fingerprint_inputs(inputs)[:8]}_{seed}.npz")
            if not open_intact_episodes([directory / name]):
                with name_episode(source.get_name(index)):
                    episode = convert_episode(game, logged_episode, seed, inputs)
                write_bytes(Path(temporary_directory, name), episode.serialize())
            progress_bar.update()
        new_paths, paths = (
            list_episode_paths(Path(temporary_directory)),
            [*map(directory.joinpath, sorted(names))],
        )
        backup_other_episodes(experiment, directory, paths)
        for path in new_paths:
            path.replace(directory / path.name)
    episodes = open_intact_episodes(paths)
    if new_paths:
        record_initial_episodes(config, experiment, episodes, episodes, start_time)
    mean_return, step_count = fmean(x.info.score for x in episodes), count_decisions(episodes)
    logger.info(
        f"{len(episodes)} distinct episodes of {config.dataset}, with {step_count:,} steps and a "
        f"mean return of {format_score(mean_return)}, are in {directory}."
    )
    counts = {"episodes": len(episodes), "frames": step_count * game.frames_per_decision}
    return counts | {"mean": mean_return, "folder": str(directory)}


def convert_episode(
    game: GameComponents, episode: LoggedEpisode, seed: int, inputs: Inputs
) -> Episode:
    """Apply the adapters of `game`, or raise `InputError` that names the step at fault."""
    if episode.action_repeat not in (None, game.action_repeat):
        raise InputError(
            f"Its action_repeat is {episode.action_repeat}, but the config's is "
            f"{game.action_repeat}."
        )
    count, actions, commands = len(episode.rewards), [], []
    for step in range(count):
        with prefix_input_errors(f"At step {step}:"):
            command = _select_row(episode.actions, step)
            actions.append(_convert_action(game, command))
            commands.append(game.action_adapter.flatten_command(command))
    observations = stack_observations(list(_convert_observations(game, episode)))
    info = EpisodeInfo(
        game=game.id,
        action_repeat=game.action_repeat,
        seed=seed,
        decisions=count,
        frames_played=count * game.frames_per_decision,
        score=float(episode.rewards.sum()),
        is_terminated=episode.is_terminated,
        seconds_deciding=0.0,
        verdict={},
        game_arguments=dict(game.arguments),
        observation_spec=game.observation_adapter.spec,
        inputs=inputs,
    )
    infos, empty = [episode.read_info(key) for key in game.info_keys], np.zeros(0, np.float32)
    return Episode(
        info,
        observations,
        np.array(actions, np.float32),
        np.array(commands),
        episode.rewards,
        labels=np.zeros((count + 1, len(game.labels.names)), np.float32),
        plans=empty,
        focus=empty,
        infos=np.array(infos, np.float32).T if infos else None,
    )


def _convert_action(game: GameComponents, command: Any) -> np.ndarray:
    space = game.env_factory.info.action_space
    action = convert_command(game.action_adapter, space, command)
    valid_action = game.action_space.project(action)
    if np.abs(valid_action - action).max() > _MAX_ACTION_EXCESS:
        raise InputError(f"The action {str(command)[:200]} is far outside {str(space)[:200]}.")
    return valid_action


def _convert_observations(game: GameComponents, episode: LoggedEpisode) -> Iterator[Observation]:
    adapter, renderings = game.observation_adapter, episode.renderings
    if adapter.reads_rendering and renderings is None:
        raise InputError('It has no "renderings", which real_environment.observation selects.')
    for step in range(len(episode.rewards) + 1):
        with prefix_input_errors(f"At step {step}:"):
            render = partial(_select_row, renderings, step)
            adapter_input = adapter.read_input(_select_row(episode.observations, step), render)
            yield adapter.convert_observation(adapter_input)


def _select_row(value: Any, step: int) -> Any:
    return map_leaves(lambda array: array[step], value)


def _hash_episode(episode: LoggedEpisode) -> int:
    """Return a seed from the content, so that neither names nor order decide what is held out."""
    digest = hashlib.sha256()
    for name, array in sorted(episode.list_arrays().items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return int(digest.hexdigest()[:15], 16)
