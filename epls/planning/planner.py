"""The planner base class and the model interface that it uses. Planners maximise return."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from epls.tuning.genetic import GeneticOperators
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.spaces.actions import ActionSpace

if TYPE_CHECKING:
    from torch import Tensor

PlanResult = tuple[np.ndarray, list[Any]]


class PlanningModel(Protocol):
    """Predicts the returns of plans from the current state of each episode in a batch."""

    def returns(self, plans: np.ndarray) -> np.ndarray:
        """Map plans (episodes, candidates, horizon, action) to returns (episodes, candidates)."""

    def compute_gradients(
        self, logits: np.ndarray, squash: Callable[[Tensor], Tensor]
    ) -> np.ndarray:
        """Return the gradient of the returns of plans `squash(logits)`, shaped like `logits`."""

    def propose_plans(self, horizon: int, max_count: int) -> np.ndarray:
        """Return plans (episodes, count, horizon, action) from the model's policy.

        `count` is at most `max_count`, and 0 if the model has no policy.
        """


@dataclass(frozen=True)
class Planner[PlannerSettings](ABC):
    """A trajectory optimiser for a batch of episodes. Subclasses implement `plan`."""

    settings: PlannerSettings
    operators: GeneticOperators
    uses_gradients: ClassVar[bool] = False
    """Whether it calls `compute_gradients`, and so needs a differentiable objective."""
    is_exportable: ClassVar[bool] = True
    """Whether `plan` runs the same array operations at every decision."""

    @property
    def space(self) -> ActionSpace:
        return self.operators.space

    @abstractmethod
    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        """Return the best plans (episodes, horizon, action) and each episode's next planner state.

        An entry of `planner_states` is None at its episode's first decision.
        """

    def with_proposals(self, plans: np.ndarray, model: PlanningModel) -> np.ndarray:
        """Overwrite up to the last half of the candidates in `plans` with the policy's plans."""
        proposed_plans = model.propose_plans(plans.shape[2], max_count=plans.shape[1] // 2)
        plans[:, plans.shape[1] - proposed_plans.shape[1] :] = self.space.project(proposed_plans)
        return plans


def shift_plans(planner_states: list[np.ndarray | None], initial_plans: np.ndarray) -> np.ndarray:
    """Return a warm-started copy of `initial_plans` (episodes, candidates, horizon, action).

    Each episode's previous plans, if any, are shifted by one step and replace all but the last
    step. In an exported graph, NaN stands for none.
    """
    shifted_plans = np.stack(
        [
            plans if previous is None else np.concatenate([previous[:, 1:], plans[:, -1:]], axis=1)
            for plans, previous in zip(initial_plans, planner_states, strict=True)
        ]
    )
    return np.where(np.isnan(shifted_plans), initial_plans, shifted_plans)
