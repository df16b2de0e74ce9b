"""The random baseline for planner comparisons."""

from typing import Any

from epls.planning.planner import Planner, PlanningModel, PlanResult
from epls.planning.registry import register_planner
from epls.utility.numerics.seeds import BatchedRng


@register_planner("RANDOM")
class RandomAction(Planner[None]):
    """Returns one uniformly random action as a one-step plan."""

    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        return self.space.sample(batched_rng, 1), planner_states
