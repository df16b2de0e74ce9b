"""Constraints on imagined trajectories, with margins from the model's held-out error."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from epls.environment.components import GameComponents
from epls.mdrnn.network import Outcome
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.task import COST_KEY, Task
from epls.world_model.inference import InferenceModel
from epls.world_model.samples import ModelSamples
from epls.world_model.trajectories import Trajectories, imagine_trajectories
from epls.world_model.user_objectives import check_finite

_COST_NOISE_QUANTILE = 0.75


@dataclass(frozen=True)
class Constraints:
    """Measures how far trajectories violate a task's bounds and its cost budget.

    Each tensor has one column per bound. With a budget, the last is for the accumulated cost.
    """

    task: Task
    max_decisions: int | None
    margins: Tensor
    """(steps, bounds): a quantile of the model's absolute error after each number of steps."""
    scales: Tensor
    """(bounds,): the units in which violations of different bounds are added."""
    cost_noise: Tensor
    """(steps, 1): the predicted cost that counts as none, since no prediction is exactly 0."""

    @classmethod
    def calibrate(
        cls,
        model: InferenceModel,
        game: GameComponents,
        samples: ModelSamples | None,
        quantile: float,
    ) -> Self:
        """Compare the bounded quantities in real and in imagined held-out windows."""
        task, zeros = game.task, torch.zeros(1, 1, device=model.device)
        if not samples:
            if quantile:
                raise InputError(
                    "This model stores no held-out steps from which to calibrate a margin, since a "
                    "release before 0.4.0 trained it. Retrain it, or set planning.margin_quantile "
                    "to 0 and leave a margin in the bounds."
                )
            return cls(task, game.max_decisions, zeros, zeros[0] + 1, zeros)
        _, contexts, steps, valid_mask, rewards, labels, infos = (
            x.to(model.device) for x in samples[:-1]
        )
        latents, actions = steps.float().tensor_split([model.vae.latent_size], dim=2)
        outcome = Outcome(rewards, torch.zeros_like(rewards), labels, infos)
        real_values, imagined_values = (
            _compute_bounded_values(task, trajectories)
            for trajectories in (
                Trajectories(model, game, latents, outcome, actions),
                imagine_trajectories(model, game, contexts.float(), actions),
            )
        )
        errors = (
            (real_values - imagined_values).abs().masked_fill(~valid_mask[..., None], torch.nan)
        )
        margins, noise = (
            errors.nanquantile(level, dim=0).nan_to_num().cummax(dim=0).values
            for level in (quantile, _COST_NOISE_QUANTILE)
        )
        stds = torch.cat([real_values[:, 0], imagined_values[:, 0]]).std(dim=0)
        scales = torch.where(stds > 0, stds, 1)
        return cls(task, game.max_decisions, margins * bool(quantile), scales, noise[:, -1:])

    def compute_allowances(self, spent_costs: Tensor, decision_counts: Tensor) -> Tensor:
        """Return the cost (episodes,) that the budget allows now, which may be negative.

        The budget accrues evenly over the time limit, so that no plan spends what later steps need.
        """
        budget = self.task.cost_budget or 0.0
        if not self.max_decisions:
            return budget - spent_costs
        return (decision_counts * self._cost_rate).clamp(max=budget) - spent_costs

    def compute_violations(self, trajectories: Trajectories, allowances: Tensor | None) -> Tensor:
        """Return each plan's total violation (plans,), which is 0 if it is feasible."""
        values = _compute_bounded_values(self.task, trajectories)
        horizon = values.shape[1]
        excesses = values + _extend_steps(self.margins, horizon)
        if self.task.cost_budget is not None:
            accruals = self._cost_rate * torch.arange(1, horizon + 1, device=values.device)
            limits = accruals + (0 if allowances is None else allowances[:, None])
            cost_excesses = torch.minimum(
                excesses[..., -1] - limits,
                values[..., -1] - _extend_steps(self.cost_noise, horizon)[:, 0],
            )
            excesses = torch.cat([excesses[..., :-1], cost_excesses[..., None]], dim=2)
        return (excesses.relu() / self.scales).sum(dim=(1, 2))

    def compute_tail_violations(self, tail: Trajectories) -> Tensor:
        """Return the violations (plans,) of the policy's steps after each plan, without a margin.

        A plan must leave a way to stay within the bounds, or the next decision may find none.
        """
        if not self.task.constraints:
            return tail.latents.new_zeros(len(tail.latents))
        excesses = _compute_bounded_values(Task(None, self.task.constraints), tail)
        return (excesses.relu() / self.scales[: excesses.shape[2]]).sum(dim=(1, 2))

    @property
    def _cost_rate(self) -> float:
        return (self.task.cost_budget or 0.0) / self.max_decisions if self.max_decisions else 0.0


def _compute_bounded_values(task: Task, trajectories: Trajectories) -> Tensor:
    """Return (plans, horizon, bounds): the excess over each bound, then any accumulated cost."""
    evaluator, columns = trajectories.create_formula_evaluator(), []
    for text in task.constraints:
        columns.append(evaluator.compute_excesses(text))
        check_finite(
            columns[-1], f'The constraint "{text}" is NaN or infinite in an imagined step.'
        )
    if task.cost_budget is not None:
        columns.append(evaluator.compute_values(f"info['{COST_KEY}']").cumsum(dim=1)[..., None])
    return torch.cat(columns, dim=2)


def _extend_steps(values: Tensor, horizon: int) -> Tensor:
    """Return `horizon` rows of `values` (steps, bounds), which grow linearly after the last."""
    steps = torch.arange(horizon, device=values.device)
    return (
        values[steps.clamp(max=len(values) - 1)] * ((steps + 1) / len(values)).clamp(min=1)[:, None]
    )
