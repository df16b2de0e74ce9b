"""Iterative training: retrains the model on the planner's episodes, in `iterative_<name>`."""

import logging
import time
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from typing import Any

from epls.experiments.artifact_headers import ArtifactHeader
from epls.experiments.artifacts import load_experiment_model
from epls.experiments.budgets import (
    IterationBudget,
    check_frames_within_budget,
    get_world_model_budget,
)
from epls.experiments.config import Config
from epls.experiments.curve_logs import Rank, open_experiment_log
from epls.experiments.experiment import MODEL_FILE, Experiment
from epls.experiments.game_factory import assemble_game
from epls.experiments.identity import describe_iteration, fingerprint_inputs
from epls.experiments.paths import (
    find_iteration_source,
    get_buffer_directory,
    get_training_directory,
)
from epls.experiments.records import record_artifact
from epls.experiments.reference import load_reference_curve
from epls.experiments.trainers.initial_data import load_initial_episodes
from epls.experiments.trainers.iteration import run_iteration
from epls.experiments.trainers.iteration_resume import (
    extend_iterations,
    load_latest_model,
    resume_iterations,
)
from epls.experiments.trainers.networks import load_if_intact
from epls.experiments.trainers.replay_buffer import open_replay_buffer
from epls.experiments.trainers.validation import evaluate_iteration, find_best_iteration
from epls.training.replay_buffer import list_tags
from epls.utility.media.plots import encode_figure, plot_iteration_curve
from epls.utility.nn.curve_log import CurveLog
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.progress import begin_phase
from epls.utility.storage.episodes import StoredEpisode
from epls.utility.storage.files import copy_file, write_bytes, write_json
from epls.utility.storage.locks import lock_directory
from epls.world_model.model import WorldModel

logger = logging.getLogger(__name__)


