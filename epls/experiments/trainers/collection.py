"""Collects an experiment's initial training episodes."""

import logging
import time
from typing import Any

from epls.environment.episode_runner import RolloutSettings
from epls.environment.exploration import ExploringAgent
from epls.experiments.artifacts import load_trained_agent
from epls.experiments.budgets import get_initial_budget
from epls.experiments.config import Config
from epls.experiments.experiment import PRETRAINED_DIRECTORY, Experiment
from epls.experiments.factories import build_agent, build_game
from epls.experiments.fingerprints import fingerprint_collection
from epls.experiments.identity import Inputs, describe_collection, find_changes
from epls.experiments.paths import get_collection_directory
from epls.experiments.runners import build_collection_runner
from epls.experiments.stored_settings import get_game_settings
from epls.experiments.task_summary import log_task_summary
from epls.experiments.trainers.initial_data import (
    backup_other_episodes,
    find_game_change,
    format_game_change,
    is_compatible,
    record_initial_episodes,
)
from epls.training.collection import EpisodeCollector
from epls.utility.numerics.seeds import derive_training_seeds
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import (
    IMPORTED_KEY,
    StoredEpisode,
    check_episodes,
    count_frames,
    list_episode_paths,
    open_intact_episodes,
)
from epls.utility.storage.locks import lock_directory

logger = logging.getLogger(__name__)

_MAX_EPISODE_COUNT = 1_000_000


def collect_initial_episodes(
    config: Config, experiment: Experiment, workers: Workers
) -> dict[str, Any]:
    """Collect episodes with the game's explorer, or with its pretrained expert plus exploration.

    The experiment's own directory ends with these episodes; any others go to its backups.
    """
    settings, directory = config.data_generator, get_collection_directory(config)
    start_time, game = time.monotonic(), build_game(config, config.action_repeat)
    log_task_summary(game)
    source, agent, expert = "random", game.training.create_explorer(config.seed), None
    if game.training.is_expert_collecting and config.entry.pretrained_expert:
        path = Experiment(PRETRAINED_DIRECTORY, config.entry.pretrained_expert).find_agent_path()
        source, expert = "expert", load_trained_agent(path, config)
        if expert.metadata.action_repeat != game.action_repeat:
            raise InputError(
                f"The pretrained expert needs action_repeat {expert.metadata.action_repeat}, "
                f"not {game.action_repeat}."
            )
        agent = ExploringAgent(
            build_agent(config, expert), game.action_space, config.exploration, config.seed
        )
    # The seeds depend on the settings, so episodes stored under other settings are not reused.
    (first_seed,) = derive_training_seeds(
        1, config.seed, source, fingerprint_collection(config, expert)
    )
    inputs = describe_collection(config, expert.identity if expert else None)
    is_own_directory = directory.resolve() == (experiment.directory / "data").resolve()
    with lock_directory(directory):
        stored_paths = list_episode_paths(directory)
        for path in stored_paths:
            if not path.stem.rpartition("_")[2].isdigit():
                StoredEpisode.open(path)  # refuses a user's own archive, which must not be renamed
        stored_episodes = open_intact_episodes(stored_paths)
        if not is_own_directory:
            check_episodes(stored_episodes, game)
        reusable = [
            episode for episode in stored_episodes if _is_reusable(episode, inputs, first_seed)
        ]
        mixed_in = [episode for episode in stored_episodes if _is_of_other_driver(episode, inputs)]
        if change := find_game_change(config, reusable) or find_game_change(
            config, [episode for episode in mixed_in if episode.info.inputs]
        ):
            if not is_own_directory:
                raise InputError(format_game_change(config, change, directory))
            logger.info(f"{game.id} now gives other {change}, so collection restarts.")
            reusable, mixed_in = [], []
        paths = {episode.info.seed: episode.path for episode in reusable}
        if is_own_directory:
            backup_other_episodes(
                experiment, directory, [*paths.values(), *(episode.path for episode in mixed_in)]
            )
        collector = EpisodeCollector(
            build_collection_runner(workers, settings.fixed_cores),
            game,
            RolloutSettings(None, max_decisions=settings.sequence_length),
            first_seed,
            lambda seed: paths.get(
                seed, directory / f"{settings.data_prefix or source}_{seed}.npz"
            ),
            get_initial_budget(config),
            inputs,
        )
        episodes = collector.collect_episodes(
            agent, settings.rollouts, settings.decisions, "Collecting"
        )
        if is_own_directory:
            backup_other_episodes(
                experiment, directory, [episode.path for episode in (*episodes, *mixed_in)]
            )
    if {episode.info.seed for episode in episodes} != paths.keys():
        whole_episodes = collector.list_whole_episodes(episodes)
        record_initial_episodes(config, experiment, episodes, whole_episodes, start_time)
    frame_count = count_frames(episodes)
    logger.info(f"{len(episodes)} {source} episodes, {frame_count:,} frames, are in {directory}.")
    if mixed_in:
        logger.info(f"Training also uses the {len(mixed_in)} episodes of the other driver there.")
    return {"episodes": len(episodes), "frames": frame_count, "folder": str(directory)}


def _is_reusable(episode: StoredEpisode, inputs: Inputs, first_seed: int) -> bool:
    """Before 0.4.0 an episode recorded only its game, but its seed hashes the other settings."""
    stored_inputs = episode.info.inputs or inputs | get_game_settings(episode.info)
    is_in_range = 0 <= episode.info.seed - first_seed < _MAX_EPISODE_COUNT
    return is_in_range and not find_changes(stored_inputs, inputs)


def _is_of_other_driver(episode: StoredEpisode, inputs: Inputs) -> bool:
    """Random and expert episodes are mixed, as in the original's best model."""
    if IMPORTED_KEY in episode.info.inputs:
        return False
    if episode.info.inputs:
        is_other = bool(episode.info.inputs["expert"]) != bool(inputs["expert"])
        return is_other and is_compatible(episode, inputs)
    is_other = episode.path.name.startswith("random_" if inputs["expert"] else "expert_")
    return is_other and not find_changes(inputs | get_game_settings(episode.info), inputs)
