"""AttentionAgent (Tang et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epls.environment.agent import DecisionInfo
from epls.environment.components import GameComponents
from epls.policies.action_selection import mask_logits
from epls.policies.attention.network import AttentionNetwork
from epls.policies.attention.settings import AttentionSettings
from epls.policies.policy import EvolvedPolicy
from epls.utility.spaces.observations import IMAGE_KEY, MASK_KEY, Observation


@dataclass
class AgentState:
    weights: np.ndarray
    lstm_state: np.ndarray
    features: np.ndarray | None = None
    decision_info: DecisionInfo | None = None


class AttentionPolicy(EvolvedPolicy[AgentState]):
    """Ranks image patches by self-attention and feeds only the top positions to an LSTM."""

    def __init__(self, game: GameComponents, settings: AttentionSettings) -> None:
        self.game, self.network = game, AttentionNetwork(settings, game.action_space.size)
        self.size = self.network.size
        self.weights = np.zeros(self.size, np.float32)

    def begin_with_weights(self, weights: np.ndarray, episode_seed: int) -> AgentState:
        return AgentState(weights, np.zeros((2, self.network.settings.hidden_units), np.float32))

    def act(
        self,
        agent_states: Sequence[AgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        network = self.network
        parameters = network.unpack_weights(
            np.array([agent_state.weights for agent_state in agent_states])
        )
        importance = network.compute_importances(parameters["projections"], observations[IMAGE_KEY])
        features = network.compute_features(corners := network.select_top_corners(importance))
        lstm_states = network.step_lstm(
            parameters, features, np.array([agent_state.lstm_state for agent_state in agent_states])
        )
        outputs = network.compute_actions(parameters, lstm_states)
        actions = self.game.action_space.project(mask_logits(outputs, observations.get(MASK_KEY)))
        for env_index, boxes in enumerate(network.compute_boxes(corners)):
            agent_states[env_index].lstm_state, agent_states[env_index].features = (
                lstm_states[env_index],
                features[env_index],
            )
            agent_states[env_index].decision_info = DecisionInfo(
                actions[env_index, None], (), boxes, importance[env_index]
            )
        return actions

    def get_decision_info(self, agent_state: AgentState) -> DecisionInfo | None:
        return agent_state.decision_info
