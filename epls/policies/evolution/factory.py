"""Prepares the training of any policy kind by an evolution strategy."""

import numpy as np

from epls.policies.evolution.history import write_history
from epls.policies.evolution.memory import check_population_memory
from epls.policies.evolution.task import EvolutionTask
from epls.policies.evolution.trainer import run_evolution
from epls.policies.evolution.trainer_state import EvolutionState
from epls.policies.training import PolicyTraining
from epls.tuning.strategies.registry import build_strategy
from epls.utility.config.settings import Settings
from epls.world_model.model import WorldModel


def prepare_evolution(
    task: EvolutionTask, basis: Settings | WorldModel, fingerprint: str, prior_frames: int = 0
) -> PolicyTraining:
    """Return a training run whose search starts at the zero vector.

    `prior_frames` counts the frames used before the first generation, to train a world model or for
    a warm start.
    """
    check_population_memory(task.settings, task.policy.size)
    initial_mean = np.zeros(task.policy.size)
    strategy = build_strategy(initial_mean, task.settings.strategy, task.seed)
    state = EvolutionState(
        strategy=strategy, best=initial_mean, round_start=initial_mean, frames=prior_frames
    )
    task.budget, task.cached_arrays = state, state.task_arrays
    return PolicyTraining(
        task.policy.game,
        basis,
        fingerprint,
        state,
        title="Evolving",
        unit="generation",
        step_count=task.settings.generations,
        run_steps=lambda: run_evolution(task, state),
        get_best_weights=lambda: task.compute_weights(state.best[None])[0],
        write_history=lambda directory: write_history(directory, state),
        check_budget=task.check_budget,
    )
