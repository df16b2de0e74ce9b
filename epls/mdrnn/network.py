"""The MDRNN (Ha and Schmidhuber 2018): an LSTM with a mixture density output."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from epls.mdrnn.actor_critic import ACTION_GAIN, ActorCritic
from epls.mdrnn.legacy_actor_critic import LegacyActorCritic
from epls.utility.nn.mlp import build_hidden_layers
from epls.utility.nn.stored_module import StoredModule

_MAX_FORGET_BIAS = 4.0
_SCALE_NAMES = ("reward_unit", "reward_baseline", "info_scales")


class State(NamedTuple):
    """The current latent and the LSTM's recurrent state, with one row per rollout."""

    latent: Tensor
    """Always float32, since a bfloat16 sum would round small deltas away."""
    hidden: Tensor
    cell: Tensor
    velocity: Tensor
    """The latest change of the first `MDRNN.velocity_size` latents, in units of `delta_unit`."""

    @property
    def features(self) -> Tensor:
        """The concatenated latent, velocity and hidden state: (..., `MDRNN.feature_size`)."""
        return torch.cat([self.latent.to(self.hidden.dtype), self.velocity, self.hidden], dim=-1)

    def repeat_rows(self, count: int) -> State:
        """Repeat each row `count` times consecutively."""
        return State(*(tensor.repeat_interleave(count, dim=0) for tensor in self))


class Prediction(NamedTuple):
    """One step's outputs: the mixture's means and logits, raw outcome, and the head's input."""

    latent_deltas: Tensor
    """The mean latent delta of each mixture component: (..., num_gaussians, latent)."""
    logits: Tensor
    raw_outcome: Tensor
    head_input: Tensor


class Noise(NamedTuple):
    """The random variates of one sampled step.

    `uniform` (n,) selects the mixture component, and `normal` (n, latent) samples from it.
    `temperature` divides the logits and multiplies the variances.
    """

    uniform: Tensor
    normal: Tensor
    temperature: float


class Outcome(NamedTuple):
    """A transition's predicted reward, termination logit, auxiliary labels and `info` values."""

    reward: Tensor
    """Relative to `MDRNN.reward_baseline`."""
    terminal_logit: Tensor
    labels: Tensor
    infos: Tensor


