"""The type of a game's planning cost, which the critic and the planner's objective share."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

type PlanningCost = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps rewards, labels and actions, each (horizon, plans, ...), to rewards (horizon, plans)."""
