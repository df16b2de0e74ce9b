"""An MLP policy on vector observations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epls.environment.components import GameComponents
from epls.policies.mlp.network import Mlp
from epls.policies.mlp.settings import MlpSettings
from epls.policies.policy import EvolvedPolicy
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.observations import MASK_KEY, VECTOR_KEY, Observation


@dataclass
class AgentState:
    weights: np.ndarray
    rng: np.random.Generator
    decision_count: int = 0


class MlpPolicy(EvolvedPolicy[AgentState]):
    """Runs an `Mlp` with separate weights and a separate noise stream for each episode."""

    def __init__(self, game: GameComponents, settings: MlpSettings, seed: int) -> None:
        self.game, self.seed = game, seed
        (vector_size,) = game.observation_adapter.spec[VECTOR_KEY].shape
        input_size = min(vector_size, settings.input_size or vector_size)
        self.network = Mlp(input_size, game.action_space, settings)
        self.size = self.network.size
        self.weights = np.zeros(self.size, np.float32)

    def create_noise_rng(self, episode_seed: int) -> np.random.Generator:
        return create_rng(self.seed, "policy", episode_seed)

    def begin_with_weights(self, weights: np.ndarray, episode_seed: int) -> AgentState:
        return AgentState(weights, self.create_noise_rng(episode_seed))

    def act(
        self,
        agent_states: Sequence[AgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        parameters = self.network.unpack_weights(
            np.array([agent_state.weights for agent_state in agent_states])
        )
        decision_counts = np.array([agent_state.decision_count for agent_state in agent_states])[
            :, None, None
        ]
        noise = self.network.sample_noise(
            BatchedRng([agent_state.rng for agent_state in agent_states])
        )
        for agent_state in agent_states:
            agent_state.decision_count += 1
        noise = None if noise is None else noise[:, None]
        mask = observations[MASK_KEY][:, None] if MASK_KEY in observations else None
        return self.network.compute_actions(
            parameters, observations[VECTOR_KEY][:, None], decision_counts, noise, mask
        )[:, 0]