def update_lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next hidden and cell states (n, units). It overwrites `gates` (n, 4 * units)."""
    # A standard LSTM cell with tanh(x) written as 2 sigmoid(2x) - 1, which is much faster.
    input_gate, forget_gate, output_gate, candidate = gates.sigmoid_().chunk(4, dim=1)
    cell = torch.addcmul(forget_gate * cell, input_gate, candidate - 0.5, value=4)
    return torch.addcmul(-output_gate, output_gate, cell.sigmoid(), value=2), cell


def compute_mixture_mean(means: Tensor, logits: Tensor) -> Tensor:
    """Weight `means` (n, components, latent) by the softmax of `logits` (n, components)."""
    return (means * logits.softmax(dim=1).unsqueeze(2)).sum(dim=1)


class MDRNN(StoredModule):
    """Predicts a Gaussian mixture over the latent delta, and the reward, termination and labels.

    Training, planning and dreaming all use `initial`, `observe` and `imagine`.
    """

    delta_unit: Tensor
    """The typical change (latent,) of each latent, or ones if the head is linear."""
    stored_names = {"actor_critic": "guide", "std_head": "spread_head", "value_std": "value_spread"}

    def __init__(
        self,
        latent_size: int,
        action_size: int,
        label_count: int,
        hidden_units: int,
        num_gaussians: int,
        context_frames: int,
        actor_critic_units: int,
        discount: float,
        reward_unit: float,
        is_discrete: bool,
        is_value_of_cost: bool,
        choice_counts: Sequence[int] = (),
        reward_baseline: float = 0.0,
        head_units: int = 0,
        has_q_critics: bool = True,
        velocity_size: int = 0,
        info_keys: Sequence[str] = (),
        info_scales: Sequence[Sequence[float]] = (),
    ) -> None:
        """`choice_counts` describes a composite action space, as `ActorCritic` takes it.

        With `head_units` at 0 the head is linear. `has_q_critics` is false for an older model.
        The latest change of the first `velocity_size` latents is an input too, since one image
        shows no motion. `info_scales` holds the means, and the standard deviations, of `info_keys`.
        """
        super().__init__()
        self.sizes: dict[str, Any] = {
            "latent_size": latent_size,
            "action_size": action_size,
            "label_count": label_count,
            "hidden_units": hidden_units,
            "num_gaussians": num_gaussians,
            "context_frames": context_frames,
            "actor_critic_units": actor_critic_units,
            "discount": discount,
            "reward_unit": reward_unit,
            "is_discrete": is_discrete,
            "is_value_of_cost": is_value_of_cost,
            "head_units": head_units,
            "has_q_critics": has_q_critics,
        }
        self.sizes |= {"choice_counts": choice_counts} if choice_counts else {}
        self.sizes |= {"velocity_size": velocity_size} if velocity_size else {}
        if info_keys:
            info_scales = info_scales or [[0.0] * len(info_keys), [1.0] * len(info_keys)]
            self.sizes |= {"info_keys": list(info_keys), "info_scales": info_scales}
        self.discount, self.velocity_size, self.info_keys = discount, velocity_size, info_keys
        self._set_reward_scale(reward_baseline, reward_unit)
        self.is_value_of_cost = is_value_of_cost
        """Whether the critic predicts returns of planning rewards instead of game rewards."""
        self.latent_size, self.hidden_units = latent_size, hidden_units
        self.num_gaussians, self.context_frames = num_gaussians, context_frames
        self.feature_size = latent_size + velocity_size + hidden_units
        input_size = self.feature_size + action_size
        self.gates = nn.Linear(input_size, 4 * hidden_units)
        # Inference may replace these two with fused kernels.
        self.update_cell, self.compute_mean = update_lstm_cell, compute_mixture_mean
        outcome_size = 2 + label_count + len(info_keys)
        self.head_sizes = [num_gaussians * latent_size, num_gaussians, outcome_size]
        self.head = nn.Linear(head_units or hidden_units, sum(self.head_sizes))
        self.std_head = nn.Linear(head_units or hidden_units, num_gaussians * latent_size)
        self.head_layers = build_hidden_layers(input_size, head_units, True) if head_units else None
        self.register_buffer("delta_unit", torch.ones(latent_size), persistent=head_units > 0)
        if head_units:  # the LSTM is then only a memory, so its units start at many time scales
            forget_biases = self.gates.bias.data[hidden_units : 2 * hidden_units]
            forget_biases += torch.linspace(0, _MAX_FORGET_BIAS, hidden_units)
        actor_critic_arguments = (
            self.feature_size,
            actor_critic_units,
            choice_counts or ([action_size] if is_discrete else [0] * action_size),
            reward_unit,
        )
        actor_critic_class = ActorCritic if has_q_critics else LegacyActorCritic
        self.actor_critic: ActorCritic | LegacyActorCritic | None = (
            actor_critic_class(*actor_critic_arguments) if actor_critic_units else None
        )

    def get_trainable_actor_critic(self) -> ActorCritic:
        assert isinstance(self.actor_critic, ActorCritic)
        return self.actor_critic

    @property
    def trained_sizes(self) -> dict[str, Any]:
        """The `sizes` that a config determines, without a missing critic's settings."""
        critic_names = () if self.actor_critic else ("discount", "is_value_of_cost")
        return {
            name: size
            for name, size in self.sizes.items()
            if name not in (*_SCALE_NAMES, "has_q_critics", *critic_names)
        }

    @torch.no_grad()
    def rescale_rewards(self, baseline: float, unit: float) -> None:
        """Express rewards relative to `baseline` and in `unit`, preserving the predictions.

        Values shift as they would in an episode that never terminates.
        """
        row, shift = sum(self.head_sizes[:2]), self.reward_baseline - baseline
        self.head.weight[row] *= self.reward_unit / unit
        self.head.bias[row] = (self.head.bias[row] * self.reward_unit + shift) / unit
        if self.actor_critic:
            self.actor_critic.value_mean += shift / (1 - self.discount)
        self._set_reward_scale(baseline, unit)

    @torch.no_grad()
    def rescale_infos(self, means: Sequence[float], stds: Sequence[float]) -> None:
        """Standardise the `info` outputs by `means` and `stds`, preserving the predictions."""
        old_means, old_stds, new_means, new_stds = self.head.bias.new_tensor(
            [*self.sizes["info_scales"], means, stds]
        )
        rows = slice(-len(means), None)
        self.head.weight[rows] *= (old_stds / new_stds)[:, None]
        self.head.bias[rows] = (
            self.head.bias[rows] * old_stds + (old_means - new_means)
        ) / new_stds
        self.sizes["info_scales"] = [list(means), list(stds)]

    def _set_reward_scale(self, baseline: float, unit: float) -> None:
        self.reward_baseline, self.reward_unit = baseline, unit
        self.sizes |= {"reward_baseline": baseline, "reward_unit": unit}

    def is_value_mismatched(self, uses_cost: bool) -> bool:
        """Return whether a critic exists and learned other rewards than a plan would sum."""
        return self.actor_critic is not None and self.is_value_of_cost != uses_cost

    def initial(self, latent: Tensor) -> State:
        """Return the state at `latent` (n, latent), with a zero recurrent state."""
        zeros = next(self.parameters()).new_zeros(len(latent), self.hidden_units)
        return State(latent, zeros, zeros, zeros.new_zeros(len(latent), self.velocity_size))

    def compute_velocity(self, latent: Tensor, next_latent: Tensor) -> Tensor:
        """Return `State.velocity` (n, velocity_size) after a step between two latents."""
        size, dtype = self.velocity_size, self.delta_unit.dtype
        if not size:  # saves time in each step of a model without images
            return self.delta_unit.new_empty(len(latent), 0)
        return ((next_latent[:, :size] - latent[:, :size]) / self.delta_unit[:size]).to(dtype)

    def observe(self, state: State, action: Tensor, next_latent: Tensor) -> State:
        """Advance the LSTM by `action` (n, action), and adopt the observed `next_latent`."""
        hidden, cell = self._step_lstm(self._list_inputs(state, action), state)
        return State(next_latent, hidden, cell, self.compute_velocity(state.latent, next_latent))

    def _list_inputs(self, state: State, action: Tensor) -> list[Tensor]:
        return [state.latent.to(state.hidden.dtype), state.velocity, ACTION_GAIN * action]

    def _step_lstm(self, inputs: list[Tensor], state: State) -> tuple[Tensor, Tensor]:
        """Return the next hidden state and cell state."""
        return self.update_cell(self.gates(torch.cat([*inputs, state.hidden], dim=1)), state.cell)

    def burn_in_state(self, latents: Tensor, actions: Tensor) -> State:
        """Build the state from `latents` (n, context_frames, latent) and the `actions` between."""
        state = self.initial(latents[:, 0])
        for step in range(self.context_frames - 1):
            state = self.observe(state, actions[:, step], latents[:, step + 1])
        return state

    def imagine(
        self, state: State, action: Tensor, noise: Noise | None = None
    ) -> tuple[State, Prediction]:
        """Advance to a sample of the predicted mixture, or to its mean if `noise` is None."""
        inputs = self._list_inputs(state, action)
        hidden, cell = self._step_lstm(inputs, state)
        head_input = hidden
        if self.head_layers:
            head_input = self.head_layers(torch.cat([*inputs, hidden], dim=1))
        deltas, logits, raw_outcome = self.head(head_input).split_with_sizes(self.head_sizes, 1)
        deltas = deltas.view(-1, self.num_gaussians, self.latent_size)
        if self.head_layers:
            deltas = deltas * self.delta_unit
        prediction = Prediction(deltas, logits, raw_outcome, head_input)
        if noise is None:
            delta = self.compute_mean(deltas, logits)
        else:
            delta = self._sample_delta(prediction, noise)
        latent = state.latent + delta
        return State(latent, hidden, cell, self.compute_velocity(state.latent, latent)), prediction

    def unroll(
        self, state: State, actions: Tensor, noises: Sequence[Noise] | None = None
    ) -> Iterator[tuple[State, Prediction]]:
        """Yield the result of `imagine` for each step of `actions` (steps, n, action)."""
        for step, action in enumerate(actions):
            state, prediction = self.imagine(state, action, noises[step] if noises else None)
            yield state, prediction

    def _sample_delta(self, prediction: Prediction, noise: Noise) -> Tensor:
        cumulative_probabilities = (
            (prediction.logits.float() / noise.temperature).softmax(dim=1).cumsum(dim=1)
        )
        component_indices = (
            torch.arange(len(cumulative_probabilities)),
            (cumulative_probabilities[:, :-1] <= noise.uniform[:, None]).sum(dim=1),
        )
        std = self.compute_log_stds(prediction)[component_indices].exp() * noise.temperature**0.5
        return prediction.latent_deltas[component_indices] + std * noise.normal

    def compute_log_stds(self, prediction: Prediction) -> Tensor:
        """Return the components' log standard deviations: (..., num_gaussians, latent)."""
        raw_log_stds = self.std_head(prediction.head_input).float()
        raw_log_stds = raw_log_stds.view(prediction.latent_deltas.shape)
        # The lower bound prevents inactive latent dimensions from dominating the loss.
        return functional.softplus(raw_log_stds + 3) + (self.delta_unit.log() - 4)

    def compute_log_likelihood(self, prediction: Prediction, delta: Tensor) -> Tensor:
        """Return the mixture's log-density (...) at the latent `delta` (..., latent)."""
        log_stds = self.compute_log_stds(prediction)
        residuals = (delta[..., None, :] - prediction.latent_deltas) * (-log_stds).exp()
        log_densities = -torch.addcmul(log_stds, residuals, residuals, value=0.5).sum(dim=-1)
        log_weights = prediction.logits.float().log_softmax(dim=-1)
        log_normalizer = self.latent_size * math.log(2 * math.pi) / 2
        return (log_weights + log_densities).logsumexp(dim=-1) - log_normalizer

    def decode_outcome(self, raw_outcome: Tensor) -> Outcome:
        """Split `raw_outcome` (..., 2 + labels + infos), and restore each quantity's scale."""
        raw_outcome, terminal_bias = raw_outcome.float(), 5  # terminal steps are rare
        info_start = 2 + self.sizes["label_count"]
        infos = raw_outcome[..., info_start:]
        if self.info_keys:
            columns = zip(infos.unbind(-1), *self.sizes["info_scales"], strict=True)
            infos = torch.stack([values * std + mean for values, mean, std in columns], dim=-1)
        return Outcome(
            raw_outcome[..., 0] * self.reward_unit,
            raw_outcome[..., 1] - terminal_bias,
            raw_outcome[..., 2:info_start],
            infos,
        )
