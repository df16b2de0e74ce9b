"""The stage that evaluates planners on the same seeds, at equal budgets of model steps."""

from epls.experiments.config import Config
from epls.experiments.resources import check_agent_memory, check_search_limits, get_test_batches
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.errors import InputError


def validate_config(config: Config) -> None:
    """Check that each planner fits the smallest budget, and the limits at the largest."""
    check_agent_memory(config)
    budgets = config.planner_comparison.budgets
    for planner in dict.fromkeys(config.planner_comparison.planners):
        smallest_search = config.planning.select_planner(planner, min(budgets)).search
        if smallest_search and smallest_search.steps_per_decision > min(budgets):
            raise InputError(
                f"planner_comparison.budgets: {planner} needs at least "
                f"{smallest_search.steps_per_decision} steps with these settings, "
                f"not {min(budgets)}."
            )
        largest_planning = config.planning.select_planner(planner, max(budgets))
        check_search_limits(
            config.model_copy(update={"planning": largest_planning}),
            get_test_batches(config),
            "planner_comparison.budgets",
        )


STAGE = Stage(
    "compare_planners",
    flag="is_compare_planners",
    function="epls.experiments.studies.comparison:compare_planners",
    inputs=lambda config: [Artifact.WORLD_MODEL],
    validate_config=validate_config,
    is_open_ended=lambda config: True,
)
