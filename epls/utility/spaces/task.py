"""What a user asks of an agent at run time, beside or instead of the environment's reward."""

from dataclasses import dataclass

COST_KEY = "cost"
"""The `info` key whose sum over an episode a budget limits, as in Safety-Gymnasium."""


@dataclass(frozen=True)
class Task:
    """The formulas of an objective and of constraints, and a budget on `info["cost"]`."""

    objective: str | None = None
    constraints: tuple[str, ...] = ()
    cost_budget: float | None = None

    @property
    def is_constrained(self) -> bool:
        return bool(self.constraints) or self.cost_budget is not None

    def __bool__(self) -> bool:
        return self.objective is not None or self.is_constrained

    def __str__(self) -> str:
        budget = [] if self.cost_budget is None else [f"total cost <= {self.cost_budget:g}"]
        bounds = " and ".join([*self.constraints, *budget])
        return (self.objective or "reward") + (bounds and f", subject to {bounds}")
