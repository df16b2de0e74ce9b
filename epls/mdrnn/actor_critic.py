"""The Q critics, which supply a plan's terminal value, and the policy that proposes plans."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from epls.utility.nn.mlp import build_mlp

ACTION_GAIN = 3.0  # balances the few action inputs against the many latent inputs
_CRITIC_COUNT = 2
_PROPOSAL_NOISE = 0.5  # half the width of the uniform noise on a proposal's continuous entries
_PROPOSAL_CHOICE_NOISE = 2.0  # likewise on its advantages, in their standard deviations


class ActorCritic(nn.Module):
    """Twin Q critics with target copies, and a deterministic policy (TD3; Fujimoto et al. 2018).

    A critic reads `State.features` and an action's continuous entries. It outputs a base value, and
    one advantage per entry of each one-hot block. The policy takes the continuous entries from the
    actor, and each discrete choice from the highest advantage. Outputs are in units of `value_std`.
    """

    value_mean: Tensor
    value_std: Tensor
    action_low: Tensor
    action_high: Tensor
    continuous_entries: Tensor
    discrete_entries: Tensor
    entry_order: Tensor

    def __init__(
        self, input_size: int, hidden_units: int, choice_counts: Sequence[int], reward_unit: float
    ) -> None:
        """`choice_counts` has the size of each one-hot block, and 0 for each continuous entry."""
        super().__init__()
        self.block_sizes = [count for count in choice_counts if count]
        is_discrete = torch.tensor([n > 0 for n in choice_counts for _ in range(max(n, 1))])
        self.noise_shape = (len(is_discrete),)
        continuous, discrete = (~is_discrete).nonzero()[:, 0], is_discrete.nonzero()[:, 0]
        self.register_buffer("continuous_entries", continuous, persistent=False)
        self.register_buffer("discrete_entries", discrete, persistent=False)
        order = torch.cat([continuous, discrete]).argsort()
        self.register_buffer("entry_order", order, persistent=False)
        self.critics = nn.ModuleList(
            build_mlp(input_size + len(continuous), hidden_units, 1 + len(discrete), True)
            for _ in range(_CRITIC_COUNT)
        )
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.actor = (
            build_mlp(input_size, hidden_units, len(continuous), True) if len(continuous) else None
        )
        self.register_buffer("action_low", -torch.ones(len(continuous)))
        self.register_buffer("action_high", torch.ones(len(continuous)))
        self.register_buffer("value_mean", torch.zeros(1))
        self.register_buffer("value_std", torch.full((1,), 4.0 * reward_unit))

    def compute_logits(self, features: Tensor) -> Tensor:
        """Return the actor's unbounded outputs, shaped (n, continuous entries)."""
        return (self.actor(features) if self.actor else features[:, :0]).float()

    def squash_logits(self, logits: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        """Map the actor's `logits` into the action bounds. `noise` is for a range of -1 to 1."""
        fractions = ((logits.tanh() + noise).clamp(-1, 1) + 1) / 2
        return torch.lerp(self.action_low.float(), self.action_high.float(), fractions)

    def evaluate_critics(
        self, features: Tensor, continuous_actions: Tensor, is_target: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the base values (critics, n) and the advantages (critics, n, discrete entries)."""
        inputs = torch.cat([features, ACTION_GAIN * continuous_actions.to(features.dtype)], dim=1)
        critics = self.target_critics if is_target else self.critics
        outputs = torch.stack([critic(inputs) for critic in critics]).float()
        return outputs[..., 0], outputs[..., 1:]

    def compute_greedy_values(
        self, features: Tensor, continuous_actions: Tensor, is_target: bool
    ) -> Tensor:
        """Return each critic's normalised value (critics, n) of the best discrete choices."""
        values, advantages = self.evaluate_critics(features, continuous_actions, is_target)
        if not self.block_sizes:
            return values
        return values + (advantages * self._select_choices(advantages.mean(dim=0))).sum(dim=2)

    def compute_value(
        self,
        features: Tensor,
        is_target: bool = False,
        noise: Tensor | float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Map features (n, input_size) of non-terminal states to the policy's returns (n,).

        The estimate lies midway between the critics' mean and minimum, which counters the
        overestimation from maximising over actions.
        """
        actions = self.squash_logits(self.compute_logits(features), noise)
        values = self.compute_greedy_values(features, actions, is_target)
        normalized_value = (values.mean(dim=0) + values.amin(dim=0)) / 2
        return torch.addcmul(
            *(x.to(dtype) for x in (self.value_mean, normalized_value, self.value_std))
        )

    def sample_actions(
        self, features: Tensor, uniform_samples: Tensor, is_sampled: Tensor, masks: Tensor | None
    ) -> Tensor:
        """Return the policy's actions (n, action), perturbed in the rows where `is_sampled` (n,).

        `uniform_samples` is shaped (n, *noise_shape), and `masks` (n, action).
        """
        noise = (2 * uniform_samples - 1) * is_sampled[:, None]
        actions = self.squash_logits(
            self.compute_logits(features), _PROPOSAL_NOISE * noise[:, self.continuous_entries]
        )
        if not self.block_sizes:
            return actions
        scores = self.evaluate_critics(features, actions)[1].mean(dim=0)
        noise_scale = _PROPOSAL_CHOICE_NOISE * scores.std(dim=1, correction=0, keepdim=True)
        scores = scores + noise_scale * noise[:, self.discrete_entries]
        if masks is not None:
            scores = scores.masked_fill(~masks[:, self.discrete_entries], -torch.inf)
        return torch.cat([actions, self._select_choices(scores)], dim=1)[:, self.entry_order]

    def compute_block_sums(self, values: Tensor) -> Tensor:
        """Replace each of `values` (..., discrete entries) with the sum over its one-hot block."""
        blocks = values.split(self.block_sizes, dim=-1)
        return torch.cat([x.sum(dim=-1, keepdim=True).expand_as(x) for x in blocks], dim=-1)

    @torch.no_grad()
    def update_targets(self, rate: float) -> None:
        """Move the target critics' weights towards the critics' by the fraction `rate`."""
        weight_pairs = zip(self.target_critics.parameters(), self.critics.parameters(), strict=True)
        for target_weight, weight in weight_pairs:
            target_weight.lerp_(weight, rate)

    @torch.no_grad()
    def rescale_value(self, returns: Tensor, min_std: float) -> None:
        """Rescale the critics to the mean and standard deviation of `returns`, shaped (n,).

        The predicted values are preserved (PopArt; van Hasselt et al. 2016).
        """
        mean, std = returns.mean(), returns.std(correction=0).clamp(min=min_std)
        for critic in (*self.critics, *self.target_critics):
            *_, weight, bias = critic.parameters()
            weight *= self.value_std / std
            bias *= self.value_std / std
            bias[:1] += (self.value_mean - mean) / std
        self.value_mean[:], self.value_std[:] = mean, std

    def _select_choices(self, scores: Tensor) -> Tensor:
        """Return the one-hot maximum of each block of `scores` (n, discrete entries)."""
        blocks = scores.split(self.block_sizes, dim=1)
        choices = [functional.one_hot(block.argmax(dim=1), block.shape[1]) for block in blocks]
        return torch.cat(choices, dim=1).float()
