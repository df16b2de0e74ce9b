"""Selects the initial episodes that match a config, and checks them against the game's code."""

import logging
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from epls.environment.components import GameComponents
from epls.environment.replay_check import LIBRARY_CODE_CHECK, USER_CODE_CHECK
from epls.experiments.budgets import check_frames_within_budget
from epls.experiments.config import Config
from epls.experiments.curve_logs import Rank, open_experiment_log
from epls.experiments.experiment import Experiment
from epls.experiments.factories import build_game
from epls.experiments.identity import (
    ADAPTER_KEYS,
    Inputs,
    describe_collection,
    describe_episodes,
    find_changes,
    format_changes,
    is_under_any,
)
from epls.experiments.paths import get_training_directory, is_training_on_collection
from epls.experiments.records import record_artifact
from epls.experiments.stored_settings import get_game_settings
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import format_spec
from epls.utility.storage.curves import COLLECTION_TAG
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.episodes import (
    IMPORTED_KEY,
    StoredEpisode,
    count_frames,
    find_episodes,
    list_episode_paths,
)

logger = logging.getLogger(__name__)


def load_initial_dataset(config: Config, game: GameComponents) -> Dataset:
    """Split the initial episodes into training and held-out sets."""
    episodes = load_initial_episodes(config, game, get_training_directory(config))
    return Dataset.split(episodes, config.mdrnn_trainer.train_test_files_ratio)


def load_initial_episodes(
    config: Config, game: GameComponents, directory: Path
) -> list[StoredEpisode]:
    """Return each distinct episode in `directory`, or raise if the game would not produce them.

    A run that collects into `directory` leaves out what was collected under other settings.
    """
    stored_episodes = find_episodes(directory, game)
    episodes = list(
        {
            (episode.info.seed, *episode.compute_checksum()): episode for episode in stored_episodes
        }.values()
    )
    if is_training_on_collection(config):
        inputs = describe_collection(config, None)
        episodes = [
            episode
            for episode in episodes
            if not episode.info.inputs or is_compatible(episode, inputs)
        ]
    if len(episodes) < len(stored_episodes):
        logger.info(
            f"Using {len(episodes)} of the {len(stored_episodes)} episodes in {directory}: "
            "the others are duplicates, or were collected under other settings."
        )
    adapters = {key: config.get_value(key) for key in ADAPTER_KEYS}
    for episode in episodes:
        if changes := find_changes(adapters | get_game_settings(episode.info), adapters):
            raise InputError(
                f"{episode.path} was collected with other settings: {format_changes(changes)}."
            )
        if episode.info.observation_spec != (spec := game.observation_adapter.spec) and (
            episode.info.observation_spec  # `stream_episodes` refuses an evaluation episode
        ):
            raise InputError(
                f"{episode.path} holds {format_spec(episode.info.observation_spec)}, but {game.id} "
                f"gives {format_spec(spec)}. Set is_generate_data, or real_environment.observation."
            )
    check_frames_within_budget(config, count_frames(episodes), f"The data in {directory}")
    recorded_episodes = [x for x in episodes if x.info.inputs and IMPORTED_KEY not in x.info.inputs]
    if not is_training_on_collection(config) and (
        change := find_game_change(config, recorded_episodes)
    ):
        raise InputError(format_game_change(config, change, directory))
    return episodes


def record_initial_episodes(
    config: Config,
    experiment: Experiment,
    episodes: Sequence[StoredEpisode],
    whole_episodes: Sequence[StoredEpisode],
    start_time: float,
) -> None:
    """Record the config of new `episodes`, and log the mean return of `whole_episodes`."""
    record_artifact(config, experiment, "data")
    key, seconds = describe_episodes(episodes)["episodes"], time.monotonic() - start_time
    with open_experiment_log(config, experiment, Rank.DATA, key, seconds) as log:
        if whole_episodes:
            mean_return = fmean(episode.info.score for episode in whole_episodes)
            log.add_score(COLLECTION_TAG, count_frames(episodes), mean_return)


def backup_other_episodes(
    experiment: Experiment, directory: Path, kept_paths: Iterable[Path]
) -> None:
    names = sorted(
        {path.name for path in list_episode_paths(directory)} - {path.name for path in kept_paths}
    )
    if names:
        logger.info(f"{len(names)} stored episodes are not what this config collects.")
        experiment.backup_files(
            [experiment.directory / "data" / name for name in names], is_moving=True
        )


def is_compatible(episode: StoredEpisode, inputs: Inputs) -> bool:
    """Return whether `episode` was collected with `inputs`, by the explorer or the expert."""
    changes = find_changes(episode.info.inputs, inputs)
    return all(is_under_any(key, ("expert", "exploration")) for key in changes)


def find_game_change(config: Config, episodes: Sequence[StoredEpisode]) -> str | None:
    """Replay the highest- and lowest-scoring episodes and the median one, and name what differs."""
    check = USER_CODE_CHECK if config.modules else LIBRARY_CODE_CHECK
    inputs = describe_collection(config, None)
    sorted_episodes = sorted(
        (
            episode
            for episode in episodes
            if (inputs | episode.info.inputs)["opponent"] == inputs["opponent"]
        ),
        key=lambda episode: episode.info.score,
    )
    if not (config.is_verify_episodes and sorted_episodes):
        return None
    for index in (-1, 0, len(sorted_episodes) // 2)[: check.episode_count]:
        episode = sorted_episodes[index]
        settings = {
            key: value
            for key, value in episode.info.inputs.items()
            if is_under_any(key, ("real_environment", "data_generator")) and key in inputs
        }
        episode_config = config.replace_values(settings)
        game, max_length = (
            build_game(episode_config, config.action_repeat),
            episode_config.data_generator.sequence_length,
        )
        if change := check.find_change(game, episode.load(), max_length):
            return change
    return None


def format_game_change(config: Config, change: str, directory: Path) -> str:
    return (
        f"{config.game_id} now gives other {change} than the episodes in {directory} hold. Set "
        "is_generate_data with no data_dir or a new one, or set is_verify_episodes to false."
    )
