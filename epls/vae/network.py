"""The world model's encoder and decoder, for any mix of images, vectors and symbols."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from epls.utility.nn.stored_module import StoredModule
from epls.utility.spaces.observations import (
    FRAME_SPEC,
    MAX_FEATURE_COUNT,
    ArraySpec,
    Observation,
    ObservationSpec,
    count_observations,
    index_observations,
)
from epls.utility.storage.observation_statistics import ArrayStatistics
from epls.vae.conv_vae import ConvVAE
from epls.vae.dense_vae import DenseVAE
from epls.vae.features import FeatureCodec
from epls.vae.keypoints import KeypointAutoencoder

MAX_DIRECT_FEATURES = 512
"""The maximum number of features that are latents as they are."""

_MAX_CLASSES_PER_ELEMENT = 64

type Parts = Mapping[str, np.ndarray | Tensor]


class ObservationVAE(StoredModule):
    """Maps observations to latents of size `latent_size`, which concatenate up to three blocks.

    These are the `ConvVAE`'s latents or the keypoints of all images, stacked along their channels;
    the `DenseVAE`'s latents of the largest other parts; and the features of the remaining parts,
    uncompressed.
    """

    stored_names = {
        "patch_embedding": "patch_reader",
        "latent_projection": "expander",
        "patch_projection": "patch_writer",
        "label_head": "label_reader",
    }
    inlined_module = "conv_vae"

    def __init__(
        self,
        latent_size: int,
        channels: Sequence[int],
        label_count: int,
        parts: Sequence[tuple[str, Mapping[str, Any]]] = (),
        keypoint_count: int = 0,
    ) -> None:
        """`latent_size` is that of each VAE. `parts` is the input's spec; by default, one frame."""
        super().__init__()
        self.sizes = {"latent_size": latent_size, "channels": channels, "label_count": label_count}
        self.sizes |= {"parts": parts} if parts else {}
        self.sizes |= {"keypoint_count": keypoint_count} if keypoint_count else {}
        self.spec = {key: ArraySpec.from_json(spec) for key, spec in parts} or FRAME_SPEC
        self.label_count = label_count
        self.image_keys = [key for key, spec in self.spec.items() if spec.kind == "image"]
        self._channel_counts = [self.spec[key].shape[2] for key in self.image_keys]
        self.codec_by_key = {
            key: FeatureCodec(spec) for key, spec in self.spec.items() if spec.kind != "image"
        }
        self.direct_keys = sorted(self.codec_by_key, key=lambda key: self._count_features([key]))
        self.dense_keys: list[str] = []
        while self._count_features(self.direct_keys) > MAX_DIRECT_FEATURES:
            self.dense_keys.append(self.direct_keys.pop())
        self.codecs = nn.ModuleList(self.codec_by_key.values())
        channel_count, dense_count = (
            sum(self._channel_counts),
            self._count_features(self.dense_keys),
        )
        self.image_latent_size = (2 * keypoint_count or latent_size) * bool(channel_count)
        self.conv_vae = (
            ConvVAE(self.image_latent_size, channels, channel_count, has_encoder=not keypoint_count)
            if channel_count
            else None
        )
        self.keypoints = (
            KeypointAutoencoder(keypoint_count, channel_count)
            if keypoint_count and channel_count
            else None
        )
        self.dense_vae = DenseVAE(latent_size, channels[2], dense_count) if dense_count else None
        self.dense_latent_size = latent_size * bool(dense_count)
        self._block_sizes = [
            self.image_latent_size,
            self.dense_latent_size,
            self._count_features(self.direct_keys),
        ]
        self.latent_size = sum(self._block_sizes)
        if label_count:
            self.label_head = nn.Sequential(
                nn.Linear(self.latent_size, 64), nn.SiLU(), nn.Linear(64, label_count)
            )

    @property
    def is_trainable(self) -> bool:
        return any(True for _ in self.parameters())

    def accepts(self, spec: ObservationSpec) -> bool:
        """Return whether `spec` has the same parts as the network's, with the same shapes."""
        return {key: str(array) for key, array in spec.items()} == {
            key: str(array) for key, array in self.spec.items()
        }

    def cast_weights(self, dtype: torch.dtype) -> Self:
        """Convert the weights to `dtype`, except for the codecs and the keypoints."""
        for module in self.children():
            if module not in (self.codecs, self.keypoints):
                module.to(dtype)
        return self

    @torch.no_grad()
    def adapt_to_data(
        self, statistics: Mapping[str, ArrayStatistics], observations: Observation
    ) -> None:
        """Standardise the features by `statistics`, and centre the images on `observations`."""
        for key, codec in self.codec_by_key.items():
            codec.set_statistics(statistics[key])
        if self.conv_vae:
            frames = torch.from_numpy(self.stack_images(observations))
            self.conv_vae.center_biases(frames)
            if self.keypoints:
                self.keypoints.update_background(frames)

    def stack_images(self, observations: Observation) -> np.ndarray:
        """Return the ConvVAE's input: uint8 (n, 64, 64, channels of all images)."""
        images = [observations[key] for key in self.image_keys]
        return images[0] if len(images) == 1 else np.concatenate(images, axis=3)

    def compute_features(
        self, observations: Parts, keys: Sequence[str], device: torch.device
    ) -> Tensor:
        """Return the concatenated features (n, feature_count) of the parts called `keys`."""
        features = [
            self.codec_by_key[key].encode(torch.as_tensor(observations[key], device=device))
            for key in keys
        ]
        return torch.cat(features, dim=1)

    def encode(self, observations: Parts, device: torch.device) -> Tensor:
        """Return the float32 posterior mean (n, latent_size) of each observation."""
        blocks = []
        if self.conv_vae:
            images = [torch.as_tensor(observations[key], device=device) for key in self.image_keys]
            frames = images[0] if len(images) == 1 else torch.cat(images, dim=3)
            blocks.append((self.keypoints or self.conv_vae).encode(frames))
        if self.dense_vae:
            features = self.compute_features(observations, self.dense_keys, device)
            blocks.append(self.dense_vae.compute_posterior(features)[0])
        if self.direct_keys:
            blocks.append(self.compute_features(observations, self.direct_keys, device))
        return torch.cat(blocks, dim=1)

    def decode(self, latents: Tensor) -> Observation:
        """Map latents (n, latent_size) to a batch of observations."""
        tensors = self.decode_vectors(latents)
        if self.conv_vae:
            frames = self.conv_vae.decode(latents[:, : self.image_latent_size].float())
            tensors |= zip(self.image_keys, frames.split(self._channel_counts, dim=3), strict=True)
        return {
            key: _cast_values(tensors[key].numpy(force=True), spec)
            for key, spec in self.spec.items()
        }

    def decode_vectors(self, latents: Tensor) -> dict[str, Tensor]:
        """Map latents (n, latent_size) to the parts that are not images, differentiably."""
        _, dense_latents, features = latents.float().split(self._block_sizes, dim=1)
        tensors = self._decode_features(features, self.direct_keys)
        if self.dense_vae:
            tensors |= self._decode_features(self.dense_vae.decode(dense_latents), self.dense_keys)
        return tensors

    def _decode_features(self, features: Tensor, keys: Sequence[str]) -> dict[str, Tensor]:
        if not keys:
            return {}
        blocks = features.split([self._count_features([key]) for key in keys], dim=1)
        return {
            key: self.codec_by_key[key].decode(block)
            for key, block in zip(keys, blocks, strict=True)
        }

    def _count_features(self, keys: Iterable[str]) -> int:
        return sum(self.codec_by_key[key].feature_count for key in keys)


