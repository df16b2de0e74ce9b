"""Scores an iteration's model on validation seeds."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from epls.environment.episode_runner import RolloutSettings
from epls.environment.frame_budget import FrameBudget
from epls.environment.rollout_runner import RolloutRunner
from epls.experiments.config import Config
from epls.experiments.factories import build_planning_agent
from epls.tests_custom.benchmark import summarize_metrics
from epls.utility.nn.curve_log import CurveLog
from epls.utility.numerics.seeds import derive_training_seeds
from epls.utility.numerics.statistics import format_summary, summarize_scores
from epls.utility.parallel.workers import Workers
from epls.utility.storage.curves import COLLECTED_SCORE_TAG, VALIDATION_TAG
from epls.utility.storage.episodes import EpisodeInfo, StoredEpisode
from epls.world_model.model import WorldModel

logger = logging.getLogger(__name__)


def find_best_iteration(rows: Sequence[Mapping[str, Any]]) -> int:
    """Return the iteration with the highest mean, or the latest of equals.

    A smaller `excess_violation_rate` comes first. A partial return is comparable with no other, so
    a model that has one replaces all before it, and any later model replaces it.
    """
    best_row = rows[0]
    for row in rows[1:]:
        rank, best_rank = ((-x.get("excess_violation_rate", 0), x["mean"]) for x in (row, best_row))
        if row.get("is_partial") or best_row.get("is_partial") or rank >= best_rank:
            best_row = row
    return int(best_row["iteration"])


def evaluate_iteration(
    config: Config,
    workers: Workers,
    log: CurveLog,
    model: WorldModel,
    start_time: float,
    max_frames: int | None,
    trial_count: int,
    latest_episodes: Sequence[StoredEpisode],
    **row_fields: Any,
) -> WorldModel:
    """Play up to `trial_count` episodes, and return `model` with the row added to its metadata.

    `start_time` is the `time.monotonic()` value at which the iteration began. An episode that
    `max_frames` cuts short counts only if it is the only one, and the row is then `is_partial`. So
    is an `is_collected` row, which without `test_trials` holds the returns of `latest_episodes`.
    """
    is_collected = bool(latest_episodes) and not config.iterative_trainer.test_trials
    trials: list[EpisodeInfo] = []
    partial_trials, frame_count = [episode.info for episode in latest_episodes], 0
    if not is_collected:
        trials, partial_trials, frame_count = _play_trials(
            config, workers, model, max_frames, max(trial_count, 1)
        )
    returns = [trial.score for trial in trials or partial_trials]
    frame_count += model.metadata.frames
    row: dict[str, Any] = {"iteration": len(model.metadata.iterations), "frames": frame_count}
    row |= row_fields | ({} if trials else {"is_partial": True})
    row |= {"is_collected": True} if is_collected else {}
    success_count = sum(bool(trial.verdict["is_success"]) for trial in trials)
    row |= {"is_solved": True} if 0 < success_count == config.iterative_trainer.test_trials else {}
    row |= summarize_scores(returns) | {
        "model": model.identity,
        "returns": returns,
        "seconds": time.monotonic() - start_time,
    }
    summary = f"validation score {format_summary(row)}"
    if (rate := summarize_metrics(trials or partial_trials).get("violation_rate")) is not None:
        row |= {
            "violation_rate": rate,
            "excess_violation_rate": config.planning.compute_excess_rate(rate),
        }
        summary += f", with violations in {rate:.2%} of decisions"
    if is_collected:
        summary = f"score in collection {format_summary(row)}"
    elif not trials:
        summary += ", in an episode that max_environment_steps cut short"
    if is_collected or trials:
        tag = COLLECTED_SCORE_TAG if is_collected else VALIDATION_TAG
        log.add_score(tag, frame_count, row["mean"])
    logger.info(f"Iteration {row['iteration']}, {frame_count:,} frames: {summary}.")
    metadata = replace(
        model.metadata, frames=frame_count, iterations=[*model.metadata.iterations, row]
    )
    return replace(model, metadata=metadata)


def _play_trials(
    config: Config, workers: Workers, model: WorldModel, max_frames: int | None, trial_count: int
) -> tuple[list[EpisodeInfo], list[EpisodeInfo], int]:
    """Return the whole episodes, those cut short by `max_frames`, and the frames."""
    config = config.apply_overrides({"planning.objective": None})
    settings, agent = config.iterative_trainer, build_planning_agent(config, model)
    core_limits = filter(None, (settings.fixed_cpu_cores, settings.max_test_threads))
    runner = RolloutRunner(workers, min(core_limits, default=None), batch_size=4)
    rollout_settings = RolloutSettings(config.entry.get_scenario(settings.test_scenario))
    if not rollout_settings.list_time_limits(agent.game):
        rollout_settings = replace(rollout_settings, max_decisions=settings.sequence_length)
    budget = FrameBudget(agent.game, rollout_settings, max_frames)
    (next_seed,) = derive_training_seeds(1, config.seed, "validation")
    trials: list[EpisodeInfo] = []
    partial_trials: list[EpisodeInfo] = []
    frame_count = 0
    while len(trials) < trial_count and not budget.is_exhausted:
        round_size, round_settings = budget.plan_round(trial_count - len(trials))
        seeds, next_seed = range(next_seed, next_seed + round_size), next_seed + round_size
        for episode in runner.play_episodes(agent.game, agent, seeds, round_settings):
            trial = episode.info
            budget.spend_frames(trial.frames_played)
            frame_count += trial.frames_played
            (partial_trials if budget.is_cut_short(trial) else trials).append(trial)
    return trials, partial_trials, frame_count
