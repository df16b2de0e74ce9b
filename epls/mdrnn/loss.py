"""The MDRNN's loss: burn-in on real latents, then an open-loop rollout, as in planning."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from epls.mdrnn.actor_critic_loss import (
    TargetInputs,
    compute_actor_loss,
    compute_behavior_loss,
    compute_critic_loss,
    compute_targets,
    draw_target_inputs,
)
from epls.mdrnn.network import MDRNN, Prediction, State
from epls.mdrnn.sequences import SequenceTable, Windows
from epls.mdrnn.settings import VALIDATION_WINDOW_COUNT, MdrnnTrainerSettings
from epls.utility.nn.devices import use_mixed_precision
from epls.utility.nn.tensor_trees import move_tensors
from epls.utility.nn.updates import LossBatch
from epls.utility.numerics.seeds import create_rng
from epls.utility.spaces.rewards import PlanningCost

_BASELINE_WINDOW_COUNT = 512
_MIN_BASELINE_ERROR = 1e-3  # latents and scaled rewards have a magnitude of about 1
_LATENT_HUBER_DELTA = 2.0  # in units of `MDRNN.delta_unit`; contacts cause larger errors
_TARGET_RATE = 0.05


class WindowBatch(NamedTuple):
    """Windows with the random variates of their loss, which are None without an actor-critic."""

    windows: Windows
    target_inputs: TargetInputs | None = None
    imagined_steps: Tensor | None = None
    """The step (windows,) at whose imagined state the critics also train."""


class Rollout(NamedTuple):
    """The model's open-loop predictions for the actions of `windows`."""

    windows: Windows
    start_state: State
    states: State
    """The imagined state after each action, with tensors shaped (windows, steps, ...)."""
    prediction: Prediction


