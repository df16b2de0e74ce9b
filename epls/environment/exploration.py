"""Random agents and an action-noise wrapper, for collecting diverse training episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from epls.environment.agent import Agent, DecisionInfo
from epls.environment.settings import ExplorationSettings
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.actions import ActionSpace
from epls.utility.spaces.observations import MASK_KEY, Observation, remove_side_inputs

_CORRELATION = 0.75


class OrnsteinUhlenbeckNoise:
    """Temporally correlated Gaussian noise of unit variance: a stationary AR(1) process."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self.rng = rng
        self.value = rng.standard_normal(size)

    def sample(self) -> np.ndarray:
        """Advance the process by one decision and return its value, shaped (size,)."""
        innovation = self.rng.standard_normal(len(self.value))
        self.value = _CORRELATION * self.value + (1 - _CORRELATION**2) ** 0.5 * innovation
        return self.value


@dataclass
class RandomAgentState:
    """The per-episode state of `CorrelatedRandomAgent`."""

    rng: np.random.Generator
    noise: OrnsteinUhlenbeckNoise
    scale: float
    """In [0, 1). Sets the noise amplitude, or the mean duration of a discrete action."""
    action_indices: list[int]
    """The current choice in each one-hot block."""


@dataclass(frozen=True)
class CorrelatedRandomAgent(Agent[RandomAgentState]):
    """Samples temporally correlated actions, since independent ones would average out."""

    space: ActionSpace
    seed: int

    def begin(self, episode_seed: int) -> RandomAgentState:
        rng, size = create_rng(self.seed, "player", episode_seed), self.space.size
        noise, scale = OrnsteinUhlenbeckNoise(rng, size), rng.random()
        indices = [
            int(rng.integers(entries.start, entries.stop)) for entries in self.space.discrete_slices
        ]
        return RandomAgentState(rng, noise, scale, indices)

    def act(
        self,
        agent_states: Sequence[RandomAgentState],
        observations: Any,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        actions, slices = np.zeros((len(agent_states), self.space.size)), self.space.discrete_slices
        for state, action in zip(agent_states, actions, strict=True):
            if len(slices) < len(self.space.blocks):
                action[:] = state.noise.sample() * (0.3 + state.scale)
            for block_index, entries in enumerate(slices):
                if state.rng.random() < 0.1**state.scale:
                    new_index = state.rng.integers(entries.start, entries.stop)
                    state.action_indices[block_index] = int(new_index)
            action[state.action_indices] = np.inf
        return self.space.project(actions)


@dataclass(frozen=True)
class UniformRandomAgent(Agent[np.random.Generator]):
    """Samples each action independently and uniformly from the valid actions of `space`."""

    space: ActionSpace
    seed: int

    def begin(self, episode_seed: int) -> np.random.Generator:
        return create_rng(self.seed, "uniform", episode_seed)

    def act(
        self,
        agent_states: Sequence[np.random.Generator],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        return self.space.sample_valid(BatchedRng(agent_states), observations.get(MASK_KEY))


@dataclass(frozen=True)
class ExplorerAdapter(Agent[Any]):
    """Wraps a `Game.explorer`, which takes an array instead of a dict if there is only one."""

    explorer: Any

    def begin(self, episode_seed: int) -> Any:
        return self.explorer.begin(episode_seed)

    def act(
        self, agent_states: Sequence[Any], observations: Observation, previous_actions: np.ndarray
    ) -> np.ndarray:
        inputs: Any = remove_side_inputs(observations)
        if len(inputs) == 1:
            (inputs,) = inputs.values()
        return self.explorer.act(agent_states, inputs, previous_actions)


@dataclass
class ExploringAgentState:
    """The wrapped agent's state, the noise process, and the queued open-loop actions."""

    inner_state: Any
    rng: np.random.Generator
    noise: OrnsteinUhlenbeckNoise
    noise_std: float
    open_loop_actions: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class ExploringAgent(Agent[ExploringAgentState]):
    """Adds action noise with a per-episode standard deviation, and runs some plans open-loop.

    A closed-loop agent's actions are correlated with its future observations, so a model trained
    only on them would mistake that correlation for a causal effect. Open-loop segments remove the
    confounding.
    """

    agent: Agent[Any]
    space: ActionSpace
    settings: ExplorationSettings
    seed: int

    def begin(self, episode_seed: int) -> ExploringAgentState:
        rng = create_rng(self.seed, "noise", episode_seed)
        noise_std = rng.uniform(0, 2 * self.settings.noise)
        noise = OrnsteinUhlenbeckNoise(rng, self.space.size)
        return ExploringAgentState(self.agent.begin(episode_seed), rng, noise, noise_std)

    def act(
        self,
        agent_states: Sequence[ExploringAgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        inner_states = [state.inner_state for state in agent_states]
        actions = self.agent.act(inner_states, observations, previous_actions).copy()
        for state, action in zip(agent_states, actions, strict=True):
            if state.open_loop_actions:
                action[:] = state.open_loop_actions.pop(0)
            elif state.rng.random() < self.settings.open_loop_probability:
                decision_info = self.agent.get_decision_info(state.inner_state)
                state.open_loop_actions = list(decision_info.plan[1:]) if decision_info else []
        noise = np.array([state.noise_std * state.noise.sample() for state in agent_states])
        return self.space.perturb_actions(actions, noise)

    def get_decision_info(self, agent_state: ExploringAgentState) -> DecisionInfo | None:
        return self.agent.get_decision_info(agent_state.inner_state)
