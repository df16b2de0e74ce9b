"""The `planning` config block."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field

from epls.planning.registry import PLANNERS
from epls.planning.search_settings import SearchSettings
from epls.utility.config.settings import (
    UPPER_CASE,
    Hashed,
    NonNegative,
    NonNegativeInt,
    OneOf,
    Settings,
    Text,
    UnitInterval,
    add_blocks,
)
from epls.utility.numerics.expression import parse_bound, parse_formula
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.task import Task

PlannerName = Annotated[str, UPPER_CASE, OneOf(PLANNERS)]
Formula = Annotated[Text, AfterValidator(lambda text: parse_formula(text) and text)]
Bound = Annotated[Text, AfterValidator(lambda text: parse_bound(text) and text)]

NO_TASK: dict[str, Any] = {
    "planning.objective": None,
    "planning.constraints": [],
    "planning.cost_budget": None,
}
"""The overrides with which a planner maximises the game's own reward."""


class PlanningSettings(Settings):
    """Settings common to all planners. `build_planning_type` adds each planner's block."""

    planning_agent: Hashed[PlannerName] = "RHEA"
    """Name of the planner. Every planner except PROPOSAL and RANDOM has its own block below."""
    discount: Hashed[UnitInterval | None] = None
    """Discount factor per imagined step. Defaults to the model's `mdrnn.discount`."""
    is_terminal_value: Hashed[bool] = True
    """Add the value of a plan's final state to its return, if the model has critics."""
    proposals: Hashed[NonNegativeInt] = 8
    """Maximum number of plans from the model's policy, if it has one, that initialise a search."""
    is_plain_reward: Hashed[bool] = False
    """Maximise the predicted reward instead of the game's planning cost."""
    is_discretize_sampling: Hashed[bool] = False
    """Restrict continuous actions to the game's action grid."""
    data_penalty: Hashed[NonNegative | None] = None
    """The cost of an imagined step that is twice as far from the training data as held-out steps
    are, in units of a typical reward. By default 1 for a model that knows only a `dataset`, and
    otherwise 0."""
    objective: Hashed[Formula | None] = None
    """A formula of one step's `observation`, `action`, `reward` and `info`, whose sum the planner
    maximises instead of the reward. It needs no retraining."""
    constraints: Hashed[Annotated[list[Bound], Field(max_length=100)]] = []
    """Inequalities between such formulas, which must hold at every step."""
    cost_budget: Hashed[NonNegative | None] = None
    """The maximum sum of `info["cost"]` over an episode."""
    refit_rounds: Hashed[Annotated[int, Field(ge=1, le=1_000_000)]] = 250
    """With an objective or constraints, the number of batches of imagined rollouts on which the
    critics and the policy are refitted."""
    tail_length: Hashed[Annotated[int, Field(ge=0, le=100)]] = 8
    """With an objective or constraints, the number of imagined steps for which the refitted policy
    continues each plan, before the refitted critics value it."""
    margin_quantile: Hashed[UnitInterval] = 0.99
    """Each bound is tightened by this quantile of the model's error on held-out episodes. 0 applies
    the bounds as they are."""
    max_violation_rate: Hashed[UnitInterval] = 0.01
    """The fraction of steps that may violate the constraints before tuning, or the choice of the
    best iteration, prefers a candidate that violates fewer, whatever its score."""

    @property
    def task(self) -> Task:
        return Task(self.objective, tuple(self.constraints), self.cost_budget)

    def compute_excess_rate(self, violation_rate: float | None) -> float:
        """Return by how much `violation_rate` exceeds `max_violation_rate`, or 0."""
        return max((violation_rate or 0.0) - self.max_violation_rate, 0.0)

    @property
    def search(self) -> SearchSettings | None:
        """The selected planner's settings, or None if it has no block."""
        entry = PLANNERS[self.planning_agent]
        return getattr(self, entry.block) if entry.settings_class else None

    def select_planner(self, name: str, budget: int) -> Self:
        """Return a copy that selects planner `name`, scaled to `budget` model steps per decision.

        `proposals` is set to 0, since proposals cost model steps that the budget does not count.
        """
        settings = self.model_copy(update={"planning_agent": name, "proposals": 0})
        if settings.search is None:
            return settings
        return settings.model_copy(
            update={PLANNERS[name].block: settings.search.fit_budget(budget)}
        )


def build_planning_type() -> type[PlanningSettings]:
    """Return `PlanningSettings` extended with the settings block of each registered planner."""
    blocks = {
        entry.block: entry.settings_class for entry in PLANNERS.values() if entry.settings_class
    }
    for key in blocks:
        if key in PlanningSettings.model_fields or hasattr(PlanningSettings, key):
            raise InputError(
                f'A planner needs a new name: block="{key}" is reserved under planning.'
            )
    return add_blocks(PlanningSettings, blocks)
