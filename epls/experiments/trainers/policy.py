"""Trains a policy, and stores the weights with the best validation score in the experiment."""

import logging
import time
from pathlib import Path
from typing import Any

from epls.environment.interface import describe_interface
from epls.experiments.config import Config
from epls.experiments.curve_logs import Rank, open_experiment_log
from epls.experiments.experiment import POLICY_FILE, Experiment
from epls.experiments.records import record_artifact
from epls.experiments.trainers.policy_context import ConfigTrainingContext
from epls.experiments.trainers.policy_resume import STEP_LIMIT_KEY, resume_policy_training
from epls.policies.registry import POLICY_KINDS
from epls.policies.stored import StoredPolicy
from epls.policies.training import PolicyTraining
from epls.utility.nn.curve_log import CurveLog
from epls.utility.numerics.statistics import format_summary
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.progress import ProgressBar
from epls.utility.storage.curves import VALIDATION_TAG
from epls.utility.storage.tables import format_score_columns, write_table
from epls.world_model.metadata import ModelMetadata

logger = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_SECONDS, _EXPORT_INTERVAL_SECONDS = 5, 30


def train_policy(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Train a `policy.kind` policy, resuming from a checkpoint with the same fingerprint."""
    context = ConfigTrainingContext(config, experiment, workers)
    training = POLICY_KINDS[config.policy.kind].factory.prepare_training(context)
    checkpoint = context.checkpoint_directory / f"{training.fingerprint}.safetensors"
    unit, path = training.unit, experiment.directory / POLICY_FILE
    training.state.max_frames = context.max_environment_steps
    training.state.usage_path = checkpoint.with_suffix(".frames")
    training.check_budget()
    if stored := resume_policy_training(config, experiment, training, checkpoint):
        logger.info(f"{path} is already trained with these settings.")
    else:
        context.announce_task(training.game)
        _run_training(config, experiment, training, checkpoint)
    metadata = (stored or StoredPolicy.load(path)).metadata
    best_validation, last_validation = (
        metadata.iterations[metadata.best_iteration],
        metadata.iterations[-1],
    )
    logger.info(
        f"{unit.title()} {best_validation[unit]} scored best on validation seeds, "
        f"and is stored in {path}."
    )
    return {
        "path": str(path),
        f"{unit}s": last_validation[unit],
        "best": best_validation,
        "frames": metadata.frames,
        "seconds": last_validation["seconds"],
        "parameters": len(training.state.best),
        "continuations": metadata.continuations,
    }


def _run_training(
    config: Config, experiment: Experiment, training: PolicyTraining, checkpoint: Path
) -> None:
    """Train to the end, with periodic checkpoints and exports of the best policy so far."""
    state, unit = training.state, training.unit
    parameter_count, first_step = len(state.best), state.steps
    last_step, usage_path = first_step, checkpoint.with_suffix(".frames")
    logger.info(f"{training.title} {parameter_count:,} weights.")
    last_checkpoint_time = last_export_time = time.monotonic()
    with (
        open_experiment_log(config, experiment, Rank.POLICY, training.fingerprint) as log,
        ProgressBar(training.title, training.step_count, first_step) as progress_bar,
    ):
        for _ in training.run_steps():
            progress_bar.update(state.steps - last_step)
            last_step = state.steps
            is_validated = _log_step(training, log)
            # Repeating a step would use the budget twice, so each budgeted step is saved.
            if (
                usage_path.exists()
                or time.monotonic() - last_checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS
            ):
                state.save(checkpoint)
                usage_path.unlink(missing_ok=True)
                last_checkpoint_time = time.monotonic()
            if is_validated and time.monotonic() - last_export_time > _EXPORT_INTERVAL_SECONDS:
                _export_policy(config, experiment, training, is_finished=False)
                last_export_time = time.monotonic()
    if state.is_binding:
        state.inputs |= {STEP_LIMIT_KEY: state.max_frames}
        logger.info(
            f"{STEP_LIMIT_KEY} ends training at {unit} {state.steps}, "
            f"with {state.frames:,} of {state.max_frames:,} steps used."
        )
    state.save(checkpoint)
    usage_path.unlink(missing_ok=True)
    _export_policy(config, experiment, training, is_finished=True)


def _export_policy(
    config: Config, experiment: Experiment, training: PolicyTraining, is_finished: bool
) -> None:
    """Write the best weights, the validation table and the training history."""
    state, directory = training.state, experiment.directory
    metadata = ModelMetadata.from_game(
        training.game,
        training.fingerprint,
        state.frames,
        inputs=state.inputs | {"is_finished": is_finished},
        continuations=state.continuations,
        iterations=state.validations,
        kept_iteration=state.best_validation["iteration"],
        interface=describe_interface(training.game),
    )
    StoredPolicy(config.policy.kind, training.basis, training.get_best_weights(), metadata).save(
        directory / POLICY_FILE
    )
    record_artifact(config, experiment, POLICY_FILE)
    excluded_keys = ("iteration", "mean", "std", "ci95")
    rows = [
        {key: value for key, value in row.items() if key not in excluded_keys}
        | format_score_columns(row)
        for row in state.validations
    ]
    write_table(directory / "policy_validations.csv", rows)
    training.write_history(directory)


def _log_step(training: PolicyTraining, log: CurveLog) -> bool:
    """Log the last step's metrics, and return whether that step was validated."""
    state, rows = training.state, training.state.validations
    for name, value in state.get_metrics().items():
        log.add_point(f"policy/{name}", state.steps, value)
    if not rows or rows[-1][training.unit] != state.steps:
        return False
    log.add_score(VALIDATION_TAG, rows[-1]["frames"], rows[-1]["mean"])
    success_text = f", success {rows[-1]['success_rate']:.1%}" if "success_rate" in rows[-1] else ""
    logger.info(
        f"{training.unit.title()} {state.steps}: "
        f"validation score {format_summary(rows[-1])}{success_text}."
    )
    return True