class MdrnnTask:
    """The `TrainingTask` of an MDRNN and its actor-critic, on tables of encoded episodes."""

    name = "MDRNN"

    def __init__(
        self,
        network: MDRNN,
        training_table: SequenceTable,
        held_out_table: SequenceTable,
        settings: MdrnnTrainerSettings,
        device: torch.device,
        planning_cost: PlanningCost | None = None,
        batches_per_epoch: int | None = None,
    ) -> None:
        """The actor-critic learns the rewards of `planning_cost` if `network.is_value_of_cost`.

        By default, an epoch is one pass over `training_table` at its current size.
        """
        self.planning_cost = planning_cost if network.is_value_of_cost else None
        self.network, self.settings, self.device = network, settings, device
        self.training_table, self.held_out_table = training_table, held_out_table
        self.sequences_per_epoch = (
            batches_per_epoch * settings.batch_size
            if batches_per_epoch
            else len(training_table.get_tiled_starts(settings.sequence_length))
        )
        self.batches_per_epoch = -(-self.sequences_per_epoch // settings.batch_size)
        self.loss_weights = {
            "latent": 1.0,
            "mixture": 0.05,
            "reward": settings.reward_weight,
            "terminal": settings.terminal_weight,
            "labels": settings.label_weight,
            "infos": settings.label_weight,
            "value": settings.value_weight,
            "proposal": 0.1,
            "behavior": settings.behavior_weight,
        }

    def set_delta_units(self) -> None:
        """Scale the network's latent deltas to the training data, if it has hidden head layers."""
        if self.network.head_layers:
            units = self.training_table.compute_delta_units()
            self.network.delta_unit.copy_(torch.from_numpy(units))

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[LossBatch]:
        """Yield one epoch's batches, and update the target critics after each."""
        table, length = self.training_table, self.settings.sequence_length
        if self.network.actor_critic:
            self._rescale_critics(rng)
        if self.settings.is_random_sampling:
            starts = table.sample_starts(self.sequences_per_epoch, rng)
        else:
            tiled_starts = rng.permutation(table.get_tiled_starts(length))
            starts = np.resize(tiled_starts, self.sequences_per_epoch)
        for batch_starts in np.array_split(starts, self.batches_per_epoch):
            windows = self._load_windows(table, batch_starts, length)
            yield LossBatch(self.name, self._compute_loss, self._draw_training_batch(windows, rng))
            if self.network.actor_critic:
                self.network.get_trainable_actor_critic().update_targets(_TARGET_RATE)

    def evaluate_held_out(self, is_final: bool) -> dict[str, float]:
        """Return the mean of each loss term, and the latent error at up to three horizons.

        `nothing_changes_after_<n>` is the error of a baseline that predicts a constant latent.
        """
        rng = create_rng("validation")
        windows = self._sample_windows(self.held_out_table, VALIDATION_WINDOW_COUNT, rng)
        batch = move_tensors(self._draw_training_batch(windows, rng), self.device)
        rollout, valid_mask = self._imagine_windows(batch.windows), batch.windows.valid_mask
        metrics = self._compute_loss_terms(rollout, batch)
        max_steps, errors = int(valid_mask.sum(dim=1).max()), _compute_latent_errors(rollout)
        for steps in sorted({1, (max_steps + 1) // 2, max_steps}):
            for name, error in errors.items():
                step_errors = error[:, steps - 1][valid_mask[:, steps - 1]]
                metrics[f"{name}_after_{steps}"] = step_errors.mean()
        return {name: float(value) for name, value in metrics.items()}

    def render_images(self) -> dict[str, np.ndarray]:
        return {}

    def compute_relative_errors(self) -> dict[str, float]:
        """Return the latent and reward errors on training windows, each divided by a baseline's.

        The baselines predict an unchanged latent and the mean reward. A quantity that its baseline
        already predicts is omitted, since it leaves nothing to learn.
        """
        table = self.training_table
        windows = self._sample_windows(table, _BASELINE_WINDOW_COUNT, create_rng("baseline"))
        rollout = self._imagine_windows(windows := move_tensors(windows, self.device))
        mean_reward = table.rows["reward"].sum() / table.decision_count
        rewards = (
            self.network.decode_outcome(rollout.prediction.raw_outcome).reward,
            torch.full_like(windows.rewards, mean_reward - self.network.reward_baseline),
        )
        error_pairs = {
            "latent": list(_compute_latent_errors(rollout).values()),
            "reward": [self._compute_reward_loss(reward, windows.rewards) for reward in rewards],
        }
        return {
            name: float(errors[windows.valid_mask].mean()) / baseline_error
            for name, (errors, baseline_errors) in error_pairs.items()
            if (baseline_error := float(baseline_errors[windows.valid_mask].mean()))
            >= _MIN_BASELINE_ERROR
        }

    def draw_encoder_batch(self, starts: np.ndarray, rng: np.random.Generator) -> WindowBatch:
        """Return the input of `compute_encoder_loss` for the training rows `starts`."""
        windows = self._load_windows(self.training_table, starts, self.settings.imagined_steps)
        return self._draw_target_batch(windows, rng)

    def compute_encoder_loss(
        self, batch: WindowBatch, previous_latents: Tensor, latents: Tensor
    ) -> Tensor:
        """Return the reward, `info` and critic losses for each window's first action.

        It is differentiable in `latents` and `previous_latents` (n, latent), which replace the
        last two of the context. The memory and the targets use the table's latents.
        """
        network, windows = self.network, batch.windows
        with torch.no_grad():
            cached_state = network.burn_in_state(windows.context_latents, windows.context_actions)
        velocity = network.compute_velocity(previous_latents, latents)
        state, actions = (
            cached_state._replace(latent=latents, velocity=velocity),
            windows.actions[:, 0],
        )
        outcome = network.decode_outcome(network.imagine(state, actions)[1].raw_outcome)
        loss = self._compute_reward_loss(outcome.reward, windows.rewards[:, 0]).mean()
        if network.info_keys:
            loss = loss + self._compute_info_loss(outcome.infos, windows.infos[:, 0]).mean()
        if network.actor_critic:
            targets = self._compute_targets(cached_state, batch)[:, 0]
            loss = loss + compute_critic_loss(
                network.get_trainable_actor_critic(),
                state.features,
                actions,
                targets,
                windows.masks[:, 0],
            )
        return loss

    def _load_windows(self, table: SequenceTable, starts: np.ndarray, length: int) -> Windows:
        horizon, network = min(self.settings.imagined_steps, length), self.network
        rows, valid_mask = table.get_windows(starts, length, network.context_frames, horizon)
        return Windows.from_rows(rows, valid_mask, network.reward_baseline)

    def _sample_windows(
        self, table: SequenceTable, count: int, rng: np.random.Generator
    ) -> Windows:
        starts = table.sample_starts(count, rng)
        return self._load_windows(table, starts, self.settings.imagined_steps)

    def _draw_target_batch(self, windows: Windows, rng: np.random.Generator) -> WindowBatch:
        if not self.network.actor_critic:
            return WindowBatch(windows)
        actor_critic = self.network.get_trainable_actor_critic()
        return WindowBatch(
            windows, draw_target_inputs(actor_critic, windows, self.planning_cost, rng)
        )

    def _draw_training_batch(self, windows: Windows, rng: np.random.Generator) -> WindowBatch:
        batch = self._draw_target_batch(windows, rng)
        if not self.network.actor_critic:
            return batch
        lengths = windows.valid_mask.sum(dim=1).numpy()
        imagined_steps = (rng.integers((lengths - 1).clip(min=1)) + 1) * (lengths > 1)
        return batch._replace(imagined_steps=torch.from_numpy(imagined_steps))

    def _compute_loss(self, batch: WindowBatch) -> Tensor:
        loss_terms = self._compute_loss_terms(self._imagine_windows(batch.windows), batch)
        return torch.stack([self.loss_weights[n] * loss for n, loss in loss_terms.items()]).sum()

    def _imagine_windows(self, windows: Windows) -> Rollout:
        start_state = self.network.burn_in_state(windows.context_latents, windows.context_actions)
        steps = self.network.unroll(start_state, windows.actions.transpose(0, 1))
        states, predictions = (
            [torch.stack(tensors, dim=1) for tensors in zip(*outputs, strict=True)]
            for outputs in zip(*steps, strict=True)
        )
        return Rollout(windows, start_state, State(*states), Prediction(*predictions))

    def _compute_loss_terms(self, rollout: Rollout, batch: WindowBatch) -> dict[str, Tensor]:
        """Return the unweighted loss terms, averaged over the valid steps."""
        network, windows = self.network, rollout.windows
        previous_latents = torch.cat([windows.context_latents[:, -1:], windows.latents[:, :-1]], 1)
        # The likelihood's target is the true one-step delta; the squared error's is the accumulated
        # latent. Both give the same means, but only the former keeps the compounding error of
        # earlier predictions out of the one-step variance, which sampling adds at every step.
        log_likelihood = network.compute_log_likelihood(
            rollout.prediction, windows.latents - previous_latents
        )
        residuals = (rollout.states.latent - windows.latents) / network.delta_unit
        huber_delta = _LATENT_HUBER_DELTA if network.head_layers else math.inf
        latent_losses = functional.huber_loss(
            residuals, torch.zeros_like(residuals), reduction="none", delta=huber_delta
        )
        outcome = network.decode_outcome(rollout.prediction.raw_outcome)
        step_losses = {
            "latent": 2 * latent_losses.mean(dim=2),
            "mixture": -log_likelihood / network.latent_size,
            "reward": self._compute_reward_loss(outcome.reward, windows.rewards),
            "terminal": functional.binary_cross_entropy_with_logits(
                outcome.terminal_logit, windows.terminals, reduction="none"
            ),
        }
        if network.sizes["label_count"]:
            step_losses["labels"] = (outcome.labels - windows.labels).square().sum(dim=2)
        if network.info_keys:
            step_losses["infos"] = self._compute_info_loss(outcome.infos, windows.infos)
        weights = windows.valid_mask / windows.valid_mask.sum()
        loss_terms = {name: (losses * weights).sum() for name, losses in step_losses.items()}
        if network.actor_critic:
            loss_terms |= self._compute_actor_critic_losses(rollout, batch)
        return loss_terms

    def _compute_actor_critic_losses(
        self, rollout: Rollout, batch: WindowBatch
    ) -> dict[str, Tensor]:
        """Train on each window's real first state, and on one of its imagined states.

        Targets bootstrap from real states, whereas plans end in imagined ones.
        """
        actor_critic, windows = self.network.get_trainable_actor_critic(), rollout.windows
        targets = self._compute_targets(rollout.start_state, batch)
        features = torch.cat([rollout.start_state.features[:, None], rollout.states.features], 1)
        if self.network.head_layers:  # a memory shaped by the critics overfits their trajectories
            features = features.detach()
        steps = batch.imagined_steps
        assert steps is not None
        window_indices = torch.arange(len(steps), device=steps.device)
        indices = window_indices.repeat(2), torch.cat([0 * steps, steps])
        inputs = (x[indices] for x in (features, windows.actions, targets, windows.masks))
        loss_terms = {"value": compute_critic_loss(actor_critic, *inputs)}
        if actor_critic.actor:
            loss_terms["proposal"] = compute_actor_loss(actor_critic, features[:, 0])
        if self.settings.behavior_weight:
            first_steps = features[:, 0], windows.actions[:, 0]
            loss_terms["behavior"] = compute_behavior_loss(actor_critic, *first_steps)
        return loss_terms

    def _compute_targets(self, state: State, batch: WindowBatch) -> Tensor:
        assert batch.target_inputs
        return compute_targets(
            self.network, state, batch.windows, batch.target_inputs, self.settings.trace_decay
        )

    @torch.no_grad()
    def _rescale_critics(self, rng: np.random.Generator) -> None:
        windows = self._sample_windows(self.training_table, _BASELINE_WINDOW_COUNT, rng)
        batch, network = (
            move_tensors(self._draw_target_batch(windows, rng), self.device),
            self.network,
        )
        with use_mixed_precision(self.device):
            state = network.burn_in_state(
                batch.windows.context_latents, batch.windows.context_actions
            )
            targets = self._compute_targets(state, batch)[:, 0]
        network.get_trainable_actor_critic().rescale_value(targets, network.reward_unit / 2)

    def _compute_reward_loss(self, rewards: Tensor, targets: Tensor) -> Tensor:
        unit = self.network.reward_unit
        return functional.huber_loss(rewards / unit, targets / unit, reduction="none", delta=10)

    def _compute_info_loss(self, infos: Tensor, targets: Tensor) -> Tensor:
        columns = zip(
            (infos - targets).unbind(-1), self.network.sizes["info_scales"][1], strict=True
        )
        return (
            torch.stack([residuals / std for residuals, std in columns], -1).square().mean(dim=-1)
        )


def _compute_latent_errors(rollout: Rollout) -> dict[str, Tensor]:
    """Return the mean squared errors (windows, steps) of the model, and of an unchanged latent."""
    predictions = {
        "latent": rollout.states.latent,
        "nothing_changes": rollout.start_state.latent[:, None],
    }
    return {
        name: (latents - rollout.windows.latents).square().mean(dim=2)
        for name, latents in predictions.items()
    }
