"""The state-value critic and categorical policy of models from before 0.4.0, for inference only."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from epls.utility.nn.mlp import build_mlp
from epls.utility.nn.sampling import sample_categorical

_ACTION_BIN_COUNT = 11  # per dimension of a continuous action


class LegacyActorCritic(nn.Module):
    """Two MLPs on `State.features`, with the inference methods of `ActorCritic`.

    The policy has one categorical distribution over a discrete space, or one over the bins of each
    continuous entry. `noise_shape` is (distributions, classes).
    """

    value_mean: Tensor
    value_std: Tensor

    def __init__(
        self, input_size: int, hidden_units: int, choice_counts: Sequence[int], reward_unit: float
    ) -> None:
        """`choice_counts` is the size of the one-hot action, or 0 for each continuous entry."""
        super().__init__()
        self.is_discrete = any(choice_counts)
        self.noise_shape = len(choice_counts), max(choice_counts) or _ACTION_BIN_COUNT
        self.critic = build_mlp(input_size, hidden_units, 1)
        self.policy = build_mlp(input_size, hidden_units, self.noise_shape[0] * self.noise_shape[1])
        self.register_buffer("value_mean", torch.zeros(1))
        self.register_buffer("value_std", torch.full((1,), 4.0 * reward_unit))

    def compute_value(self, features: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        normalized_value = self.critic(features).float().squeeze(-1)
        return torch.addcmul(self.value_mean.to(dtype), normalized_value, self.value_std.to(dtype))

    def sample_actions(
        self, features: Tensor, uniform_samples: Tensor, is_sampled: Tensor, masks: Tensor | None
    ) -> Tensor:
        logits = self.policy(features).float().unflatten(-1, self.noise_shape).log_softmax(dim=-1)
        if masks is not None and self.is_discrete:
            logits = logits.masked_fill(~masks[:, None], -torch.inf)
        indices = sample_categorical(logits, uniform_samples, is_sampled[:, None, None])
        if self.is_discrete:
            return nn.functional.one_hot(indices[:, 0], self.noise_shape[1]).float()
        return indices * (2 / (_ACTION_BIN_COUNT - 1)) - 1
