"""Times the world model's gradient steps on a CUDA GPU and on two CPU threads.

python -m scripts.compare_devices [DEVICE ...]
"""

import sys
import time
from collections import defaultdict
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import epls
from epls.utility.nn.updates import LossBatch, WeightUpdater

_BLOCK_SIZE = 50  # steps; the training loop waits for the device once in each block
_SHORT_RUNS: dict[str, dict[str, Any]] = {
    "quick": {
        "is_iterative_train_mdrnn": False,
        "data_generator.rollouts": 900,
        "vae_trainer.max_epochs": 1,
        "mdrnn_trainer.max_epochs": 4,
    },
    "dmc100k": {
        "game": "dm_control/walker-walk-v0",
        "real_environment.observation": "pixels",
        "max_environment_steps": 6000,
        "vae_trainer.max_epochs": 1,
        "mdrnn_trainer.max_epochs": 1,
        "iterative_trainer": {"num_iterations": 1, "rounds": 1, "encoder.update_share": 1},
    },
}


def time_updates(preset: str, device: str) -> tuple[dict[str, float], dict[str, float]]:
    """Return the milliseconds per step of each loss, and the first MDRNN's held-out metrics.

    A step's time includes the sampling of its batch. It is the median over blocks of steps.
    """
    times, update_weights = defaultdict[str, list[float]](list), WeightUpdater.update_weights

    def record_time(updater: WeightUpdater, batch: LossBatch, learning_rate: float) -> None:
        times[batch.compute_loss.__qualname__].append(time.perf_counter())
        update_weights(updater, batch, learning_rate)

    with (
        TemporaryDirectory() as directory,
        patch.object(WeightUpdater, "update_weights", record_time),
    ):
        overrides = {
            "runs_dir": directory,
            "device": device,
            "test_suite.is_run_planning_tests": False,
        }
        result = epls.run_experiment({}, preset, _SHORT_RUNS[preset] | overrides)
    milliseconds = {
        name: 1000 * float(np.median(np.diff(values[::_BLOCK_SIZE]))) / _BLOCK_SIZE
        for name, values in times.items()
        if len(values) > 2 * _BLOCK_SIZE
    }
    return milliseconds, result["train_mdrnn"]["held_out"]


def main() -> None:
    torch.set_num_threads(2)
    for preset in _SHORT_RUNS:
        for device in sys.argv[1:] or ("cpu", "cuda"):
            milliseconds, metrics = time_updates(preset, device)
            steps = ", ".join(f"{name} {value:.2f} ms" for name, value in milliseconds.items())
            print(f"{preset} on {device}: {steps}; latent loss {metrics['latent']:.4f}", flush=True)


if __name__ == "__main__":
    main()
