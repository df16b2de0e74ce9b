"""The network interface of the actor-learner, and the tensors that it exchanges."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from epls.utility.storage.tensor_files import Tensors


class Inputs(NamedTuple):
    """Network inputs, each shaped (steps, sequences, ...)."""

    views: Tensor
    previous_actions: Tensor
    is_first: Tensor
    """True at the first step of an episode, where the recurrent state is reset to zeros."""
    noise: Tensor
    previous_rewards: Tensor
    """The game's reward for the previous action."""


class Outputs(NamedTuple):
    """Network outputs. `logits` is (steps, sequences, actions); `values` is (steps, sequences)."""

    logits: Tensor
    values: Tensor
    state: Tensor
    """The recurrent state after the last step, shaped (sequences, state_size)."""
    extras: dict[str, Tensor]


class Experience(NamedTuple):
    """Sequences of one member. All fields but `state` are shaped (steps + 1, sequences, ...).

    The last step only provides the bootstrap value.
    """

    views: Tensor
    previous_actions: Tensor
    previous_rewards: Tensor
    is_first: Tensor
    bootstrap_values: Tensor
    """The actor's value of the final observation where an episode is truncated, otherwise 0."""
    actions: Tensor
    log_probabilities: Tensor
    events: Tensor
    expert_actions: Tensor
    """A mask of the expert's best actions. Empty unless `is_imitating` is set."""
    auxiliary_labels: Tensor
    state: Tensor
    """The recurrent state before the first step, shaped (1, sequences, state_size)."""

    def select_sequences(self, sequences: Tensor) -> Experience:
        return Experience(*(tensor[:, sequences] for tensor in self))

    def create_inputs(self, noise_size: int, rng: torch.Generator) -> Inputs:
        noise = torch.randn(*self.actions.shape, noise_size, generator=rng).to(self.views.device)
        return Inputs(
            self.views, self.previous_actions, self.is_first, noise, self.previous_rewards
        )


class Network(nn.Module, ABC):
    """An actor-critic network. A feed-forward network has a `state_size` of 0."""

    state_size = noise_size = 0
    has_reward_input = False

    @abstractmethod
    def forward(self, inputs: Inputs, state: Tensor) -> Outputs: ...

    def apply_hyperparameters(self, hyperparameters: Mapping[str, float]) -> None:
        """Apply the member hyperparameters that affect the forward or backward pass."""

    def count_replay_views(self, unroll: int) -> int:
        """Return the number of views that full replay buffers hold."""
        return 0

    def extend_replay(self, replay: Tensors, experience: Experience, rewards: Tensor) -> Tensors:
        """Return the auxiliary tasks' replay buffers, with a round's `experience` added."""
        return replay

    def compute_auxiliary_losses(
        self,
        outputs: Outputs,
        batch: Experience,
        rewards: Tensor,
        replay: Tensors,
        rng: torch.Generator,
    ) -> dict[str, Tensor]:
        """Return auxiliary losses, each keyed by the name of its weight's hyperparameter."""
        return {}

    def compute_attention_maps(self, outputs: Outputs) -> Tensor | None:
        """Return one step's attention maps, shaped (sequences, maps, rows, columns), or None."""
        return None

    def to_vector(self) -> np.ndarray:
        """Return the tensors of `state_dict`, flattened and concatenated in order."""
        return torch.cat([tensor.flatten().cpu() for tensor in self.state_dict().values()]).numpy()

    def load_vector(self, vector: np.ndarray) -> None:
        tensors = list(self.state_dict().values())
        for tensor, values in zip(
            tensors,
            torch.from_numpy(vector).split([entry.numel() for entry in tensors]),
            strict=True,
        ):
            tensor.copy_(values.view_as(tensor))


def is_image_space(space: Box) -> bool:
    return len(space.shape) == 3 and space.dtype == np.uint8
