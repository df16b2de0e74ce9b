"""The training loop of the VAE and the MDRNN: learning rate schedule, validation, checkpoints."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Protocol

import numpy as np
import torch

from epls.utility.config.settings import TrainerSettings
from epls.utility.nn.curve_log import CurveLog
from epls.utility.nn.devices import use_mixed_precision
from epls.utility.nn.optimizers import OptimizerGroup, compute_learning_rate_scale
from epls.utility.nn.updates import LossBatch, StepSummary, WeightUpdater
from epls.utility.numerics.seeds import create_rng
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.progress import ProgressBar
from epls.utility.storage.curves import (
    GRADIENT_NORM_GROUP,
    HELD_OUT_GROUP,
    LEARNING_RATE_GROUP,
    LOSS_GROUP,
)
from epls.utility.storage.files import discard_if_corrupt
from epls.utility.storage.tensor_files import load_tensors, save_tensors

logger = logging.getLogger(__name__)

LearningCurve = list[dict[str, float]]

CHECKPOINT_SECONDS = 5.0
_WEIGHT_DECAY = 0.05
_VALIDATION_COUNT = 10
_DIVERGENCE_CHECK_INTERVAL = 50  # steps; a check waits for the device


class TrainingTask(Protocol):
    """A network with its training data and loss function."""

    name: str
    batches_per_epoch: int

    @property
    def network(self) -> torch.nn.Module: ...

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[LossBatch]:
        """Yield the batches of one epoch. The weights are updated on each before the next."""

    def evaluate_held_out(self, is_final: bool) -> dict[str, float]:
        """Return metrics on the held-out episodes. `is_final` is true after the last epoch."""

    def render_images(self) -> dict[str, np.ndarray]:
        """Return images (n, height, width, 3) of the trained network's output, by tag."""

    def compute_relative_errors(self) -> dict[str, float]:
        """Return training errors by name, each divided by the error of a constant prediction."""


@dataclass(frozen=True)
class TrainingRun:
    """The directory, fingerprint, seed, device and log of one `train_network` call."""

    directory: Path
    """Directory for checkpoints and temporary files."""
    fingerprint: str
    """Hash of all training inputs. Only a run with the same fingerprint resumes a checkpoint."""
    seed: int
    device: torch.device
    log: CurveLog

    @property
    def checkpoint(self) -> Path:
        return self.directory / f"{self.fingerprint}.safetensors"


def train_network(
    task: TrainingTask,
    settings: TrainerSettings,
    run: TrainingRun,
    prepare_epoch: Callable[[int], None] = lambda epoch: None,
) -> dict[str, float]:
    """Train `task.network` in place, and return the final held-out metrics.

    Training resumes from `run.checkpoint` if it exists, and ends with the same weights as an
    uninterrupted run. The caller deletes the checkpoint once it has stored the network.
    `prepare_epoch` runs before each epoch. On resuming, it first runs for the completed ones.
    """
    optimizer = OptimizerGroup(
        task.network.to(run.device), settings.selected_optimiser, _WEIGHT_DECAY
    )
    completed_epochs, curve = _restore_checkpoint(optimizer, run.checkpoint, prepare_epoch)
    if completed_epochs:
        logger.info(f"{task.name}: resuming after epoch {completed_epochs}.")
    total_steps = settings.max_epochs * task.batches_per_epoch
    step = completed_epochs * task.batches_per_epoch
    last_checkpoint_time = time.monotonic()
    with ProgressBar(task.name, total_steps, step) as progress_bar:
        for epoch in range(completed_epochs + 1, settings.max_epochs + 1):
            prepare_epoch(epoch)
            updater = WeightUpdater(optimizer, settings.gradient_clip, run.device)
            rates = [
                settings.learning_rate * compute_learning_rate_scale((index + 0.5) / total_steps)
                for index in range(step, step + task.batches_per_epoch)
            ]
            batches = task.iterate_batches(create_rng(run.seed, task.name, epoch))
            for batch, learning_rate in zip(batches, rates, strict=True):
                updater.update_weights(batch, learning_rate)
                step += 1
                progress_bar.update()
                if step % _DIVERGENCE_CHECK_INTERVAL == 0:
                    _summarize_finite_steps(updater, settings, task.name)
            summaries = _summarize_finite_steps(updater, settings, task.name)
            logged_step = _log_epoch(run.log, epoch, summaries, fmean(rates))[task.name]
            remaining_epochs = settings.max_epochs - epoch
            if remaining_epochs % max(settings.max_epochs // _VALIDATION_COUNT, 1) == 0:
                with torch.no_grad(), use_mixed_precision(run.device):
                    metrics = task.evaluate_held_out(is_final=not remaining_epochs)
                    images_by_tag = {} if remaining_epochs else task.render_images()
                curve.append({"epoch": epoch, **metrics})
                for name, value in metrics.items():
                    run.log.add_point(f"{HELD_OUT_GROUP}/{task.name}/{name}", logged_step, value)
                for tag, images in images_by_tag.items():
                    run.log.add_images(tag, images, logged_step)
            if not remaining_epochs or time.monotonic() - last_checkpoint_time > CHECKPOINT_SECONDS:
                save_tensors(
                    run.checkpoint, optimizer.get_state(), {"epoch": epoch, "curve": curve}
                )
                last_checkpoint_time = time.monotonic()
    return {name: value for name, value in curve[-1].items() if name != "epoch"}


def _summarize_finite_steps(
    updater: WeightUpdater, settings: TrainerSettings, task_name: str
) -> dict[str, StepSummary]:
    summaries = updater.summarize_steps()
    if not np.isfinite(list(summaries.values())).all():
        raise InputError(
            f"The {task_name}'s loss or gradient is no longer finite, so training stopped and no "
            f"model was replaced. Lower its trainer's learning_rate from {settings.learning_rate}."
        )
    return summaries


def _log_epoch(
    log: CurveLog, epoch: int, summaries: dict[str, StepSummary], learning_rate: float
) -> dict[str, int]:
    """Log each network's means, and return its gradient steps in the whole experiment."""
    steps = {}
    for name, summary in summaries.items():
        steps[name] = step = log.count_earlier_steps(name) + epoch * summary.step_count
        log.add_point(f"{LOSS_GROUP}/{name}", step, summary.loss)
        log.add_point(f"{LEARNING_RATE_GROUP}/{name}", step, learning_rate)
        log.add_point(f"{GRADIENT_NORM_GROUP}/{name}", step, summary.gradient_norm)
    return steps


def _restore_checkpoint(
    optimizer: OptimizerGroup, path: Path, prepare_epoch: Callable[[int], None]
) -> tuple[int, LearningCurve]:
    """Restore the weights and optimiser state; return the epoch count and the learning curve."""
    header = None
    if path.exists():
        with discard_if_corrupt():
            tensors, header = load_tensors(path)
    if header is None:
        return 0, []
    for epoch in range(1, header["epoch"] + 1):
        prepare_epoch(epoch)
    optimizer.restore_state(tensors)
    return header["epoch"], header["curve"]
