"""The state of an evolution run, and its checkpoint format."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from epls.policies.trainer_state import TrainerState
from epls.tuning.strategies.strategy import Strategy
from epls.utility.storage.tensor_files import add_prefix, load_tensors, save_tensors, strip_prefix

_VECTOR_FIELDS = ("best", "round_start")


@dataclass(kw_only=True)
class EvolutionState(TrainerState):
    """A `TrainerState` that includes the evolution strategy. One step is one generation."""

    strategy: Strategy
    round_start: np.ndarray
    """The strategy's mean after the last validation."""
    task_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The task's `cached_arrays`."""

    @property
    def steps(self) -> int:
        return self.strategy.generation

    def get_metrics(self) -> dict[str, float]:
        return {name: self.history[-1][name] for name in ("fitness_mean", "fitness_max", "sigma")}

    def save(self, path: Path) -> None:
        strategy_state = {
            name: torch.tensor(array) for name, array in self.strategy.get_state().items()
        }
        vectors = {name: torch.tensor(getattr(self, name)) for name in _VECTOR_FIELDS}
        vectors |= add_prefix(
            "task", {name: torch.tensor(array) for name, array in self.task_arrays.items()}
        )
        save_tensors(path, add_prefix("strategy", strategy_state) | vectors, self.get_records())

    def restore_state(self, path: Path) -> None:
        tensors, records = load_tensors(path)
        self.strategy.restore_state(
            {name: tensor.numpy() for name, tensor in strip_prefix("strategy", tensors).items()}
        )
        vars(self).update({name: tensors[name].numpy() for name in _VECTOR_FIELDS})
        self.task_arrays.update(
            {name: tensor.numpy() for name, tensor in strip_prefix("task", tensors).items()}
        )
        vars(self).update(records)
