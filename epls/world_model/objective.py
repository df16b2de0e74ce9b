"""The return that planners and dream-trained controllers maximise."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from epls.mdrnn.network import Outcome, State
from epls.utility.spaces.rewards import PlanningCost
from epls.world_model.inference import InferenceModel


@dataclass(frozen=True)
class Objective:
    """The discounted return of an imagined rollout, with an optional terminal value."""

    discount: float
    planning_cost: PlanningCost | None
    """Maps predicted rewards, predicted labels and actions to the rewards that are summed."""
    is_terminal_value: bool

    def compute_returns(
        self, model: InferenceModel, outcome: Outcome, actions: Tensor, last_state: State
    ) -> Tensor:
        """Sum the rewards and the terminal value, weighted by discount and survival probability.

        `outcome` and `actions` are shaped (horizon, rollouts, ...), and the result (rollouts,).
        """
        rewards = self.compute_game_rewards(model, outcome, actions)
        return self.sum_rewards(model, rewards, outcome, last_state)

    def evaluate_plans(
        self,
        model: InferenceModel,
        states: Sequence[State],
        outcome: Outcome,
        actions: Tensor,
        allowances: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the returns and, if there are constraints, the violations, both (rollouts,)."""
        return self.compute_returns(model, outcome, actions, states[-1]), None

    def compute_game_rewards(
        self, model: InferenceModel, outcome: Outcome, actions: Tensor
    ) -> Tensor:
        if not self.planning_cost:
            return outcome.reward
        rewards = outcome.reward + model.mdrnn.reward_baseline
        return self.planning_cost(rewards, outcome.labels, actions)

    def sum_rewards(
        self, model: InferenceModel, rewards: Tensor, outcome: Outcome, last_state: State
    ) -> Tensor:
        # Near an optimum, float32 would rank plans by the rounding of their large common value.
        dtype = torch.float64 if model.mdrnn.head_layers else torch.float32
        rewards = rewards.to(dtype)
        discounts = self.discount * (-outcome.terminal_logit.to(dtype)).sigmoid()
        if torch.compiler.is_exporting():  # the exporter cannot translate cumprod
            weights = torch.stack(list(accumulate(discounts, torch.mul)))
        else:
            weights = discounts.cumprod(dim=0)
        returns = rewards[0] + (rewards[1:] * weights[:-1]).sum(dim=0)
        if self.is_terminal_value and model.actor_critic:
            values = model.actor_critic.compute_value(last_state.features, dtype=dtype)
            returns = returns + weights[-1] * values
        return returns
