"""Base classes of planner settings, which can be scaled to a budget of model steps."""

from abc import abstractmethod
from bisect import bisect_right
from typing import Annotated, ClassVar, Self

from pydantic import Field

from epls.utility.config.settings import Count, Hashed, Settings

PopulationSize = Annotated[int, Field(ge=2)]


class SearchSettings(Settings):
    """Settings of a search with a width (parallel plans) and a depth (sequential iterations).

    `width_key` and `depth_key` name the fields that hold them.
    """

    width_key: ClassVar[str]
    depth_key: ClassVar[str]
    min_width: ClassVar[int] = 1
    has_quadratic_memory: ClassVar[bool] = False
    """Whether memory use is quadratic in the width, as it is for parent selection."""

    @property
    @abstractmethod
    def plans_per_decision(self) -> int: ...

    @property
    @abstractmethod
    def steps_per_plan(self) -> int: ...

    @property
    def steps_per_decision(self) -> int:
        """The budget: the maximum number of model steps per decision."""
        return self.plans_per_decision * self.steps_per_plan

    @property
    def plans_per_batch(self) -> int:
        """The number of plans that the model evaluates at once, per episode."""
        width: int = getattr(self, self.width_key)
        return width

    @property
    def sequential_steps(self) -> int:
        """The number of model steps per decision that cannot run in parallel."""
        depth: int = getattr(self, getattr(self, "depth_key", ""), 1)
        return max(depth, 1) * self.steps_per_plan

    def list_size_keys(self) -> list[str]:
        """Return the integer fields that exceed their defaults, or else the width's field."""
        size_keys = [
            name
            for name, field in type(self).model_fields.items()
            if type(field.default) is int and (getattr(self, name) or 0) > field.default
        ]
        return size_keys or [self.width_key]

    def fit_budget(self, budget: int) -> Self:
        """Return a copy whose `steps_per_decision` fits `budget`.

        The depth scales with the square root of the budget ratio, and the width is then the largest
        that fits. The result exceeds `budget` only if the smallest search does.
        """
        scale = (budget / self.steps_per_decision) ** 0.5
        depth = 1 + bisect_right(
            range(2, round(getattr(self, self.depth_key) * scale) + 1),
            budget,
            key=lambda depth: self._copy_with_size(self.min_width, depth).steps_per_decision,
        )
        min_steps = self._copy_with_size(self.min_width, depth).steps_per_decision
        steps_per_width = (
            self._copy_with_size(self.min_width + 1, depth).steps_per_decision - min_steps
        )
        return self._copy_with_size(
            self.min_width + max(budget - min_steps, 0) // steps_per_width, depth
        )

    def _copy_with_size(self, width: int, depth: int) -> Self:
        return self.model_copy(update={self.width_key: width, self.depth_key: depth})


class HorizonSettings(SearchSettings):
    """Settings of a planner whose plans have a fixed horizon."""

    horizon: Hashed[Count] = 8
    """Length of a plan, in decisions."""
    is_shift_buffer: Hashed[bool] = True
    """Warm-start the search from the previous decision's plans, shifted by one step."""

    @property
    def steps_per_plan(self) -> int:
        return self.horizon


class ShortHorizonSettings(HorizonSettings):
    """The built-in planners' settings, whose plans are as long as a default training window."""

    horizon: Hashed[Count] = 3
    """Length of a plan, in decisions."""
