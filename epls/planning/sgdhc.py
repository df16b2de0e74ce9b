"""Gradient hill climbing (SGDHC), which backpropagates through the imagined rollout."""

from typing import Any

import numpy as np

from epls.planning.planner import Planner, PlanningModel, PlanResult, shift_plans
from epls.planning.registry import register_planner
from epls.planning.search_settings import ShortHorizonSettings
from epls.tuning.genetic import select_top_k
from epls.utility.config.settings import Count, Hashed, Positive
from epls.utility.numerics.adam import update_adam
from epls.utility.numerics.seeds import BatchedRng

# Beyond this magnitude the gradient vanishes, so a warm-started plan would stay saturated.
_LOGIT_LIMIT = 2.5
_INITIAL_STD = 0.3


class GradientSettings(ShortHorizonSettings):
    width_key = "restarts"
    depth_key = "max_steps"

    max_steps: Hashed[Count] = 10
    """Number of Adam steps per decision."""
    restarts: Hashed[Count] = 4
    """Number of plans optimised in parallel. The best is selected."""
    learning_rate: Hashed[Positive] = 0.15
    """Adam's learning rate for the action logits."""

    @property
    def plans_per_decision(self) -> int:
        return self.restarts * (self.max_steps + 1)


@register_planner("SGDHC", GradientSettings, block="gradient_hill_climb")
class Sgdhc(Planner[GradientSettings]):
    """Maximises the predicted return by gradient ascent on the action logits, with Adam."""

    uses_gradients, is_exportable = True, False

    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        import torch  # deferred: loading the config imports this module, and torch imports slowly

        settings = self.settings
        noise = batched_rng.normal(settings.restarts, settings.horizon, self.space.size)
        logits = shift_plans(planner_states, noise * _INITIAL_STD)
        proposed_logits = self.space.unsquash(
            model.propose_plans(settings.horizon, settings.restarts // 2)
        )
        logits[:, settings.restarts - proposed_logits.shape[1] :] = proposed_logits
        first_moment, second_moment = np.zeros_like(logits), np.zeros_like(logits)
        for step in range(1, settings.max_steps + 1):
            gradient = model.compute_gradients(logits, self.space.squash)
            if step == 1:  # makes Adam's epsilon relative to the scale of the rewards
                scale = np.abs(gradient).max(axis=(1, 2, 3), keepdims=True) + 1e-30
            direction = update_adam(gradient / scale, first_moment, second_moment, step)
            logits = (logits + settings.learning_rate * direction).clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)
        plans = self.space.project(self.space.squash(torch.from_numpy(logits)).numpy())
        best_plans, _ = select_top_k(plans, model.returns(plans), 1)
        return best_plans[:, 0], list(logits) if settings.is_shift_buffer else planner_states
