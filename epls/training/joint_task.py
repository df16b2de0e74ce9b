"""Alternates updates of the VAE, shaped by reward and value, with the MDRNN's on cached latents."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from epls.mdrnn.loss import MdrnnTask, WindowBatch
from epls.training.observation_table import ObservationTable
from epls.training.settings import EncoderSettings
from epls.utility.nn.tensor_trees import to_tensors
from epls.utility.nn.updates import LossBatch
from epls.vae.augmentation import shift_frames
from epls.vae.loss import VaeBatch, VaeTask
from epls.vae.motion_weights import compute_motion_weights

_SMOOTHNESS_HUBER_DELTA = 0.5  # a larger second difference is a jump, which no encoder can smooth


class _JointBatch(NamedTuple):
    vae_batch: VaeBatch
    neighbours: dict[str, Tensor]
    """The observations before those of `vae_batch`, and then the ones after them."""
    window_batch: WindowBatch | None


class JointTask:
    """The `TrainingTask` of both networks. An epoch trains the VAE, and then the MDRNN.

    The MDRNN is frozen in the VAE's updates, so its losses also hold the latents where it expects
    them. Its own updates run no convolution.
    """

    name = MdrnnTask.name

    def __init__(
        self,
        mdrnn_task: MdrnnTask,
        vae_task: VaeTask,
        training_observations: ObservationTable,
        held_out_observations: ObservationTable,
        settings: EncoderSettings,
    ) -> None:
        """The observations have the same rows as the tables of `mdrnn_task`."""
        self.mdrnn_task, self.vae_task, self.settings = mdrnn_task, vae_task, settings
        self.training_observations = training_observations
        self.held_out_observations = held_out_observations
        self.network = nn.ModuleDict({"vae": vae_task.network, "mdrnn": mdrnn_task.network})
        self.vae_batch_count = math.ceil(settings.update_share * mdrnn_task.batches_per_epoch)
        self.batches_per_epoch = self.vae_batch_count + mdrnn_task.batches_per_epoch
        self._encoded_row_count = 0

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[LossBatch]:
        """Yield the VAE's batches, and then the MDRNN's."""
        self._encode_training_rows(self._encoded_row_count)
        with _freeze_weights(self.mdrnn_task.network):
            for _ in range(self.vae_batch_count):
                yield LossBatch(VaeTask.name, self._compute_vae_loss, self._draw_vae_batch(rng))
        self._encode_training_rows(0)
        self.mdrnn_task.set_delta_units()
        yield from self.mdrnn_task.iterate_batches(rng)

    def evaluate_held_out(self, is_final: bool) -> dict[str, float]:
        """Return the MDRNN's metrics, and after the last epoch the VAE's too."""
        task, metrics = self.mdrnn_task, {}
        latents = task.held_out_table.rows["latent"]
        self.held_out_observations.encode_rows(self.vae_task.network, task.device, latents)
        if is_final:
            metrics = self.vae_task.evaluate_held_out(is_final)
        return metrics | task.evaluate_held_out(is_final)

    def render_images(self) -> dict[str, np.ndarray]:
        return self.vae_task.render_images()

    def compute_relative_errors(self) -> dict[str, float]:
        self._encode_training_rows(self._encoded_row_count)
        return self.mdrnn_task.compute_relative_errors()

    def _encode_training_rows(self, first_row: int) -> None:
        task = self.mdrnn_task
        latents = task.training_table.rows["latent"]
        self.training_observations.encode_rows(
            self.vae_task.network, task.device, latents, first_row
        )
        self._encoded_row_count = len(latents)

    def _draw_vae_batch(self, rng: np.random.Generator) -> _JointBatch:
        """Keypoints learn from reconstruction and smoothness alone, without shifts."""
        task, table, settings = self.mdrnn_task, self.mdrnn_task.training_table, self.settings
        rows, vae = table.sample_starts(settings.batch_size, rng), self.vae_task.network
        get_observations = self.training_observations.get_observations
        max_shift = 0 if vae.keypoints else settings.max_shift
        offsets = rng.integers(-max_shift, max_shift + 1, (len(rows), 2))
        observations = get_observations(rows)
        vae_batch = self.vae_task.draw_batch(observations, table.rows["labels"][rows], rng, offsets)
        neighbours = get_observations(np.append(table.get_previous_rows(rows), rows + 1))
        if settings.motion_weight:
            weights = compute_motion_weights(
                vae.stack_images(observations), vae.stack_images(neighbours), settings.motion_weight
            )
            vae_batch.images["weights"] = torch.from_numpy(weights)
        for key in vae.image_keys:  # equal offsets preserve the motion
            neighbours[key] = shift_frames(neighbours[key], np.tile(offsets, (2, 1)))
        window_batch = None if vae.keypoints else task.draw_encoder_batch(rows, rng)
        return _JointBatch(vae_batch, to_tensors(neighbours), window_batch)

    def _compute_vae_loss(self, batch: _JointBatch) -> Tensor:
        """Reconstruct the middle one of three consecutive observations, and predict from two."""
        task, settings = self.mdrnn_task, self.settings
        loss, latents = self.vae_task.compute_loss_and_means(batch.vae_batch)
        previous_latents, next_latents = self.vae_task.network.encode(
            batch.neighbours, task.device
        ).chunk(2)
        roughness = 2 * functional.huber_loss(
            next_latents - latents,
            latents - previous_latents,
            reduction="sum",
            delta=_SMOOTHNESS_HUBER_DELTA,
        )
        loss = loss + settings.smoothness_weight * roughness / len(latents)
        if not batch.window_batch:
            return loss
        task_loss = task.compute_encoder_loss(batch.window_batch, previous_latents, latents)
        return loss + settings.task_weight * task_loss


@contextmanager
def _freeze_weights(network: nn.Module) -> Iterator[None]:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)
