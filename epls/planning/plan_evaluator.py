"""Evaluates a planner's candidate plans in the world model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from epls.mdrnn.network import State
from epls.tuning.genetic import select_top_k
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.spaces.actions import ActionSpace
from epls.world_model.inference import InferenceModel, Sampling, to_time_major
from epls.world_model.objective import Objective
from epls.world_model.support import SupportPenalty
from epls.world_model.task_objective import TaskObjective

_FEASIBILITY_THRESHOLD = -1.5
_MIN_RANGE = 0.1  # in standard deviations of one step's reward


@dataclass
class PlanEvaluator:
    """Implements `PlanningModel` for one decision, with one row of `start_state` per episode."""

    model: InferenceModel
    start_state: State
    objective: Objective
    max_proposals: int
    batched_rng: BatchedRng
    sampling: Sampling | None
    space: ActionSpace
    masks: np.ndarray | None = None
    """The valid first actions (episodes, action). Those of later steps are not known."""
    evaluations: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """Every batch of plans that was evaluated, with its returns."""
    allowances: Tensor | None = None
    """The cost (episodes,) that each episode's budget allows now."""
    support_penalty: SupportPenalty | None = None
    _is_valid: list[bool] = field(default_factory=list)
    """Whether each of `evaluations` holds executable plans, and not a gradient step's soft ones."""
    _return_range: tuple[Tensor, Tensor] | None = None

    def apply_masks(self, plans: np.ndarray) -> np.ndarray:
        """Return plans (episodes, candidates, horizon, action) with valid first actions."""
        if self.masks is None:
            return plans
        first_actions = self.space.apply_mask(plans[:, :, :1], self.masks[:, None, None])
        return np.concatenate([first_actions, plans[:, :, 1:]], axis=2)

    def returns(self, plans: np.ndarray) -> np.ndarray:
        plans = self.apply_masks(plans)
        returns = self.model.to_array(
            self._compute_returns(self.start_state, self.model.to_tensor(plans))
        )
        self.evaluations.append((plans, returns))
        self._is_valid.append(True)
        return returns

    def select_feasible(self, plans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Replace each infeasible plan (episodes, horizon, action) with the best one evaluated.

        A planner may return an average of feasible plans, which need not be feasible. Also returns
        whether each resulting plan is feasible.
        """
        horizon = plans.shape[1]
        is_feasible = self.returns(plans[:, None])[:, 0] > _FEASIBILITY_THRESHOLD
        batches = [
            (candidates[:, :, :horizon], fitness)
            for candidates, fitness in compress(self.evaluations, self._is_valid)
            if candidates.shape[2] >= horizon
        ]
        candidates, fitness = (np.concatenate(x, axis=1) for x in zip(*batches, strict=True))
        del self.evaluations[-1], self._is_valid[-1]  # that was no generation of the search
        best_plans, best_fitness = select_top_k(candidates, fitness, 1)
        plans = np.where(is_feasible[:, None, None], plans, best_plans[:, 0])
        return plans, best_fitness[:, 0] > _FEASIBILITY_THRESHOLD

    def compute_gradients(
        self, logits: np.ndarray, squash: Callable[[Tensor], Tensor]
    ) -> np.ndarray:
        is_masked = np.zeros(logits.shape, bool)
        if self.masks is not None:
            is_masked[:, :, 0] = ~self.masks[:, None]
        penalties = np.where(is_masked, np.float32(-np.inf), np.float32(0))
        with torch.inference_mode(False), torch.enable_grad():
            logit_tensor = self.model.to_tensor(logits).requires_grad_()
            plans = squash(logit_tensor + self.model.to_tensor(penalties))
            returns = self._compute_returns(
                State(*(tensor.clone() for tensor in self.start_state)), plans
            )
            (gradient,) = torch.autograd.grad(returns.sum(), logit_tensor)
        self.evaluations.append((plans.numpy(force=True), returns.numpy(force=True)))
        self._is_valid.append(False)
        # The masked logits must decrease, or their actions could be selected.
        return np.where(is_masked, -self.model.mdrnn.reward_unit, gradient.cpu().numpy())

    def propose_plans(self, horizon: int, max_count: int) -> np.ndarray:
        if count := min(max_count, self.max_proposals):
            plans = self.model.propose_plans(
                self.start_state, count, horizon, self.batched_rng, self.masks
            )
            return self.model.to_array(plans)
        action_size = self.model.mdrnn.sizes["action_size"]
        return np.zeros((len(self.batched_rng), 0, horizon, action_size), np.float32)

    def _compute_returns(self, start_state: State, plans: Tensor) -> Tensor:
        states, outcome = self.model.imagine(start_state, plans, self.sampling)
        shape, allowances = plans.shape[:2], self.allowances
        returns, violations = self.objective.evaluate_plans(
            self.model,
            states,
            outcome,
            to_time_major(plans),
            None if allowances is None else allowances.repeat_interleave(shape[1]),
        )
        if self.support_penalty:
            states = [start_state.repeat_rows(shape[1]), *states[:-1]]
            returns = returns - self.support_penalty.compute_penalties(states, to_time_major(plans))
        if violations is None:
            return returns.view(shape)
        return self._rank_feasible_first(returns.view(shape), violations.view(shape))

    def _rank_feasible_first(self, returns: Tensor, violations: Tensor) -> Tensor:
        """Return a fitness above -1 by return if a plan is feasible, else below -2 by violation.

        The first batch of a decision fixes the scale, so that batches stay comparable.
        """
        if self._return_range is None:
            assert isinstance(self.objective, TaskObjective)
            low, high = returns.detach().aminmax(dim=1, keepdim=True)
            self._return_range = low, (high - low).clamp(min=_MIN_RANGE * self.objective.unit)
        low, width = (tensor.clone() for tensor in self._return_range)  # usable by autograd
        scores = (returns - low) / width
        return torch.where(violations > 0, -2 - violations, scores / (1 - scores.clamp(max=0)))
