"""The World Models controller (Ha and Schmidhuber 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from epls.environment.components import GameComponents
from epls.mdrnn.network import State
from epls.policies.policy import EvolvedPolicy
from epls.utility.nn.devices import use_one_thread
from epls.utility.spaces.actions import ActionSpace
from epls.utility.spaces.observations import MASK_KEY, Observation
from epls.world_model.inference import History, InferenceModel


@dataclass
class AgentState:
    weights: np.ndarray
    history: History = field(default_factory=History)


def compute_actions(
    space: ActionSpace, weights: Tensor, state: State, mask: np.ndarray | None = None
) -> Tensor:
    """Return one action per row of `state`, shaped (n * k, action_size).

    Row i of `weights`, shaped (n, size), is applied to the i-th group of k consecutive states.
    `mask`, which has the result's shape, marks the valid discrete choices.
    """
    layers = weights.view(len(weights), -1, space.size)
    features = state.features.float().unflatten(0, (len(weights), -1))
    logits = torch.baddbmm(layers[:, -1:], features, layers[:, :-1]).flatten(0, 1)
    actions = space.squash(logits)
    if mask is not None:
        logits = logits.masked_fill(torch.from_numpy(~mask).to(logits.device), -torch.inf)
    for entries in space.discrete_slices:
        choices = logits[:, entries]
        actions[:, entries] = torch.nn.functional.one_hot(choices.argmax(dim=1), choices.shape[1])
    return actions


class Controller(EvolvedPolicy[AgentState]):
    """One linear layer on a world model's latent vector and recurrent state."""

    model: InferenceModel

    def __init__(self, game: GameComponents, model: InferenceModel) -> None:
        self.game, self.model = game, model
        feature_count = model.mdrnn.feature_size
        self.size = (feature_count + 1) * game.action_space.size
        self.weights = np.zeros(self.size, np.float32)

    def begin_with_weights(self, weights: np.ndarray, episode_seed: int) -> AgentState:
        return AgentState(weights)

    def act(
        self,
        agent_states: Sequence[AgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        with use_one_thread(), torch.inference_mode():
            histories = [agent_state.history for agent_state in agent_states]
            state = self.model.observe(histories, self.model.encode(observations), previous_actions)
            weights = self.model.to_tensor(
                np.array([agent_state.weights for agent_state in agent_states])
            )
            mask = observations.get(MASK_KEY)
            return compute_actions(self.game.action_space, weights, state, mask).cpu().numpy()