def iterate_world_model(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Run iterations until the stopping criterion holds, and store the best-validated model.

    An `iterative_` experiment gets additional iterations. For a baseline experiment, the finished
    iterations of an earlier run with the same inputs count towards the total.
    """
    if not experiment.find_file(MODEL_FILE):
        copy_file(source_path := find_iteration_source(config), experiment.directory / MODEL_FILE)
        logger.info(f"The baseline of {experiment.name} is a copy of {source_path}.")
    source, initial_episodes = (
        load_experiment_model(config, experiment),
        _list_initial_episodes(config),
    )
    check_frames_within_budget(config, source.metadata.frames, f"The model of {experiment.name}")
    inputs = describe_iteration(config, initial_episodes)
    settings, total_frames = config.iterative_trainer, get_world_model_budget(config)
    frames_per_step = assemble_game(config, config.action_repeat).env_factory.info.frames_per_step

    def plan_iteration(model: WorldModel, finished_count: int) -> IterationBudget | None:
        if total_frames is None:
            return None
        remaining_count = settings.min_iterations - finished_count
        remaining_frames = total_frames - model.metadata.frames
        return IterationBudget.divide_frames(
            remaining_frames, remaining_count, frames_per_step, settings.test_trials > 0
        )

    budget = plan_iteration(source, 0)
    if budget and not (budget.is_sufficient or experiment.is_iterative):
        raise InputError(
            f"The model of {experiment.name} has used {source.metadata.frames:,} environment "
            "steps, which leaves too few to iterate. Raise max_environment_steps."
        )
    with lock_directory(get_buffer_directory(config)):
        if experiment.is_iterative:
            start = extend_iterations(config, source, inputs)
        else:
            inputs["baseline"] = ArtifactHeader.read(experiment.find_model_path()).content_key
            start = resume_iterations(config, source, inputs)
        experiment, best_model, is_legacy = experiment.iterative, start.best_model, start.is_legacy
        if not best_model.metadata.iterations:
            with _open_iteration_log(config, experiment, best_model) as log:
                best_model = evaluate_iteration(
                    config,
                    workers,
                    log,
                    best_model,
                    time.monotonic(),
                    budget.validation_frames if budget else None,
                    settings.test_trials,
                    initial_episodes,
                )
            _save_backup(experiment, best_model)
        if not start.is_stored:
            _save_model(config, experiment, best_model)
        model = load_latest_model(experiment, best_model)
        while not settings.should_stop(rows := model.metadata.iterations[start.iteration :]):
            if (budget := plan_iteration(model, len(rows) - 1)) and not budget.is_sufficient:
                logger.info("max_environment_steps is used up.")
                break
            begin_phase("iterate", len(rows) - 1)
            with _open_iteration_log(config, experiment, model) as log:
                model = run_iteration(
                    config, experiment, workers, model, initial_episodes, is_legacy, budget, log
                )
            _save_backup(experiment, model)
            best_model, is_legacy = _select_best_model(best_model, model), False
            _save_model(config, experiment, best_model)
            open_replay_buffer(config).trim_episodes(list_tags(model.metadata))
            for checkpoint in experiment.directory.glob("checkpoints/*.safetensors"):
                checkpoint.unlink()
    metadata = best_model.metadata
    reason = "scored best on validation seeds" if settings.test_trials else "is the last"
    logger.info(
        f"Iteration {metadata.best_iteration} {reason}, and is stored in "
        f"{experiment.directory}. The learning curve is in iterations.png."
    )
    metrics = {
        "frames": metadata.frames,
        "iterations": metadata.iterations,
        "continuations": metadata.continuations,
    }
    return {"experiment": experiment.name, "kept_iteration": metadata.best_iteration, **metrics}


def _open_iteration_log(
    config: Config, experiment: Experiment, model: WorldModel
) -> AbstractContextManager[CurveLog]:
    """Open the segment of the iteration that starts from `model`."""
    key = fingerprint_inputs(model.metadata.iteration_inputs, model.identity)
    rank = Rank.ITERATION + len(model.metadata.iterations)
    return open_experiment_log(config, experiment, rank, key)


def _list_initial_episodes(config: Config) -> list[StoredEpisode]:
    if not config.iterative_trainer.replay_buffer.is_replay_buffer:
        return []
    game, experiments = (
        assemble_game(config, config.action_repeat),
        (config.experiment.baseline, config.experiment),
    )
    directories = dict.fromkeys(get_training_directory(config, source) for source in experiments)
    return [
        episode
        for directory in directories
        for episode in load_initial_episodes(config, game, directory)
    ]


def _save_backup(experiment: Experiment, model: WorldModel) -> None:
    """The path hashes the weights, so an intact file there needs no replacing."""
    path = experiment.get_backup_path(model.metadata, model.metadata.iteration)
    if not load_if_intact(WorldModel, path):
        model.save(path)


def _select_best_model(best_model: WorldModel, latest_model: WorldModel) -> WorldModel:
    """Return the model with the higher validation mean, with all validation rows."""
    rows, best_iteration = latest_model.metadata.iterations, best_model.metadata.best_iteration
    if find_best_iteration([rows[best_iteration], rows[-1]]) == rows[-1]["iteration"]:
        return deepcopy(latest_model)  # training continues to modify latest_model in place
    metadata = replace(
        latest_model.metadata, kept_iteration=best_iteration, held_out=best_model.metadata.held_out
    )
    return replace(best_model, metadata=metadata)


def _save_model(config: Config, experiment: Experiment, model: WorldModel) -> None:
    model.save(experiment.directory / MODEL_FILE)
    record_artifact(config, experiment, MODEL_FILE)
    _record_curve(config, experiment, model)


def _record_curve(config: Config, experiment: Experiment, model: WorldModel) -> None:
    """Write the validation curve as JSON and PNG."""
    directory, rows = experiment.directory, model.metadata.iterations
    write_json(directory / "iterations.json", rows)
    figure = plot_iteration_curve(rows, load_reference_curve(config))
    write_bytes(directory / "iterations.png", encode_figure(figure))
