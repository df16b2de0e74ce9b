"""The VAE's loss, on episodes streamed from disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence

from epls.utility.media.observations import visualize_observations
from epls.utility.nn.devices import select_compute_dtype
from epls.utility.nn.tensor_trees import move_tensors, to_tensors
from epls.utility.nn.updates import LossBatch
from epls.utility.numerics.seeds import create_rng
from epls.utility.spaces.observations import (
    Observation,
    concatenate_observations,
    index_observations,
)
from epls.utility.storage.datasets import Dataset
from epls.vae.augmentation import augment_frames, shift_frames
from epls.vae.batches import Batch, shuffle_observations
from epls.vae.conv_vae import PIXEL_SCALE, to_patches
from epls.vae.network import ObservationVAE
from epls.vae.settings import VaeTrainerSettings

_VALIDATION_BATCH_COUNT = 16
_PRIOR = Normal(0.0, 1.0)
_COLOUR_NOISE_STD = 2 / PIXEL_SCALE  # image resizing rounds differently on different CPUs
_BASELINE_FRAME_COUNT = 512
_MIN_BASELINE_ERROR = 64 * 64 * 3 * (_COLOUR_NOISE_STD * PIXEL_SCALE / 255) ** 2


@dataclass(frozen=True)
class FrameTransforms:
    """Game-specific batch transforms. `remove_background` gives the reconstruction targets."""

    remove_background: Callable[[np.ndarray], np.ndarray]
    mirror_batch: Callable[[Observation, np.ndarray], Batch] | None
    """Mirrors observations and labels. None if the game has no symmetry."""


class VaeBatch(NamedTuple):
    """Observations with the random variates of their loss. Each tensor has one row for each."""

    images: dict[str, Tensor]
    """The encoder's `inputs` and the decoder's `targets` as uint8, if there are images, and
    optionally the `weights` (n, 8, 8, 64, 1) of each patch's pixels."""
    vectors: dict[str, Tensor]
    """The other parts."""
    noises: dict[str, Tensor]
    labels: Tensor