def _cast_values(values: np.ndarray, spec: ArraySpec) -> np.ndarray:
    if spec.kind == "categorical":
        values = values.round().clip(0, np.iinfo(spec.dtype).max)
    return values.astype(spec.dtype, copy=False)


def describe_parts(spec: ObservationSpec, statistics: Mapping[str, ArrayStatistics]) -> list[Any]:
    """Return the `parts` argument of an `ObservationVAE`, in the form in which JSON stores it.

    Spaces often declare far more symbols than they use, such as every byte. Such a part gets one
    class per value up to the largest that occurs, plus one. If those are still too many, its values
    are standardised instead.
    """
    parts = []
    for key, array_spec in spec.items():
        element_count, class_count = int(np.prod(array_spec.shape)), array_spec.class_count
        max_count = min(
            _MAX_CLASSES_PER_ELEMENT if element_count > 1 else MAX_FEATURE_COUNT,
            MAX_FEATURE_COUNT // element_count,
        )
        if class_count > max_count:
            class_count = int(statistics[key].maximum.max()) + 2
        array_spec = replace(array_spec, class_count=class_count * (class_count <= max_count))
        parts.append([key, asdict(array_spec) | {"shape": list(array_spec.shape)}])
    return parts


@torch.no_grad()
def encode_observations(
    vae: ObservationVAE, observations: Observation, device: torch.device
) -> Tensor:
    """Return the posterior means (n, latent) of any number of observations, in padded batches.

    Padding limits the number of batch shapes: oneDNN compiles and caches a kernel for each, which
    costs time and memory.
    """
    count = count_observations(observations)
    indices = np.arange(count + -count % 32).clip(max=count - 1)
    batches = (indices[start : start + 256] for start in range(0, len(indices), 256))
    latents = [vae.encode(index_observations(observations, batch), device) for batch in batches]
    return torch.cat(latents)[:count]
