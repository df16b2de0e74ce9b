"""Inference with a frozen world model, in the fastest dtype that the device supports."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from epls.mdrnn.actor_critic import ActorCritic
from epls.mdrnn.network import Noise, Outcome, State
from epls.utility.nn.devices import (
    enable_determinism,
    is_avx2_cpu,
    select_compute_dtype,
)
from epls.utility.nn.packed_linear import pack_linear_layers
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.spaces.observations import Observation
from epls.vae.network import encode_observations
from epls.world_model.model import WorldModel


def shift_context(context: Tensor, step: Tensor) -> Tensor:
    """Drop the oldest of `context` (..., context_frames, latent + action), and append `step`."""
    return torch.cat([context[..., 1:, :], step[..., None, :]], dim=-2)


@dataclass
class History:
    """One episode's latest latents, each concatenated with the action that led to it."""

    context: Tensor | None = None

    def append_step(self, step: Tensor, context_frames: int) -> Tensor:
        """Return the new context. An episode's first step fills all of it."""
        previous_context = step.expand(context_frames, -1) if self.context is None else self.context
        self.context = shift_context(previous_context, step)
        return self.context


@dataclass(frozen=True)
class Sampling:
    """The temperature and per-episode RNGs of stochastic rollouts."""

    temperature: float
    batched_rng: BatchedRng


