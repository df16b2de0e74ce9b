"""The `vae` and `vae_trainer` config blocks."""

from typing import Annotated

from pydantic import Field

from epls.utility.config.settings import (
    Count,
    Hashed,
    NonNegative,
    NonNegativeInt,
    Settings,
    TrainerSettings,
    Unhashed,
    UnitInterval,
)


class VaeSettings(Settings):
    """The ConvVAE's architecture."""

    channels: Hashed[Annotated[list[Count], Field(min_length=3, max_length=3)]] = [64, 64, 128]
    """Layer widths of the encoder and the decoder: channels at 8x8, channels at 4x4, and units of
    the dense layer."""
    keypoint_count: Hashed[NonNegativeInt] = 0
    """If positive, the images' latents are the coordinates of this many keypoints, instead of
    `latent_size` numbers. That suits a few distinct objects before a static background.
    Keypoints train on unmodified images and have no KL term, so `vae_trainer.distorted_share`,
    `iterative_trainer.encoder.max_shift` and its `task_weight` do not apply."""
    is_labelled: Hashed[bool] = True
    """Train the VAE and the MDRNN to predict the game's auxiliary labels. If false, the game's
    planning cost is not used."""


class VaeTrainerSettings(TrainerSettings):
    """The ConvVAE's training schedule and loss weights."""

    max_epochs: Hashed[Count] = 24
    """Number of passes over the training episodes."""
    kl_weight: Hashed[NonNegative | None] = None
    """Weight of the KL divergence, relative to the squared error summed over an observation. By
    default 0.02 with images, in which an object may cover few pixels, and else 0.2."""
    label_weight: Hashed[NonNegative] = 3.0
    """Weight of the squared error on the game's auxiliary labels, predicted from the latent."""
    distorted_share: Hashed[UnitInterval] = 0.0
    """Fraction of the input frames that are corrupted by colour jitter and occlusion. The
    reconstruction targets stay uncorrupted."""
    logging_num_reconstructions: Unhashed[NonNegativeInt] = 16
    """Number of held-out reconstructions, and of samples from the prior, logged to TensorBoard."""

    def get_kl_weight(self, has_images: bool) -> float:
        default_weight = 0.02 if has_images else 0.2
        return default_weight if self.kl_weight is None else self.kl_weight
