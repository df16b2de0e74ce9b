"""Decides from which stored model iterative training starts."""

import logging
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from epls.experiments.artifact_migration import load_legacy_config
from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, Experiment
from epls.experiments.identity import Inputs, describe_iteration, find_changes, format_changes
from epls.experiments.paths import get_iteration_start_path
from epls.experiments.trainers.initial_data import find_game_change
from epls.experiments.trainers.networks import (
    add_continuation,
    load_if_intact,
    retire_iterated_model,
)
from epls.experiments.trainers.replay_buffer import open_replay_buffer
from epls.experiments.trainers.validation import find_best_iteration
from epls.training.replay_buffer import list_tags
from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import open_intact_episodes
from epls.utility.storage.files import discard_if_corrupt, read_json, write_json
from epls.world_model.metadata import ModelMetadata
from epls.world_model.model import WorldModel

logger = logging.getLogger(__name__)

_BUFFER_SIZE_KEY = "iterative_trainer.replay_buffer.max_buffer_size"


@dataclass(frozen=True)
class IterationStart:
    """The best model so far, whose metadata holds this run's inputs."""

    best_model: WorldModel
    iteration: int
    """The iteration from which `num_iterations` counts."""
    is_stored: bool = False
    """Whether the iterated experiment's file already holds this model."""
    is_legacy: bool = False
    """Whether a release before 0.4.0 stored it, under the same settings."""


def resume_iterations(config: Config, baseline: WorldModel, inputs: Inputs) -> IterationStart:
    """Resume the iterations that were made from `baseline` with `inputs`, or else restart."""
    experiment, first_iteration = config.experiment.iterative, baseline.metadata.iteration
    path = experiment.directory / MODEL_FILE
    stored = load_if_intact(WorldModel, path)
    is_stored = stored is not None
    if stored := stored or _load_last_backup(experiment, inputs):
        changes = _find_iteration_changes(config, stored.metadata, inputs)
        if stored.metadata.fingerprint != baseline.metadata.fingerprint:
            changes["baseline"] = [stored.metadata.fingerprint, baseline.metadata.fingerprint]
        if any(
            record["stage"] == "iteration"
            for record in stored.metadata.continuations[len(baseline.metadata.continuations) :]
        ):
            changes["continuations"] = [
                len(stored.metadata.continuations),
                len(baseline.metadata.continuations),
            ]
        rows = stored.metadata.iterations
        stop_counts = (
            count
            for count in range(first_iteration + 1, len(rows))
            if config.iterative_trainer.should_stop(rows[first_iteration:count])
        )
        row_count = next(stop_counts, len(rows))
        if not changes and is_stored and row_count == len(rows):
            logger.info(f"{path} has reached iteration {stored.metadata.iteration}.")
            return IterationStart(
                _set_metadata(stored, iteration_inputs=inputs),
                first_iteration,
                True,
                not stored.metadata.iteration_inputs,
            )
        restored = None if changes else _restore_best_model(experiment, stored.metadata, row_count)
        retire_iterated_model(experiment)
        if restored:
            logger.info(f"Restored iterations 0 to {row_count - 1} of {path} from their backups.")
            return IterationStart(_set_metadata(restored, iteration_inputs=inputs), first_iteration)
        logger.info(
            f"Restarting the iterations. Changed: {format_changes(changes) or 'their number'}."
        )
    return IterationStart(_set_metadata(baseline, iteration_inputs=inputs), first_iteration)


def extend_iterations(config: Config, model: WorldModel, inputs: Inputs) -> IterationStart:
    """Add iterations to an `iterative_` experiment's own model, and record the continuation.

    The start is stored on disk, so that resuming an interrupted run does not add iterations.
    """
    metadata, path = model.metadata, get_iteration_start_path(config.experiment)
    changes, start = _find_iteration_changes(config, metadata, inputs), None
    if path.exists():
        with discard_if_corrupt():
            start = read_json(path)
    if not start or start["job"] != metadata.fingerprint or start["after"] > metadata.iteration:
        write_json(path, start := {"job": metadata.fingerprint, "after": metadata.iteration})
    logger.info(
        f"Continuing from iteration {metadata.iteration}."
        + (f" Changed: {format_changes(changes)}." if changes else "")
    )
    continuations = (
        add_continuation(metadata, "iteration", model.identity, changes)
        if changes
        else metadata.continuations
    )
    model = _set_metadata(
        model, iteration_inputs=metadata.iteration_inputs | inputs, continuations=continuations
    )
    is_stored = (config.experiment.directory / MODEL_FILE).exists() and bool(metadata.iterations)
    return IterationStart(
        model, start["after"], is_stored, not (metadata.iteration_inputs or changes)
    )