class InferenceModel:
    """A frozen copy of a `WorldModel` on `device`, for planning and dreaming."""

    def __init__(
        self, model: WorldModel, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        enable_determinism(device)
        # An MDRNN with hidden head layers is narrow, and precise control needs float32.
        default_dtype = torch.float32 if model.mdrnn.head_layers else select_compute_dtype(device)
        self.device, self.dtype = device, dtype or default_dtype
        self.vae = (
            copy.deepcopy(model.vae).requires_grad_(False).to(device).cast_weights(self.dtype)
        )
        self.mdrnn = copy.deepcopy(model.mdrnn).requires_grad_(False).to(device, self.dtype)
        if self.dtype == torch.bfloat16:  # in float32 on AVX2, packed layers are slower
            pack_linear_layers(self.mdrnn, device)
        elif not dtype and not model.mdrnn.head_layers and is_avx2_cpu(device):
            from epls.mdrnn.quantization import quantize_mdrnn  # Numba is slow to import

            quantize_mdrnn(self.mdrnn)
        self.actor_critic = self.mdrnn.actor_critic
        # A copy, since training may later modify `model` in place.
        self.source_model = copy.deepcopy(replace(model, samples=None))
        self.source_model.vae.cpu().zero_grad()
        self.source_model.mdrnn.cpu().zero_grad()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the float32 weights, so that each process selects a dtype that it supports."""
        return type(self), (self.source_model, self.device)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def to_array(self, tensor: Tensor) -> np.ndarray:
        return tensor.numpy(force=True)

    def encode(self, observations: Observation) -> Tensor:
        """Return the mean latents (n, latent) of a batch."""
        return self.vae.encode(observations, self.device)

    def decode(self, latents: Tensor) -> Observation:
        return self.vae.decode(latents)

    def observe(
        self, histories: Sequence[History], latents: Tensor, previous_actions: np.ndarray
    ) -> State:
        """Append a latent to each history, and rebuild the state from the histories alone.

        In training the burn-in is only `context_frames` long, so inference must match it.
        """
        steps = zip(histories, self._concatenate_steps(latents, previous_actions), strict=True)
        context_frames = self.mdrnn.context_frames
        return self.burn_in_state(
            torch.stack([history.append_step(step, context_frames) for history, step in steps])
        )

    def encode_contexts(self, observations: Observation, actions: np.ndarray) -> Tensor:
        """Return the context at each of one episode's observations: (n, context_frames, ...).

        `actions[t]` follows observation t. The first observation starts the episode.
        """
        latents = encode_observations(self.vae, observations, self.device)
        zero_action = np.zeros((1, self.mdrnn.sizes["action_size"]), np.float32)
        steps = self._concatenate_steps(
            latents, np.concatenate([zero_action, actions])[: len(latents)]
        )
        history = History()
        return torch.stack([history.append_step(step, self.mdrnn.context_frames) for step in steps])

    def burn_in_state(self, contexts: Tensor) -> State:
        """Build the state from contexts (n, context_frames, latent + action)."""
        latent_size = self.vae.latent_size
        actions = contexts[:, 1:, latent_size:].to(self.dtype)
        return self.mdrnn.burn_in_state(contexts[..., :latent_size], actions)

    def imagine(
        self, start_state: State, plans: Tensor, sampling: Sampling | None = None
    ) -> tuple[list[State], Outcome]:
        """Roll plans (episodes, candidates, horizon, action) forward in one batch.

        Returns each step's state, and outcomes shaped (horizon, episodes * candidates, ...).
        """
        _, candidate_count, horizon, _ = plans.shape
        noises = self._sample_noises(sampling, candidate_count, horizon) if sampling else None
        actions = to_time_major(plans).to(self.dtype)
        states, outcomes = [], []
        for state, prediction in self.mdrnn.unroll(
            start_state.repeat_rows(candidate_count), actions, noises
        ):
            states.append(state)
            outcomes.append(prediction.raw_outcome)
        return states, self.mdrnn.decode_outcome(torch.stack(outcomes))

    def follow_policy(
        self,
        state: State,
        step_count: int,
        actor_critic: ActorCritic | None = None,
        exploration: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[list[State], Outcome, Tensor]:
        """Like `imagine`, with the actions (steps, n, action) of the policy, which it also returns.

        A float32 `actor_critic` replaces the model's. `exploration` holds each step's
        `uniform_samples` and `is_sampled`, as `sample_actions` takes them.
        """
        policy, states, actions, outcomes = actor_critic or self.actor_critic, [], [], []
        assert policy is not None
        noises, is_sampled = exploration or (
            state.latent.new_zeros(step_count, 1, *policy.noise_shape),
            state.latent.new_zeros(step_count, 1, dtype=torch.bool),
        )
        for step in range(step_count):
            features = state.features.float() if actor_critic else state.features
            actions.append(policy.sample_actions(features, noises[step], is_sampled[step], None))
            state, prediction = self.mdrnn.imagine(state, actions[-1].to(self.dtype))
            states.append(state)
            outcomes.append(prediction.raw_outcome)
        return states, self.mdrnn.decode_outcome(torch.stack(outcomes)), torch.stack(actions)

    def propose_plans(
        self,
        start_state: State,
        count: int,
        horizon: int,
        batched_rng: BatchedRng,
        masks: np.ndarray | None = None,
    ) -> Tensor:
        """Return plans (episodes, count, horizon, action) from rollouts of the policy.

        Each episode's first plan follows the policy, and the others add noise to it. The first
        actions obey `masks` (episodes, action).
        """
        assert self.actor_critic is not None
        uniform_samples = self.to_tensor(
            batched_rng.uniform(count, horizon, *self.actor_critic.noise_shape)
        )
        state = start_state.repeat_rows(count)
        is_sampled = torch.arange(len(state.latent), device=self.device) % count > 0
        step_masks = None if masks is None else self.to_tensor(masks.repeat(count, 0))
        actions: list[Tensor] = []
        for step_samples in to_time_major(uniform_samples):
            if actions:
                state, _ = self.mdrnn.imagine(state, actions[-1].to(self.dtype))
            actions.append(
                self.actor_critic.sample_actions(
                    state.features, step_samples, is_sampled, step_masks
                )
            )
            step_masks = None
        return torch.stack(actions, dim=1).unflatten(0, (-1, count))

    def _concatenate_steps(self, latents: Tensor, previous_actions: np.ndarray) -> Tensor:
        return torch.cat([latents.float(), self.to_tensor(previous_actions)], dim=1)

    def _sample_noises(self, sampling: Sampling, candidate_count: int, horizon: int) -> list[Noise]:
        uniform = sampling.batched_rng.uniform(candidate_count, horizon)
        normal = sampling.batched_rng.normal(candidate_count, horizon, self.vae.latent_size)
        steps = zip(
            to_time_major(self.to_tensor(uniform)),
            to_time_major(self.to_tensor(normal)),
            strict=True,
        )
        return [Noise(*step, sampling.temperature) for step in steps]


def to_time_major(values: Tensor) -> Tensor:
    """Reshape (episodes, candidates, horizon, ...) to (horizon, episodes * candidates, ...)."""
    return values.flatten(0, 1).transpose(0, 1)
