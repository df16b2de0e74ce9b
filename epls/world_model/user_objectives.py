"""The objectives that a user can give, and their checked evaluation."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from epls.utility.runtime.errors import InputError
from epls.world_model.trajectories import Trajectories

type ObjectiveFunction = Callable[[Trajectories], Any]
"""Maps trajectories to returns (plans,), or to rewards (plans, horizon)."""

_DIRECTION_COUNT, _PERTURBATION = 4, 0.05  # the latter in standard deviations
_GOAL_TOLERANCE = 0.02  # latents have a standard deviation of about 1


@dataclass(frozen=True)
class FormulaObjective:
    """The rewards that a formula gives."""

    text: str

    def __call__(self, trajectories: Trajectories) -> Tensor:
        return trajectories.create_formula_evaluator().compute_values(self.text)

    def __str__(self) -> str:
        return f'"{self.text}"'


def make_goal_objective(observation: Any) -> ObjectiveFunction:
    """Return the objective of reaching `observation`, in the environment's own form, and staying.

    Each step's reward is minus the mean absolute difference between its latent and the goal's, so a
    part that the agent cannot change adds only a constant.
    """
    goal = copy.deepcopy(observation)

    def compute_goal_rewards(trajectories: Trajectories) -> Tensor:
        differences = trajectories.latents - trajectories.encode(goal)
        return -(differences.square() + _GOAL_TOLERANCE**2).sqrt().mean(dim=2)

    return compute_goal_rewards


def evaluate_objective(function: ObjectiveFunction, trajectories: Trajectories) -> Tensor:
    """Return rewards (plans, horizon). A return counts as the reward of its plan's first step."""
    latents, result = trajectories.latents, function(trajectories)
    shape, name = tuple(latents.shape[:2]), getattr(function, "__name__", function)
    try:
        values = torch.as_tensor(result, dtype=torch.float32, device=latents.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The objective {name} must return a tensor or an array: {error}"
        ) from error
    if values.shape not in (shape, shape[:1]):
        raise InputError(
            f"The objective {name} must return the shape (plans,) or (plans, horizon), which is "
            f"{shape} here, but returned {tuple(values.shape)}."
        )
    check_finite(
        values,
        f"The objective {name} is NaN or infinite on an imagined trajectory of {shape[1]} steps. "
        "To forbid states or actions, use constraints.",
    )
    return (
        values if values.ndim == 2 else torch.nn.functional.pad(values[:, None], (0, shape[1] - 1))
    )


def evaluate_with_estimated_gradient(
    function: ObjectiveFunction, steps: Trajectories, perturbs_actions: bool
) -> Tensor:
    """Like `evaluate_objective` on single steps, for a function that has no gradient.

    Central differences along random directions supply one (simultaneous perturbation; Spall 1992).
    """
    tensors, generator = steps.tensors, torch.Generator().manual_seed(0)
    values = [tensor.detach() for tensor in tensors]
    scales = [
        1.0,
        float(perturbs_actions),
        *(x.std(dim=0) if x.numel() else 0.0 for x in values[2:]),
    ]
    signs = [
        2.0 * torch.randint(2, (_DIRECTION_COUNT, *x.shape), generator=generator).to(x.device) - 1
        for x in values
    ]
    offsets = [_PERTURBATION * scale * sign for scale, sign in zip(scales, signs, strict=True)]
    batch = [
        torch.cat([x[None], x + dx, x - dx]).flatten(0, 1)
        for x, dx in zip(values, offsets, strict=True)
    ]
    results = evaluate_objective(function, steps.replace_tensors(batch)).view(-1, len(values[0]))
    rewards, upper, lower = results.split([1, _DIRECTION_COUNT, _DIRECTION_COUNT])
    # Each term is 0, with the gradient of a step's position along a direction.
    positions = sum(
        ((tensor - x) * dx / dx.square().clamp(min=1e-30))
        .reshape(*upper.shape, x[0].numel())
        .sum(dim=2)
        for tensor, x, dx in zip(tensors, values, offsets, strict=True)
    )
    return (rewards[0] + (positions * (upper - lower) / 2).mean(dim=0))[:, None]


def check_finite(values: Tensor, message: str) -> None:
    """Raise `InputError` for a non-finite value, except in an exported graph, which cannot."""
    if not torch.compiler.is_exporting() and not values.isfinite().all():
        raise InputError(message)
