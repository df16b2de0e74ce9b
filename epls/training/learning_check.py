"""Rejects a trained network that predicts no better than a constant."""

import logging

import torch

from epls.training.loop import TrainingTask
from epls.utility.config.settings import TrainerSettings
from epls.utility.nn.devices import use_mixed_precision
from epls.utility.runtime.errors import InputError

logger = logging.getLogger(__name__)

_MAX_RELATIVE_ERROR = 0.95
_MIN_STEP_COUNT = 100


def check_learning(task: TrainingTask, settings: TrainerSettings, device: torch.device) -> None:
    """Raise `InputError` unless one of the task's errors is 5% below a constant prediction's.

    The errors are measured on training data, because a small held-out set is too noisy. The
    baseline does not depend on the initial weights, so a converged network that is trained further
    passes. A schedule under `_MIN_STEP_COUNT` gradient steps is a smoke test, and only warns.
    """
    with torch.no_grad(), use_mixed_precision(device):
        relative_errors = task.compute_relative_errors()
    if min(relative_errors.values(), default=0) <= _MAX_RELATIVE_ERROR:
        return
    step_count = settings.max_epochs * task.batches_per_epoch
    errors = " and ".join(
        f"its {name} error is {ratio:.0%}" for name, ratio in relative_errors.items()
    )
    summary = (
        f"The {task.name} did not learn in {step_count:,} gradient steps: "
        f"{errors} of a constant prediction's"
    )
    if step_count < _MIN_STEP_COUNT:
        logger.warning(f"{summary}. So few steps suit only a smoke test.")
        return
    block = f"{task.name.lower()}_trainer"
    raise InputError(
        f"{summary}, so no model was replaced. It used {settings.selected_optimiser} at a rate of "
        f"{settings.learning_rate:g}. Remove {block}.learning_rate and {block}.optimiser to use "
        "their defaults, or train with more epochs or more data."
    )
