"""A study's statistics. Every interval here is over training seeds, except those of single runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from epls.environment.registry import find_game_entry
from epls.experiments.multirun.records import Record
from epls.utility.numerics import aggregates
from epls.utility.numerics.statistics import summarize_scores
from epls.utility.storage.tables import Rows

STATISTICS = {
    "mean": aggregates.compute_mean,
    "median": aggregates.compute_median,
    "interquartile mean": aggregates.compute_interquartile_mean,
}
_MAX_PAIRED_VARIANTS = 6  # more are each compared with the first alone


@dataclass(frozen=True)
class StudySummary:
    """The `records` of all runs, each with its `variant` and `seed`."""

    records: Sequence[Record]
    score_ranges: Mapping[str, Sequence[float]]

    @cached_property
    def groups(self) -> dict[tuple[str, str], list[Record]]:
        """The records of each game and variant, one per seed."""
        groups: dict[tuple[str, str], list[Record]] = {}
        for record in self.records:
            groups.setdefault((record["game"], record["variant"]), []).append(record)
        return groups

    @cached_property
    def games(self) -> list[str]:
        return list(dict.fromkeys(record["game"] for record in self.records))

    @cached_property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(record["variant"] for record in self.records))

    @cached_property
    def ranges(self) -> dict[str, Sequence[float]]:
        """The scores that count as 0 and 1 in each game. Empty if the raw scores are comparable."""
        ranges = {}
        for game in self.games:
            means = [record["mean"] for record in self.records if record["game"] == game]
            observed_range = min(means), max(means) if np.ptp(means) else min(means) + 1
            benchmark_range = find_game_entry(game).find_score_range(game)
            ranges[game] = self.score_ranges.get(game) or benchmark_range or observed_range
        return dict(ranges) if len(set(map(tuple, ranges.values()))) > 1 else {}

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """The normalised scores (seeds, games) of each variant that ran on all games."""
        low, high = np.transpose([self.ranges.get(game, (0, 1)) for game in self.games])
        return {
            variant: (np.transpose([self._list_means(x, variant) for x in self.games]) - low)
            / (high - low)
            for variant in self.variants
            if all((game, variant) in self.groups for game in self.games)
        }

    def label_variant(self, variant: str) -> str:
        """Return the name with the aids of any of its runs, so that no figure omits them."""
        aids = (aid for x in self.records if x["variant"] == variant for aid in x["aids"])
        return f"{variant} ({text})" if (text := ", ".join(dict.fromkeys(aids))) else variant

    def list_run_rows(self) -> Rows:
        """Return one row per run, with the spread and the interval over its episodes."""
        return [
            {key: record[key] for key in ("game", "variant", "seed")}
            | {"episodes": len(record["returns"])}
            | _format_summary(record["returns"], "episodes")
            | {
                "proposal_alone": (returns := record["proposal_returns"])
                and float(np.mean(returns)),
                "success_rate": record["success_rate"],
                "training_steps": record["model"]["frames"],
                "ms_per_decision": record["ms_per_decision"],
                "aids": ", ".join(record["aids"]),
            }
            for record in self.records
        ]

    def list_score_rows(self) -> Rows:
        """Return one row per game and variant, with the spread and the interval over seeds."""
        return [
            {"game": game, "variant": variant, "seeds": len(records)}
            | _format_summary(self._list_means(game, variant), "seeds")
            | {"aids": ", ".join(records[0]["aids"])}
            | {f"published {name}": score for name, score in records[0]["published"].items()}
            for (game, variant), records in self.groups.items()
        ]

    @cached_property
    def aggregate_rows(self) -> Rows:
        return [
            {"variant": self.label_variant(variant), "statistic": name}
            | _estimate_statistic(statistic, scores)
            for variant, scores in self.scores.items()
            for name, statistic in STATISTICS.items()
        ]

    @cached_property
    def improvement_rows(self) -> Rows:
        """The probability that a later variant beats an earlier one."""
        pairs = list(combinations(self.scores, 2))
        return [
            {"variant": self.label_variant(variant), "other": self.label_variant(other)}
            | _estimate_statistic(
                aggregates.compute_improvement_probability, self.scores[variant], self.scores[other]
            )
            for other, variant in pairs[: len(self.scores) - 1]
            + (pairs[len(self.scores) - 1 :] if len(self.scores) <= _MAX_PAIRED_VARIANTS else [])
        ]

    def _list_means(self, game: str, variant: str) -> list[float]:
        return [record["mean"] for record in self.groups[game, variant]]


def _format_summary(values: Sequence[float], unit: str) -> dict[str, Any]:
    summary = summarize_scores(values)
    columns = {"mean": summary["mean"], f"std_over_{unit}": summary["std"]}
    return columns | _format_interval(summary["ci95"], unit)


def _estimate_statistic(statistic: aggregates.Statistic, *arrays: np.ndarray) -> dict[str, Any]:
    interval = aggregates.bootstrap_interval(statistic, *arrays)
    bounds = None if interval is None else interval.tolist()
    return {"value": float(statistic(*arrays))} | _format_interval(bounds, "seeds")


def _format_interval(bounds: Sequence[float] | None, unit: str) -> dict[str, Any]:
    low, high = bounds or (None, None)
    return {f"ci95_low_over_{unit}": low, f"ci95_high_over_{unit}": high}
