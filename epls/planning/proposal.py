"""The proposal policy without search: the baseline that measures the gain from planning."""

from typing import Any

from epls.planning.planner import Planner, PlanningModel, PlanResult
from epls.planning.registry import register_planner
from epls.utility.numerics.seeds import BatchedRng


@register_planner("PROPOSAL")
class Proposal(Planner[None]):
    """Returns the mode of the model's policy as a one-step plan."""

    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        return self.space.project(model.propose_plans(horizon=1, max_count=1)[:, 0]), planner_states
