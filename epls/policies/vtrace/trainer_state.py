"""The state of an actor-learner run, and its checkpoint format."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from epls.policies.trainer_state import TrainerState
from epls.policies.vtrace.actor import VectorEnvState
from epls.policies.vtrace.member import Member
from epls.utility.storage.formats import invert_names, rename_keys
from epls.utility.storage.tensor_files import load_tensors, save_tensors, strip_prefix

_STORED_NAMES = {"hyperparameters": "traits"}


@dataclass(kw_only=True)
class ActorLearnerState(TrainerState):
    """A `TrainerState` that includes the members and environments. One step is one round."""

    members: list[Member]
    env_states: list[VectorEnvState]
    """The environment state of each actor."""
    lineage: list[dict[str, Any]] = field(default_factory=list)
    """One row per replacement of a member by a copy of another."""
    rounds: int = 0

    @property
    def steps(self) -> int:
        return self.rounds

    def get_metrics(self) -> dict[str, float]:
        """Return the top-rated member's latest row."""
        row = max(self.history[-len(self.members) :], key=lambda row: row["rating"], default={})
        return {name: value for name, value in row.items() if value is not None}

    def save(self, path: Path) -> None:
        groups = {f"member{index}": member.arrays for index, member in enumerate(self.members)}
        groups |= {f"table{index}": env_state for index, env_state in enumerate(self.env_states)}
        arrays = {
            f"{prefix}.{name}": array
            for prefix, group in groups.items()
            for name, array in group.items()
        }
        tensors = {
            name: torch.tensor(array) for name, array in (arrays | {"best": self.best}).items()
        }
        members = [
            rename_keys(
                {key: value for key, value in vars(member).items() if key != "arrays"},
                _STORED_NAMES,
            )
            for member in self.members
        ]
        records = {"members": members, "lineage": self.lineage, "rounds": self.rounds}
        save_tensors(path, tensors, self.get_records() | records)

    def restore_state(self, path: Path) -> None:
        tensors, records = load_tensors(path)

        def get_arrays(prefix: str) -> dict[str, np.ndarray]:
            return {key: tensor.numpy() for key, tensor in strip_prefix(prefix, tensors).items()}

        members = [
            Member(get_arrays(f"member{index}"), **rename_keys(fields, invert_names(_STORED_NAMES)))
            for index, fields in enumerate(records["members"])
        ]
        env_states = [get_arrays(f"table{index}") for index in range(len(self.env_states))]
        vars(self).update(
            records, members=members, env_states=env_states, best=tensors["best"].numpy()
        )
