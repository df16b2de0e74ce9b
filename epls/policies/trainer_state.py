"""The trainer state common to all policy kinds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from epls.policies.step_budget import StepBudget
from epls.utility.numerics.statistics import summarize_scores


@dataclass(kw_only=True)
class TrainerState(StepBudget, ABC):
    """Training history, validation results and the best parameters so far."""

    best: np.ndarray
    """The parameter vector with the highest mean validation score."""
    history: list[dict[str, Any]] = field(default_factory=list)
    validations: list[dict[str, Any]] = field(default_factory=list)
    inputs: dict[str, Any] = field(default_factory=dict)
    """The settings of the run, by dotted key."""
    continuations: list[dict[str, Any]] = field(default_factory=list)
    """One record for each time that the run was continued under another budget."""
    seconds: float = 0.0

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @abstractmethod
    def get_metrics(self) -> dict[str, float]:
        """Return the metrics of the last step, for logging."""

    @abstractmethod
    def save(self, path: Path) -> None: ...

    @abstractmethod
    def restore_state(self, path: Path) -> None: ...

    @property
    def best_validation(self) -> dict[str, Any]:
        """The validation row with the highest mean score. Ties go to the latest row."""
        return max(reversed(self.validations), key=lambda row: row["mean"])

    def has_reached_score(self, score: float | None) -> bool:
        return (
            score is not None and bool(self.validations) and self.best_validation["mean"] >= score
        )

    def add_validation(
        self, row_fields: dict[str, Any], returns: list[float], vector: np.ndarray
    ) -> bool:
        """Append a validation row made of `row_fields` and the statistics of `returns`.

        If it is the best so far, copy `vector` to `best`. Return whether it is.
        """
        self.validations.append(
            row := {"iteration": len(self.validations), **row_fields} | summarize_scores(returns)
        )
        if is_best := self.best_validation is row:
            self.best = vector.copy()
        return is_best

    def get_records(self) -> dict[str, Any]:
        """Return the JSON-serializable fields that a checkpoint stores."""
        names = "history", "validations", "inputs", "continuations", "seconds"
        return {name: getattr(self, name) for name in (*names, "frames", "required_frames")}
