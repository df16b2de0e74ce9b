"""Builds the planner that `planning.planning_agent` selects."""

from typing import Any

from epls.planning.planner import Planner
from epls.planning.registry import PLANNERS
from epls.planning.settings import PlanningSettings
from epls.tuning.genetic import GeneticOperators
from epls.tuning.settings import EvolutionSettings
from epls.utility.spaces.actions import ActionSpace


def build_planner(
    settings: PlanningSettings, evolution: EvolutionSettings, space: ActionSpace
) -> Planner[Any]:
    """Return the selected planner, restricted to the action grid if `is_discretize_sampling`."""
    if settings.is_discretize_sampling:
        space = space.discretize()
    planner_class = PLANNERS[settings.planning_agent].planner_class
    return planner_class(settings.search, GeneticOperators(evolution, space))