class VaeTask:
    """The `TrainingTask` of the VAE: reconstruction, KL divergence and auxiliary label losses."""

    name = "VAE"

    def __init__(
        self,
        network: ObservationVAE,
        dataset: Dataset,
        transforms: FrameTransforms,
        settings: VaeTrainerSettings,
        device: torch.device,
    ) -> None:
        self.network, self.dataset, self.transforms = network, dataset, transforms
        self.settings, self.device = settings, device
        frame_count = sum(episode.info.decisions + 1 for episode in dataset.training)
        self.batches_per_epoch = -(-frame_count // settings.batch_size)
        self.loss_weights = {
            "pixels": 1,
            "keypoints": 1,
            "features": 1,
            "kl": settings.get_kl_weight(has_images=bool(network.image_keys)),
            "labels": settings.label_weight,
        }

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[LossBatch]:
        """Yield one epoch's batches. In a symmetric game, half of each is mirrored."""
        batches = shuffle_observations(self.dataset.training, self.settings.batch_size, rng)
        for observations, labels in batches:
            if self.transforms.mirror_batch and (count := len(labels) // 2):
                mirrored_observations, labels[:count] = self.transforms.mirror_batch(
                    index_observations(observations, slice(count)), labels[:count]
                )
                for key, array in mirrored_observations.items():
                    observations[key][:count] = array
            yield LossBatch(
                self.name, self.compute_loss, self.draw_batch(observations, labels, rng)
            )

    def draw_batch(
        self,
        observations: Observation,
        labels: np.ndarray,
        rng: np.random.Generator,
        offsets: np.ndarray | None = None,
    ) -> VaeBatch:
        """Return the input of `compute_loss_and_means`, on the CPU.

        The encoder sees the images shifted by `offsets` (n, 2), and the decoder must undo that.
        """
        network, images, noises = self.network, {}, {}

        def sample_normal(size: int) -> np.ndarray:
            return rng.standard_normal((len(labels), size), np.float32)

        if network.conv_vae:
            inputs = frames = network.stack_images(observations)
            if not network.keypoints:
                noises["colour"] = sample_normal(frames.shape[3]) * _COLOUR_NOISE_STD
                inputs = frames if offsets is None else shift_frames(frames, offsets)
                inputs = self._distort_frames(inputs, rng)
                noises["image"] = sample_normal(network.image_latent_size)
            images = {"inputs": inputs, "targets": self.transforms.remove_background(frames)}
        if network.dense_vae:
            noises["dense"] = sample_normal(network.dense_latent_size)
        vectors = {key: observations[key] for key in network.codec_by_key}
        return VaeBatch(
            to_tensors(images), to_tensors(vectors), to_tensors(noises), torch.from_numpy(labels)
        )

    def compute_loss_and_means(self, batch: VaeBatch) -> tuple[Tensor, Tensor]:
        """Return the weighted loss, and the posterior means (n, latent)."""
        loss_terms, means = self._compute_loss_terms(batch)
        losses = [self.loss_weights[name] * loss for name, loss in loss_terms.items()]
        return torch.stack(losses).sum(), means

    def compute_loss(self, batch: VaeBatch) -> Tensor:
        return self.compute_loss_and_means(batch)[0]

    def evaluate_held_out(self, is_final: bool) -> dict[str, float]:
        """Return the loss terms on held-out data."""
        rng = create_rng("validation")
        batches = shuffle_observations(self.dataset.held_out, self.settings.batch_size, rng)
        observation_batches, labels = zip(*islice(batches, _VALIDATION_BATCH_COUNT), strict=True)
        observations = concatenate_observations(observation_batches)
        return self._evaluate_loss_terms(observations, np.concatenate(labels), rng)

    def render_images(self) -> dict[str, np.ndarray]:
        """Return held-out observations above their reconstructions, and samples of the prior."""
        if not (count := self.settings.logging_num_reconstructions):
            return {}
        rng, network = create_rng("images"), self.network
        originals, _ = next(shuffle_observations(self.dataset.held_out, count, rng))
        prior_latents = rng.standard_normal((count, network.latent_size), np.float32)
        rows_by_tag = {
            "reconstructions": [originals, network.decode(network.encode(originals, self.device))],
            "prior_samples": [network.decode(torch.as_tensor(prior_latents, device=self.device))],
        }
        return {
            tag: np.concatenate([visualize_observations(row) for row in rows], axis=1)
            for tag, rows in rows_by_tag.items()
        }

    def compute_relative_errors(self) -> dict[str, float]:
        """Return the training errors, divided by those of the mean patch and the mean features.

        The mean patch is what a new network outputs. An input is omitted if it varies less than the
        colour noise, since it then leaves nothing to learn.
        """
        rng, network, baseline_errors = create_rng("baseline"), self.network, {}
        observations, labels = next(
            shuffle_observations(self.dataset.training, _BASELINE_FRAME_COUNT, rng)
        )
        if network.conv_vae:
            frames = self.transforms.remove_background(network.stack_images(observations))
            patches = to_patches(torch.from_numpy(frames), torch.float32)
            variance = float(patches.var(dim=(0, 1, 2), correction=0).mean())
            baseline_errors["pixel"] = variance * frames[0].size * (PIXEL_SCALE / 255) ** 2
        if network.dense_vae:
            features = network.compute_features(observations, network.dense_keys, self.device)
            baseline_errors["feature"] = float(features.var(dim=0, correction=0).sum())
        loss_terms = self._evaluate_loss_terms(observations, labels, rng)
        return {
            name: loss_terms[f"{name}s"] / baseline_error
            for name, baseline_error in baseline_errors.items()
            if baseline_error >= _MIN_BASELINE_ERROR
        }

    def _compute_loss_terms(self, batch: VaeBatch) -> tuple[dict[str, Tensor], Tensor]:
        """Return the unweighted loss terms per observation, and the posterior means (n, latent)."""
        network, latent_blocks, mean_blocks = self.network, [], []
        sums: dict[str, Tensor] = {}
        images, dtype = batch.images, select_compute_dtype(self.device)

        def sample_latents(mean: Tensor, log_variance: Tensor, noise: Tensor) -> Tensor:
            posterior = Normal(mean, (log_variance / 2).exp(), validate_args=False)
            sums["kl"] = sums.get("kl", 0) + kl_divergence(posterior, _PRIOR).sum()
            mean_blocks.append(mean)
            latent_blocks.append(mean + noise * posterior.scale)
            return latent_blocks[-1]

        if conv_vae := network.conv_vae:
            if keypoints := network.keypoints:
                sums["keypoints"], coordinates = keypoints.compute_loss(images["inputs"])
                mean_blocks.append(coordinates)
                latent_blocks.append(coordinates)
                latents = coordinates.detach()  # this decoder could memorise any encoding
            else:
                patches = to_patches(images["inputs"], dtype)
                patches.add_(batch.noises["colour"].to(dtype).repeat(1, 64)[:, None, None])
                latents = sample_latents(
                    *conv_vae.compute_posterior(patches), batch.noises["image"]
                )
            residuals = conv_vae.decode_patches(latents) - to_patches(images["targets"], dtype)
            errors = residuals * residuals  # in bfloat16 this is much faster than mse_loss
            if "weights" in images:
                errors = errors.unflatten(3, (64, -1)) * images["weights"].to(dtype)
            sums["pixels"] = errors.sum().float() * (PIXEL_SCALE / 255) ** 2  # for pixels in [0, 1]
        if dense_vae := network.dense_vae:
            features = network.compute_features(batch.vectors, network.dense_keys, self.device)
            latents = sample_latents(*dense_vae.compute_posterior(features), batch.noises["dense"])
            sums["features"] = (dense_vae.decode(latents) - features).square().sum()
        if keys := network.direct_keys:
            mean_blocks.append(network.compute_features(batch.vectors, keys, self.device))
            latent_blocks.append(mean_blocks[-1])
        if network.label_count:
            predictions = network.label_head(torch.cat(latent_blocks, dim=1))
            sums["labels"] = (predictions - batch.labels).square().sum()
        count = len(batch.labels)
        loss_terms = {name: sums[name] / count for name in self.loss_weights if name in sums}
        return loss_terms, torch.cat(mean_blocks, dim=1)

    def _evaluate_loss_terms(
        self, observations: Observation, labels: np.ndarray, rng: np.random.Generator
    ) -> dict[str, float]:
        batch = move_tensors(self.draw_batch(observations, labels, rng), self.device)
        return {name: float(loss) for name, loss in self._compute_loss_terms(batch)[0].items()}

    def _distort_frames(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return `frames` with `distorted_share` of them augmented."""
        if count := round(self.settings.distorted_share * len(frames)):
            frames, indices = frames.copy(), rng.permutation(len(frames))[:count]
            with torch.autocast("cpu", enabled=False):
                frames[indices] = augment_frames(torch.from_numpy(frames[indices]), rng).numpy()
        return frames
