"""Inference with a V-trace network on a multi-agent game."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from epls.environment.agent import DecisionInfo
from epls.environment.components import GameComponents
from epls.environment.multi_agent_game import create_player_simulator
from epls.policies.policy import Policy
from epls.policies.vtrace.member import NetworkFactory, create_network
from epls.policies.vtrace.network import Inputs
from epls.utility.nn.devices import use_one_thread
from epls.utility.nn.sampling import sample_categorical
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import REWARD_KEY, VIEWS_KEY, Observation


@dataclass
class AgentState:
    rng: np.random.Generator
    state: np.ndarray
    is_first: bool = True
    decision_info: DecisionInfo | None = None


class NetworkPolicy(Policy[AgentState]):
    """Controls one team. Its players share the network and have separate recurrent states."""

    def __init__(
        self, game: GameComponents, network_factory: NetworkFactory, temperature: float, seed: int
    ) -> None:
        self.game, self.temperature, self.seed = game, temperature, seed
        self.network_factory, self.network = network_factory, create_network(network_factory)
        self.team_size = create_player_simulator(game).team_size
        self.size = len(self.weights)

    @property
    def weights(self) -> np.ndarray:
        return self.network.to_vector()

    @weights.setter
    def weights(self, vector: np.ndarray) -> None:
        self.network.load_vector(vector)

    def begin(self, episode_seed: int) -> AgentState:
        state = np.zeros((self.team_size, self.network.state_size), np.float32)
        return AgentState(create_rng(self.seed, "policy", episode_seed), state)

    def act(
        self,
        agent_states: Sequence[AgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        batched_rng, player_count = (
            BatchedRng([agent_state.rng for agent_state in agent_states]),
            len(agent_states) * self.team_size,
        )
        input_arrays = (
            observations[VIEWS_KEY].reshape(player_count, *observations[VIEWS_KEY].shape[2:]),
            previous_actions.reshape(player_count, -1).argmax(axis=1),
            np.repeat([agent_state.is_first for agent_state in agent_states], self.team_size),
            np.concatenate(batched_rng.normal(self.team_size, self.network.noise_size)),
            np.repeat(self._get_rewards(agent_states, observations), self.team_size),
        )
        with use_one_thread(), torch.inference_mode():
            state = torch.from_numpy(
                np.concatenate([agent_state.state for agent_state in agent_states])
            )
            outputs = self.network(
                Inputs(*(torch.from_numpy(array[None]) for array in input_arrays)), state
            )
            logits, attention_maps = outputs.logits[0], self.network.compute_attention_maps(outputs)
            uniform_samples = torch.from_numpy(
                batched_rng.uniform(self.team_size, logits.shape[1])
            ).flatten(0, 1)
            action_indices = sample_categorical(logits, uniform_samples, self.temperature).numpy()
        actions = np.eye(logits.shape[1], dtype=np.float32)[action_indices].reshape(
            len(agent_states), -1
        )
        states = np.split(outputs.state.numpy(), len(agent_states))
        for env_index, agent_state in enumerate(agent_states):
            agent_state.state, agent_state.is_first = states[env_index], False
            if attention_maps is not None:
                importance = attention_maps[env_index * self.team_size].numpy()
                agent_state.decision_info = DecisionInfo(
                    actions[env_index, None], importance=importance
                )
        return actions

    def _get_rewards(self, agent_states: Sequence[AgentState], observations: Observation) -> Any:
        """Return the previous rewards (episodes,), or zeros if the network ignores them."""
        is_needed = [self.network.has_reward_input and not x.is_first for x in agent_states]
        rewards = np.where(is_needed, observations.get(REWARD_KEY, np.nan), 0).astype(np.float32)
        if not np.isfinite(rewards).all():
            raise InputError(
                "This agent has policy.ftw.is_reward_input, so act needs reward: the previous "
                "step's reward."
            )
        return rewards

    def get_decision_info(self, agent_state: AgentState) -> DecisionInfo | None:
        return agent_state.decision_info
