"""Closed-loop rollouts inside the world model."""

import numpy as np
import torch
from torch import Tensor

from epls.mdrnn.network import Outcome, State
from epls.utility.spaces.observations import Observation, index_observations, stack_observations
from epls.utility.spaces.task import COST_KEY
from epls.world_model.inference import InferenceModel, Sampling, shift_context

# Sampling noise accumulates until the decoded image degrades. Each latent is interpolated with this
# weight towards the encoding of its decoded image; 1 would also erase newly sampled content.
_REENCODING_WEIGHT = 0.4


class DreamBatch:
    """A batch of imagined episodes.

    Each step rebuilds the recurrent state from the latest imagined latents, as an agent does from
    real ones.
    """

    def __init__(self, model: InferenceModel, contexts: Tensor, sampling: Sampling | None) -> None:
        """`contexts` are shaped (dreams, context_frames, latent + action)."""
        self.model, self.sampling = model, sampling
        self._contexts = contexts
        self._state: State | None = None

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = self.model.burn_in_state(self._contexts)
        return self._state

    def step(self, actions: Tensor, is_reencoded: bool = False) -> tuple[State, Outcome]:
        """Apply `actions` (dreams, action); return the next state and outcomes (1, dreams, ...).

        With `is_reencoded`, the latent appended to the context is interpolated towards the encoding
        of its decoded image.
        """
        (next_state,), outcome = self.model.imagine(
            self.state, actions[:, None, None], self.sampling
        )
        latents = next_state.latent.float()
        if is_reencoded:
            latents = latents.lerp(
                self.model.encode(self.model.decode(latents)), _REENCODING_WEIGHT
            )
        self._contexts = shift_context(self._contexts, torch.cat([latents, actions], dim=1))
        self._state = None
        return next_state, outcome


class Dream:
    """One imagined episode from a real observation, with a score and decoded observations."""

    def __init__(
        self,
        model: InferenceModel,
        observations: Observation,
        sampling: Sampling | None,
        past_actions: np.ndarray | None = None,
    ) -> None:
        """It continues an episode's first n `observations`, with n - 1 `past_actions` between."""
        if past_actions is None:
            past_actions = np.zeros((0, model.mdrnn.sizes["action_size"]), np.float32)
        contexts = model.encode_contexts(observations, past_actions)[-1:]
        self.model, self.sampling, self._batch = (
            model,
            sampling,
            DreamBatch(model, contexts, sampling),
        )
        self.score, self.spent_cost, self.is_done = 0.0, 0.0, False
        self.observation = self._decode_observation()

    def step(self, action: np.ndarray) -> Observation:
        """Apply `action`, update `score` and `is_done`, and return the decoded observation."""
        _, outcome = self._batch.step(
            self.model.to_tensor(action[None]), is_reencoded=bool(self.sampling)
        )
        self.score += float(outcome.reward) + self.model.mdrnn.reward_baseline
        infos = dict(zip(self.model.mdrnn.info_keys, outcome.infos.flatten().tolist(), strict=True))
        self.spent_cost += infos.get(COST_KEY, 0.0)
        threshold = self.sampling.batched_rng.uniform(1).item() if self.sampling else 0.5
        self.is_done = bool(outcome.terminal_logit.sigmoid() > threshold)
        self.observation = self._decode_observation()
        return self.observation

    def predict_observations(self, actions: np.ndarray) -> Observation:
        """Step through `actions` (steps, action); return the current and all later observations."""
        return stack_observations([self.observation, *map(self.step, actions)])

    def _decode_observation(self) -> Observation:
        return index_observations(self.model.decode(self._batch.state.latent), 0)
