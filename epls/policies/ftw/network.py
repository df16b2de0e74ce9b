"""The network of the FTW agent (Jaderberg et al. 2019)."""

from collections.abc import Mapping

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from epls.policies.ftw.auxiliary import (
    SEQUENCE_STRIDE,
    PixelControl,
    RewardPrediction,
    find_reward_samples,
    gather_runs,
    sample_balanced,
)
from epls.policies.ftw.core import Core, compute_kl_divergence
from epls.policies.ftw.encoders import Encoder
from epls.policies.ftw.replay import (
    MAX_REWARD_VIEWS,
    SEQUENCE_CAPACITY,
    append_reward_samples,
    append_sequences,
    sample_sequences,
)
from epls.policies.ftw.settings import FtwSettings
from epls.policies.vtrace.network import Experience, Inputs, Network, Outputs, is_image_space
from epls.utility.storage.tensor_files import Tensors

_PRIOR_STD = 0.1


class FtwNetwork(Network):
    """An encoder, a recurrent core, policy and value heads, and optional auxiliary heads."""

    def __init__(self, space: Box, action_count: int, settings: FtwSettings) -> None:
        super().__init__()
        self.action_count, self.encoder = action_count, Encoder(space, settings)
        self.has_reward_input, self.has_replay = settings.is_reward_input, settings.is_replay
        self.core = Core(settings.feature_units + action_count + self.has_reward_input, settings)
        self.state_size, latent_size = self.core.state_size, self.core.output_size
        self.noise_size = latent_size * settings.is_two_timescale
        self.policy, self.value = (
            nn.Sequential(
                nn.Linear(latent_size, settings.hidden_units),
                nn.ReLU(),
                nn.Linear(settings.hidden_units, output_size),
            )
            for output_size in (action_count, 1)
        )
        self.pixel_control = self.reward_prediction = None
        if settings.is_pixel_control and is_image_space(space):
            self.pixel_control = PixelControl(latent_size, min(space.shape[:2]), action_count)
        if settings.is_reward_prediction:
            self.reward_prediction = RewardPrediction(settings.feature_units)

    def apply_hyperparameters(self, hyperparameters: Mapping[str, float]) -> None:
        if self.core.is_two_timescale:
            self.core.period.fill_(hyperparameters["period"])
            self.core.gradient_scale = hyperparameters["gradient_scale"]

    def forward(self, inputs: Inputs, state: Tensor) -> Outputs:
        features = self.encoder(inputs.views.flatten(0, 1)).unflatten(0, inputs.is_first.shape)
        feedback = nn.functional.one_hot(inputs.previous_actions, self.action_count)
        if self.has_reward_input:
            feedback = torch.cat([feedback, inputs.previous_rewards[..., None].asinh()], dim=-1)
        core_inputs = torch.cat([features, feedback * ~inputs.is_first[..., None]], dim=-1)
        latents, state, traces = self.core(core_inputs, inputs.is_first, inputs.noise, state)
        extras = traces | {"features": features, "latents": latents}
        return Outputs(self.policy(latents), self.value(latents)[..., 0], state, extras)

    def count_replay_views(self, unroll: int) -> int:
        sequence_views = bool(self.pixel_control) * SEQUENCE_CAPACITY * (unroll + 1)
        return self.has_replay * (sequence_views + bool(self.reward_prediction) * MAX_REWARD_VIEWS)

    def extend_replay(self, replay: Tensors, experience: Experience, rewards: Tensor) -> Tensors:
        buffers: dict[str, Tensor] = {}
        if self.has_replay and self.pixel_control:
            buffers |= append_sequences(replay, experience)
        if self.has_replay and self.reward_prediction:
            buffers |= append_reward_samples(replay, experience, rewards)
        return buffers

    def compute_auxiliary_losses(
        self,
        outputs: Outputs,
        batch: Experience,
        rewards: Tensor,
        replay: Tensors,
        rng: torch.Generator,
    ) -> dict[str, Tensor]:
        extras, losses = outputs.extras, {}
        if self.core.is_two_timescale:
            prior, zero = extras["prior"].chunk(2, dim=-1), rewards.new_zeros(())
            losses["kl_weight"] = compute_kl_divergence(
                extras["mean"], extras["std"], *prior
            ).mean()
            prior_kl = compute_kl_divergence(prior[0], prior[1], zero, zero + _PRIOR_STD)
            losses["prior_weight"] = (prior_kl * extras["is_slow_update"][..., 0]).mean()
        if self.pixel_control:
            indices = torch.arange(0, rewards.shape[1], SEQUENCE_STRIDE)
            if replay:
                sequences = sample_sequences(replay, len(indices), rng)
                inputs = sequences.create_inputs(self.noise_size, rng)
                latents = self(inputs, sequences.state[0]).extras["latents"]
            else:
                sequences, latents = batch.select_sequences(indices), extras["latents"][:, indices]
            losses["pixel_control_weight"] = self.pixel_control.compute_loss(latents, sequences)
        if self.reward_prediction:
            if replay:
                indices = sample_balanced(signs := replay["signs"], rewards.shape[1], rng)
                features = self.encoder(replay["runs"][indices].flatten(0, 1)).unflatten(
                    0, (len(indices), 3)
                )
            else:
                starts, signs = find_reward_samples(rewards, batch.is_first)
                indices = sample_balanced(signs, len(signs), rng)
                features = gather_runs(extras["features"], starts[indices])
            losses["reward_prediction_weight"] = self.reward_prediction.compute_loss(
                features, signs[indices]
            )
        return losses
