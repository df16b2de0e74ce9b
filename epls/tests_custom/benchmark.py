"""Evaluates any agent on a scenario, and stores every trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.environment.episode_runner import RolloutSettings
from epls.environment.rollout_runner import RolloutRunner
from epls.utility.numerics.statistics import summarize_scores
from epls.utility.storage.episodes import EpisodeInfo


def get_trial_path(directory: Path, seed: int) -> Path:
    return directory / "trials" / f"{seed}.npz"


@dataclass(frozen=True)
class Benchmark:
    """An evaluation protocol: one trial (episode) per seed, under fixed rollout settings."""

    runner: RolloutRunner
    rollout_settings: RolloutSettings
    seeds: Sequence[int]

    def score(
        self, game: GameComponents, agent: Agent[Any], directory: Path, title: str
    ) -> dict[str, Any]:
        """Run the trials that are missing from `directory`, and summarize all trials."""
        trials = self.runner.store_episodes(
            game,
            agent,
            self.seeds,
            self.rollout_settings,
            lambda seed: get_trial_path(directory, seed),
            title,
        )
        return summarize_trials([trial.info for trial in trials])


def summarize_trials(trials: Sequence[EpisodeInfo]) -> dict[str, Any]:
    """Return aggregate statistics, and per-trial lists in the order of `trials`."""
    returns = [trial.score for trial in trials]
    seconds = sum(trial.seconds_deciding for trial in trials)
    kinds = (
        {"kinds": [trial.verdict["kind"] for trial in trials]}
        if "kind" in trials[0].verdict
        else {}
    )
    return (
        summarize_scores(returns)
        | kinds
        | summarize_metrics(trials)
        | {
            "trials": len(trials),
            "success_rate": _compute_optional_mean(
                [trial.verdict["is_success"] for trial in trials]
            ),
            "coverage": _compute_optional_mean([trial.verdict["coverage"] for trial in trials]),
            "ms_per_decision": 1000 * seconds / sum(trial.decisions for trial in trials),
            "seeds": [trial.seed for trial in trials],
            "returns": returns,
            "lengths": [trial.frames_played for trial in trials],
            "successes": [trial.verdict["is_success"] for trial in trials],
            "coverages": [trial.verdict["coverage"] for trial in trials],
            "endings": [trial.verdict["ending"] for trial in trials],
        }
    )


def summarize_metrics(trials: Sequence[EpisodeInfo]) -> dict[str, Any]:
    """Return each metric's summary and per-trial values, and the violation rate of all decisions.

    A trial that lacks a metric has the value None.
    """
    metrics, result = {}, {}
    for name in dict.fromkeys(name for trial in trials for name in trial.metrics):
        values = [trial.metrics.get(name) for trial in trials]
        metrics[name] = summarize_scores([x for x in values if x is not None]) | {"values": values}
        if name == "violation_rate" and None not in values:
            result[name] = float(
                np.average(np.array(values), weights=[x.decisions for x in trials])
            )
    return result | ({"metrics": metrics} if metrics else {})


def _compute_optional_mean(values: list[Any]) -> float | None:
    return None if None in values else float(np.mean(values))


def format_trial_rows(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Convert the per-trial lists of `result` to one table row per trial."""
    columns = {
        "seed": "seeds",
        "return": "returns",
        "frames": "lengths",
        "success": "successes",
        "coverage": "coverages",
        "ending": "endings",
    } | ({"kind": "kinds"} if "kinds" in result else {})
    values = {name: result[key] for name, key in columns.items()}
    values |= {name: metric["values"] for name, metric in result.get("metrics", {}).items()}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def compute_paired_difference(
    result: dict[str, Any], baseline_result: dict[str, Any]
) -> dict[str, Any]:
    """Summarize the per-seed returns of `result` minus those of `baseline_result`."""
    return summarize_scores(np.subtract(result["returns"], baseline_result["returns"]).tolist())


def summarize_by_kind(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the success rate per trial kind, and that of random play if it was evaluated."""
    kinds, rows = np.array(result["kinds"]), []
    results_by_column = {"success_rate": result, "random_success_rate": result.get("random_play")}
    for kind in np.unique(kinds).tolist():
        rates = {
            column: float(np.mean(agent_result["successes"], where=kinds == kind))
            for column, agent_result in results_by_column.items()
            if agent_result
        }
        rows.append({"kind": kind, "trials": int((kinds == kind).sum()), **rates})
    return rows
