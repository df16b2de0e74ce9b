"""The agent interface, implemented by planners, policies, explorers and replays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from epls.utility.spaces.observations import Observation


@dataclass(frozen=True)
class DecisionInfo:
    """Diagnostics of one decision."""

    plan: np.ndarray
    """The selected action sequence: (horizon, action_size)."""
    generations: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    """The candidate plans and their fitness values, for each iteration of the search."""
    focus: np.ndarray | None = None
    """Attended boxes (n, 4) by descending importance: left, top, right and bottom, in [0, 1]."""
    importance: np.ndarray | None = None
    """The attention weight of each position: (rows, columns)."""
    is_feasible: bool | None = None
    """Whether the plan is predicted to satisfy the constraints. None if there are none."""


class Opponent(Protocol):
    """An agent that an environment runs as the other side. `NativeAgent` implements it."""

    def fork_episode(self, seed: int | None) -> Self: ...

    def act(self, observation: Any, *, reward: Any = None) -> Any: ...


class Agent[AgentState](ABC):
    """Acts for a batch of episodes in lockstep. All per-episode data is in an `AgentState`."""

    @abstractmethod
    def begin(self, episode_seed: int) -> AgentState:
        """Return the initial agent state of a new episode."""

    @abstractmethod
    def act(
        self,
        agent_states: Sequence[AgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        """Return actions (episodes, action_size), and update `agent_states` in place.

        `observations` is a batch with one row per episode. `previous_actions` are the executed
        actions, which exploration or a user may have overridden. They are zero at the start of an
        episode.
        """

    def get_decision_info(self, agent_state: AgentState) -> DecisionInfo | None:
        """Return the diagnostics of the last decision, if the agent has any."""
        return None
