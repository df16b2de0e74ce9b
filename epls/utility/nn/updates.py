"""Gradient steps on batches that the host has prepared, without waiting for the device."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from epls.utility.nn.cuda_graphs import GraphRunner
from epls.utility.nn.devices import use_mixed_precision
from epls.utility.nn.optimizers import OptimizerGroup


class LossBatch(NamedTuple):
    """One gradient step's data, with the method that maps it to a scalar loss."""

    network_name: str
    compute_loss: Callable[[Any], Tensor]
    inputs: Any
    """A tree of CPU tensors, which holds every random variate that the loss uses."""


class StepSummary(NamedTuple):
    """A number of gradient steps, with their means."""

    step_count: int
    loss: float
    gradient_norm: float


class WeightUpdater:
    """Takes the gradient steps of one epoch, in which only weights and buffers may change."""

    def __init__(self, optimizer: OptimizerGroup, max_norm: float, device: torch.device) -> None:
        self.optimizer, self.max_norm, self.device = optimizer, max_norm, device
        self._runner, self._step_counts = GraphRunner(device), Counter[str]()
        self._sums: dict[str, Tensor] = {}
        self._learning_rate: Tensor | float = (
            torch.zeros((), device=device) if device.type == "cuda" else 0.0
        )

    def update_weights(self, batch: LossBatch, learning_rate: float) -> None:
        if isinstance(self._learning_rate, Tensor):  # a graph would keep a float's first value
            self._learning_rate.fill_(learning_rate)
        else:
            self._learning_rate = learning_rate
        take_step = partial(self._take_step, batch.compute_loss)
        values = self._runner.call_function(name := batch.network_name, take_step, batch.inputs)
        self._sums[name] = self._sums.get(name, 0) + values
        self._step_counts[name] += 1

    def summarize_steps(self) -> dict[str, StepSummary]:
        """Wait for the device, and summarize the steps so far by `network_name`."""
        return {
            name: StepSummary(count, *(self._sums[name] / count).tolist())
            for name, count in self._step_counts.items()
        }

    def _take_step(self, compute_loss: Callable[[Any], Tensor], inputs: Any) -> Tensor:
        with use_mixed_precision(self.device):  # its exit clears autocast's weight cache
            loss = compute_loss(inputs)
        norm = self.optimizer.compute_gradients(loss, self.max_norm)
        self.optimizer.apply_gradients(self._learning_rate)
        return torch.stack([loss.detach(), norm])
