"""Base classes of agents that are parameterized by one flat weight vector."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from epls.environment.agent import Agent
from epls.environment.components import GameComponents

if TYPE_CHECKING:  # workers that play an MLP need no torch
    from epls.world_model.inference import InferenceModel


class Policy[AgentState](Agent[AgentState]):
    """An agent parameterized by `weights`, shaped (size,)."""

    game: GameComponents
    size: int
    weights: np.ndarray
    model: InferenceModel | None = None


class EvolvedPolicy[AgentState](Policy[AgentState]):
    """A policy whose weights are part of the agent state, so one batch can run a population."""

    @abstractmethod
    def begin_with_weights(self, weights: np.ndarray, episode_seed: int) -> AgentState:
        """Return the initial agent state of an episode that uses `weights`, shaped (size,)."""

    def begin(self, episode_seed: int) -> AgentState:
        return self.begin_with_weights(self.weights, episode_seed)
