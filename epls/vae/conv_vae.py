"""The ConvVAE (Ha and Schmidhuber 2018), which maps 64x64 frames to latents and back."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

PIXEL_SCALE = 64
_PATCH_AREA = 8 * 8


class ConvVAE(nn.Module):
    """A convolutional VAE of uint8 frames shaped (n, 64, 64, channel_count).

    The first and last layers are linear maps of 8x8 patches, so no convolution runs at full
    resolution.
    """

    def __init__(
        self,
        latent_size: int,
        channels: Sequence[int],
        channel_count: int,
        has_encoder: bool = True,
    ) -> None:
        """Without `has_encoder`, it only decodes the latents of another encoder."""
        super().__init__()
        self.channel_count = channel_count
        fine_channels, coarse_channels, hidden_units = channels
        self.has_encoder = has_encoder
        if has_encoder:
            self.patch_embedding = nn.Linear(_PATCH_AREA * channel_count, fine_channels)
            self.encoder = nn.Sequential(
                nn.SiLU(),
                nn.Conv2d(fine_channels, coarse_channels, 3, 2, 1),
                nn.SiLU(),
                nn.Flatten(),
                nn.Linear(coarse_channels * 16, hidden_units),
                nn.SiLU(),
                nn.Linear(hidden_units, 2 * latent_size),
            )
        self.latent_projection = nn.Sequential(
            nn.Linear(latent_size, hidden_units),
            nn.SiLU(),
            nn.Linear(hidden_units, coarse_channels * 16),
            nn.SiLU(),
        )
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(coarse_channels, fine_channels, 4, 2, 1), nn.SiLU()
        )
        self.patch_projection = nn.Linear(fine_channels, _PATCH_AREA * channel_count)

    @torch.no_grad()
    def center_biases(self, frames: Tensor) -> None:
        """Centre the input and output layers on the mean patch of `frames`.

        Without this initialisation, learning a uniform background takes several epochs.
        """
        mean_patch = to_patches(frames, torch.float32).mean(dim=(0, 1, 2))
        if self.has_encoder:
            self.patch_embedding.bias.sub_(self.patch_embedding.weight @ mean_patch)
        self.patch_projection.bias.add_(mean_patch)

    def compute_posterior(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Map patches (n, 8, 8, 64 * c) to the posterior's mean and log-variance (n, latent)."""
        feature_maps = self.patch_embedding(patches).permute(0, 3, 1, 2)
        mean, log_variance = self.encoder(feature_maps).float().chunk(2, dim=1)
        return mean, log_variance - 4  # a small initial variance speeds up the first epoch

    def decode_patches(self, latents: Tensor) -> Tensor:
        """Map latents (n, latent) to normalised patches (n, 8, 8, 64 * c)."""
        feature_maps = (
            self.latent_projection(latents).view(len(latents), 4, 4, -1).permute(0, 3, 1, 2)
        )
        return self.patch_projection(self.decoder(feature_maps).permute(0, 2, 3, 1).contiguous())

    def encode(self, frames: Tensor) -> Tensor:
        """Return the posterior mean (n, latent) of each frame."""
        return self.compute_posterior(to_patches(frames, next(self.parameters()).dtype))[0]

    def decode(self, latents: Tensor) -> Tensor:
        """Map latents (n, latent) to uint8 frames (n, 64, 64, c)."""
        patches = (
            self.decode_patches(latents.to(next(self.parameters()).dtype)).float() * PIXEL_SCALE
            + 128
        )
        frames = patches.view(len(latents), 8, 8, 8, -1).transpose(2, 3)
        frames = frames.reshape(-1, 64, 64, self.channel_count)
        return frames.round().clamp(0, 255).to(torch.uint8)


def to_patches(frames: Tensor, dtype: torch.dtype) -> Tensor:
    """Map uint8 frames to patches (n, 8, 8, 64 * c) of (pixel - 128) / `PIXEL_SCALE`."""
    # Transposing int64 words is faster than transposing bytes, but ONNX cannot do so.
    rows = frames.contiguous().view(-1, 8, 8, 8, 8 * frames.shape[3])
    if torch.compiler.is_exporting():
        patches = rows.transpose(2, 3).flatten(3)
    else:
        patches = rows.view(torch.int64).transpose(2, 3).contiguous().view(torch.uint8).flatten(3)
    return patches.to(dtype).sub_(128).mul_(1 / PIXEL_SCALE)