def load_latest_model(experiment: Experiment, best_model: WorldModel) -> WorldModel:
    """Return a copy of the last iteration's model, or of `best_model` if that has no backup."""
    metadata, model = best_model.metadata, None
    if metadata.best_iteration != metadata.iteration:
        model = load_if_intact(
            WorldModel, path := experiment.get_backup_path(metadata, metadata.iteration)
        )
        if not model:
            logger.warning(
                f"Continuing from iteration {metadata.best_iteration}: {path} is missing."
            )
            changes = {"iteration": [metadata.iteration, metadata.best_iteration]}
            metadata = replace(
                metadata,
                continuations=add_continuation(metadata, "backup", best_model.identity, changes),
            )
    return replace(model or deepcopy(best_model), metadata=replace(metadata, kept_iteration=None))


def _find_iteration_changes(
    config: Config, metadata: ModelMetadata, inputs: Inputs
) -> dict[str, Any]:
    stored_inputs = metadata.iteration_inputs
    if not stored_inputs:
        legacy_config = load_legacy_config(config, config.experiment.iterative.directory)
        legacy_inputs = describe_iteration(legacy_config, []) if legacy_config else {}
        # Those releases recorded no data, and ignored these keys in favour of the model's.
        trusted_keys = legacy_inputs.keys() - {"episodes", "episode_count", "action_repeat"}
        stored_inputs = inputs | {key: legacy_inputs[key] for key in trusted_keys}
    changes = find_changes(stored_inputs, inputs)
    if _BUFFER_SIZE_KEY in changes:
        old_size, new_size = changes[_BUFFER_SIZE_KEY]
        episode_count = len(open_replay_buffer(config).list_paths(list_tags(metadata)))
        if episode_count < old_size and episode_count <= new_size:  # neither limit has applied yet
            del changes[_BUFFER_SIZE_KEY]
    if not (changes or inputs["episode_count"]):
        _check_buffer_game(config, metadata)
    return changes


def _check_buffer_game(config: Config, metadata: ModelMetadata) -> None:
    """Without initial episodes, only the planner's can show that the game's code has changed."""
    paths = open_replay_buffer(config).list_paths(list_tags(metadata)[-1:])
    replay_config = config.apply_overrides(
        {"data_generator.sequence_length": config.iterative_trainer.sequence_length}
    )
    if change := find_game_change(replay_config, open_intact_episodes(paths)):
        raise InputError(
            f"{config.game_id} now gives other {change} than {paths[0]} holds. Train a new model, "
            "or set is_verify_episodes to false."
        )


def _restore_best_model(
    experiment: Experiment, metadata: ModelMetadata, row_count: int
) -> WorldModel | None:
    """Return the best model of the first `row_count` validation rows, if its backup is intact."""
    rows = metadata.iterations[:row_count]
    best_iteration = find_best_iteration(rows)
    if not (
        model := load_if_intact(WorldModel, experiment.get_backup_path(metadata, best_iteration))
    ):
        return None
    kept_iteration = None if best_iteration == row_count - 1 else best_iteration
    metadata = replace(
        metadata,
        iterations=rows,
        frames=rows[-1]["frames"],
        kept_iteration=kept_iteration,
        held_out=model.metadata.held_out,
    )
    return replace(model, metadata=metadata)


def _load_last_backup(experiment: Experiment, inputs: Inputs) -> WorldModel | None:
    for path in sorted(
        experiment.directory.glob(f"backups/iteration_*/{MODEL_FILE}"), reverse=True
    ):
        model = load_if_intact(WorldModel, path)
        if model and not find_changes(model.metadata.iteration_inputs, inputs):
            return model
    return None


def _set_metadata(model: WorldModel, **fields: Any) -> WorldModel:
    return replace(model, metadata=replace(model.metadata, **fields))
