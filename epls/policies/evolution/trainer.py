"""The ask-evaluate-tell training loop shared by all evolution strategies and evolved policies."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from epls.policies.evolution.task import GENERATION_SUBJECT, EvolutionTask
from epls.policies.evolution.trainer_state import EvolutionState
from epls.policies.step_budget import BudgetError


def is_finished(task: EvolutionTask, trainer_state: EvolutionState) -> bool:
    """Return whether `target_score` is reached, or all generations and a validation have run."""
    is_budget_exhausted = trainer_state.strategy.generation >= task.settings.generations
    return trainer_state.has_reached_score(task.settings.target_score) or (
        is_budget_exhausted and bool(trainer_state.validations)
    )


def run_evolution(task: EvolutionTask, trainer_state: EvolutionState) -> Iterator[None]:
    """Train, yielding after each generation, when `trainer_state` can be checkpointed.

    If the step budget does not cover the next generation and a validation, validate and stop.
    """
    strategy, settings = trainer_state.strategy, task.settings
    prepared_generation, start_time = None, time.monotonic() - trainer_state.seconds
    while not is_finished(task, trainer_state):
        round_start = (
            trainer_state.validations[-1]["generation"] if trainer_state.validations else 0
        )
        try:
            if prepared_generation != round_start:
                _prepare_round(task, trainer_state, round_start)
                prepared_generation = round_start
            row = _run_generation(task, trainer_state)
        except BudgetError:
            trainer_state.is_binding = True
            if strategy.generation > round_start and trainer_state.can_afford(
                task.validation_frames
            ):
                _run_validation(task, trainer_state, start_time)
                yield
            if not trainer_state.validations:
                raise
            return
        is_last = strategy.generation >= settings.generations
        if strategy.generation % settings.validate_every == 0 or is_last:
            _run_validation(task, trainer_state, start_time)
        trainer_state.seconds = time.monotonic() - start_time
        trainer_state.history.append(_get_counters(trainer_state, start_time) | row)
        yield


def _prepare_round(task: EvolutionTask, trainer_state: EvolutionState, round_start: int) -> None:
    previous_frames = trainer_state.frames
    frames = task.prepare_round(round_start, trainer_state.round_start)
    if trainer_state.max_frames is None:
        # Without a limit, the episodes that a resumed run repeats count only once.
        trainer_state.frames = previous_frames + frames * (trainer_state.steps == round_start)


def _run_generation(task: EvolutionTask, trainer_state: EvolutionState) -> dict[str, Any]:
    """Run one ask-evaluate-tell generation and return its metrics."""
    strategy, settings, frame_limit = (
        trainer_state.strategy,
        task.settings,
        task.settings.max_frames,
    )
    if settings.is_capping_episodes and trainer_state.history:
        frame_limit = min(
            frame_limit, round(2 * trainer_state.history[-1]["length_mean"]) or frame_limit
        )
    trainer_state.reserve_frames(
        task.get_generation_frames(strategy.generation, frame_limit),
        GENERATION_SUBJECT,
        task.validation_frames,
    )
    returns, frames = task.evaluate_generation(strategy.generation, strategy.ask(), frame_limit)
    fitness = (returns + settings.survival_bonus * frames).mean(axis=1)
    strategy.tell(fitness)
    trainer_state.spend_frames(int(frames.sum()))
    row = {
        f"fitness_{statistic.__name__}": statistic(fitness)
        for statistic in (np.mean, np.min, np.max, np.std)
    }
    row |= {"sigma": strategy.result().sigma, "length_mean": frames.mean()}
    return {name: float(value) for name, value in row.items()} | {"length_max": int(frames.max())}


def _run_validation(task: EvolutionTask, trainer_state: EvolutionState, start_time: float) -> None:
    strategy = trainer_state.strategy
    trainer_state.reserve_frames(task.validation_frames, "a validation (policy.validation_trials)")
    returns, frames = task.validate(strategy.mean)
    trainer_state.spend_frames(int(frames.sum()))
    is_best = trainer_state.add_validation(
        _get_counters(trainer_state, start_time), returns[0].tolist(), strategy.mean
    )
    if not is_best and task.settings.is_returning_to_best:
        strategy.move_to(trainer_state.best)
    trainer_state.round_start = strategy.mean.copy()


def _get_counters(trainer_state: EvolutionState, start_time: float) -> dict[str, Any]:
    generation, seconds = trainer_state.strategy.generation, time.monotonic() - start_time
    return {"generation": generation, "frames": trainer_state.frames, "seconds": seconds}
