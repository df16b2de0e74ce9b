"""Measures an evaluation episode's `info` values, objective and constraint violations."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from epls.environment.info_values import InfoRecorder
from epls.environment.settings import MAX_INFO_KEYS
from epls.utility.numerics.expression import FormulaEvaluator, MissingValueError
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.task import COST_KEY, Task


def create_step_evaluator(variables: dict[str, Any]) -> FormulaEvaluator:
    """Return an evaluator of one step, whose `variables` are in the environment's own form."""
    return FormulaEvaluator(variables.__getitem__, (), np, partial(np.asarray, dtype=float))


class EpisodeMetrics:
    """Accumulates metrics over the decisions of one episode, from the environment's real values.

    A formula that reads what only the model predicts, such as a game's label, is not measured.
    """

    def __init__(self, task: Task, infos: InfoRecorder) -> None:
        self.task, self.infos = task, infos
        self._info_series: defaultdict[str, list[float]] = defaultdict(list)
        self._objective_values: list[float] = []
        self._flags: defaultdict[str, list[bool]] = defaultdict(list)

    def record_feasibility(self, is_feasible: bool) -> None:
        self._flags["infeasible_rate"].append(not is_feasible)

    def record_decision(self, observation: Any, command: Any, reward: float) -> None:
        """Record the decision that applied `command` and ended at `observation`."""
        for key, value in islice(self.infos.values.items(), MAX_INFO_KEYS):
            self._info_series[key].append(value)
        if not (task := self.task):
            return
        variables = {"observation": observation, "action": command, "reward": reward}
        evaluator = create_step_evaluator(variables | {"info": self.infos.values})
        with np.errstate(all="ignore"), suppress(MissingValueError):
            if task.objective:
                self._objective_values.append(float(evaluator.compute_values(task.objective)))
                if not np.isfinite(self._objective_values[-1]):
                    raise InputError(f'The objective "{task.objective}" is not finite.')
        with np.errstate(all="ignore"), suppress(MissingValueError):
            if task.is_constrained:
                holds = all((evaluator.compute_excesses(x) <= 0).all() for x in task.constraints)
                is_affordable = (
                    task.cost_budget is None or self.infos.total_cost <= task.cost_budget
                )
                self._flags["violation_rate"].append(not (holds and is_affordable))

    def summarize_metrics(self) -> dict[str, float]:
        metrics = {"objective": sum(self._objective_values)} if self._objective_values else {}
        metrics |= {name: fmean(self._flags[name]) for name in sorted(self._flags, reverse=True)}
        for key, values in self._info_series.items():
            if key == COST_KEY:
                metrics[f"info/{key}/sum"] = sum(values)
            else:
                metrics |= {f"info/{key}/mean": fmean(values), f"info/{key}/last": values[-1]}
        return metrics
