"""Opens the segment of an experiment's curves that a stage or an iteration writes."""

import json
from contextlib import AbstractContextManager
from enum import IntEnum
from pathlib import Path

from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.identity import describe_hyperparameters
from epls.utility.nn.curve_log import CurveLog, open_curve_log
from epls.utility.storage.curves import Curves


class Rank(IntEnum):
    """The order of the segments. Iteration n has the rank `ITERATION + n`."""

    POLICY = -1
    DATA = 0
    VAE = 1
    MDRNN = 2
    ITERATION = 3


def get_curve_directory(experiment: Experiment, is_policy: bool = False) -> Path:
    return experiment.directory / "tensorboard" / ("policy" if is_policy else "world_model")


def open_experiment_log(
    config: Config, experiment: Experiment, rank: int, key: str, elapsed_seconds: float = 0.0
) -> AbstractContextManager[CurveLog]:
    """An iteration's log starts with the baseline's curves, and drops the later iterations'."""
    is_policy = rank == Rank.POLICY
    curves = Curves.read(directory := get_curve_directory(experiment, is_policy))
    if rank == Rank.ITERATION:
        curves = Curves.read(get_curve_directory(experiment.baseline))
    elif rank > Rank.ITERATION:
        curves = Curves({index: x for index, x in curves.segments.items() if index <= rank})
    hyperparameters = {
        key: value if isinstance(value, int | float | str) else json.dumps(value)
        for key, value in describe_hyperparameters(config, is_policy).items()
    }
    return open_curve_log(directory, curves, rank, key, hyperparameters, elapsed_seconds)
