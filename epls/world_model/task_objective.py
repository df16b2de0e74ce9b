"""The planner's objective under a user's objective and constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from epls.environment.components import GameComponents
from epls.mdrnn.network import Outcome, State
from epls.world_model.constraints import Constraints
from epls.world_model.inference import InferenceModel
from epls.world_model.objective import Objective
from epls.world_model.trajectories import Trajectories, create_trajectories
from epls.world_model.user_objectives import (
    ObjectiveFunction,
    evaluate_objective,
    evaluate_with_estimated_gradient,
)

_PENALTY_WEIGHT = 3.0  # in ranges of one step's reward
_HALF_PENALTY_VIOLATION = 0.3  # in standard deviations of the bounded quantity


@dataclass(frozen=True)
class TaskObjective(Objective):
    """Sums the rewards of `function`, or else the game's, and measures the violations."""

    game: GameComponents
    function: ObjectiveFunction | None
    constraints: Constraints | None
    tail_length: int
    """The number of steps for which the policy continues a plan before the critics value it."""
    offset: float = 0.0
    """The reward of `function` that a terminated episode is taken to earn at each later step."""
    mean: float = 0.0
    unit: float = 1.0
    """The mean, relative to `offset`, and the standard deviation of one step's reward."""
    penalty: float = 0.0
    """The most that the critics subtract from a step that violates the constraints."""
    has_gradient: bool = True
    """Whether `function` is differentiable in the actions."""

    def fit_scale(self, model: InferenceModel, trajectories: Trajectories) -> Self:
        """Return a copy with the scales of typical `trajectories`.

        A termination counts as the worst step for ever, since the agent would otherwise end an
        episode to escape negative rewards. An objective that reads the game's rewards keeps their
        meaning instead. If episodes have a fixed length, `offset` only centres the rewards.
        """
        steps = trajectories.split_steps()
        rewards = replace(self, offset=0.0)._compute_rewards(model, steps)
        mean, reward_range = float(rewards.mean()), float(rewards.max() - rewards.min())
        if not self.function:  # a constant reward, as for survival, has no range
            reward_range = max(reward_range, model.mdrnn.reward_unit)
        penalty = _PENALTY_WEIGHT * (reward_range or 1.0) if self.constraints else 0.0
        if self.function and model.mdrnn.reward_baseline:
            offset = mean
        elif self.function and "rewards" not in vars(steps):
            offset = float(rewards.min()) - penalty
        else:
            offset = 0.0
        unit = max(float(rewards.std()), 0.1 * reward_range) or 1.0
        return replace(self, offset=offset, mean=mean - offset, unit=unit, penalty=penalty)

    def evaluate_plans(
        self,
        model: InferenceModel,
        states: Sequence[State],
        outcome: Outcome,
        actions: Tensor,
        allowances: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        trajectories = create_trajectories(model, self.game, states, outcome, actions)
        rewards = self._compute_rewards(model, trajectories).T
        violations = None
        if self.constraints:
            violations = self.constraints.compute_violations(trajectories, allowances)
        last_state = states[-1]
        if self.is_terminal_value and self.tail_length:
            tail_states, tail_outcome, tail_actions = model.follow_policy(
                last_state, self.tail_length
            )
            tail = create_trajectories(model, self.game, tail_states, tail_outcome, tail_actions)
            rewards = torch.cat([rewards, self.compute_critic_rewards(model, tail).T])
            outcome = Outcome(*map(torch.cat, zip(outcome, tail_outcome, strict=True)))
            last_state = tail_states[-1]
            if self.constraints and violations is not None:
                violations = violations + self.constraints.compute_tail_violations(tail)
        return self.sum_rewards(model, rewards, outcome, last_state), violations

    def compute_critic_rewards(self, model: InferenceModel, trajectories: Trajectories) -> Tensor:
        """Return the rewards (plans, horizon) whose value the critics learn.

        They include a penalty for violations, so that a plan avoids a state from which one follows
        beyond its horizon.
        """
        steps = trajectories.split_steps()
        if self.function and not self.has_gradient and steps.latents.requires_grad:
            is_continuous = not self.game.action_space.discrete_slices
            rewards = evaluate_with_estimated_gradient(self.function, steps, is_continuous)
            rewards = rewards[:, 0] - self.offset
        else:
            rewards = self._compute_rewards(model, steps)[:, 0]
        if self.constraints:
            violations = self.constraints.compute_violations(steps, None)
            rewards = rewards - self.penalty * violations / (violations + _HALF_PENALTY_VIOLATION)
        return rewards.view(trajectories.latents.shape[:2])

    def _compute_rewards(self, model: InferenceModel, trajectories: Trajectories) -> Tensor:
        """Return each step's reward (plans, horizon), relative to `offset`."""
        if self.function:
            return evaluate_objective(self.function, trajectories) - self.offset
        actions, *outcome = (
            torch.transpose(x, 0, 1) for x in (trajectories.model_actions, *trajectories.outcome)
        )
        return self.compute_game_rewards(model, Outcome(*outcome), actions).T
