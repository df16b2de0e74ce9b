"""The trainer-independent interface to a policy's training run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epls.environment.components import GameComponents
from epls.policies.trainer_state import TrainerState
from epls.utility.config.settings import Settings
from epls.world_model.model import WorldModel

HISTORY_PLOT = "policy_history.png"


@dataclass(frozen=True)
class PolicyTraining:
    """A prepared training run: its state, and callbacks that advance it and export its results."""

    game: GameComponents
    basis: Settings | WorldModel
    fingerprint: str
    state: TrainerState
    title: str
    unit: str
    """The name of one step, "generation" or "round". It is a key of every validation row."""
    step_count: int
    run_steps: Callable[[], Iterator[None]]
    """Yields after each step, when `state` is consistent and can be checkpointed."""
    get_best_weights: Callable[[], np.ndarray]
    write_history: Callable[[Path], None]
    check_budget: Callable[[], None]
    """Raises `BudgetError` if `state.max_frames` is too small for one step and its validation."""
