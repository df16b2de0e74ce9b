"""Unsupervised keypoints: the coordinates from which Gaussian blobs redraw a frame's foreground."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_IMAGE_SIZE = 32  # all positions are in pixels of a frame downsampled to this size
_INTENSITY_UNIT = 32
_FEATURE_COUNT = 16
_FREQUENCY_COUNT = 6  # of the position bias, along each axis
_BLOBS_PER_KEYPOINT = 3
_BLUR_STD, _BLUR_WEIGHT = 2.5, 8.0
_MIN_BLOB_EXPONENT = -20  # avoids subnormal numbers, which are slow
_STATISTICS_RATE = 0.02
_BACKGROUND_SAMPLE_COUNT = 15
_MIN_COORDINATE_STD = 0.5


class KeypointAutoencoder(nn.Module):
    """Locates keypoints by spatial softmax (Finn et al. 2016), in frames (n, 64, 64, channels).

    Coordinates are linear in an object's position, so they generalise to positions that few
    episodes show. The foreground is a frame minus the running per-pixel median. Everything is
    computed in float32, since bfloat16 would round away a slow object's motion.
    """

    background: Tensor
    coordinate_mean: Tensor
    coordinate_std: Tensor
    pixel_positions: Tensor
    cell_positions: Tensor
    bias_basis: Tensor
    blur_matrix: Tensor
    blob_assignments: Tensor

    def __init__(self, keypoint_count: int, channel_count: int) -> None:
        super().__init__()
        self.detector = nn.Sequential(
            nn.Conv2d(channel_count, _FEATURE_COUNT, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_FEATURE_COUNT, keypoint_count, 3, 1, 1),
        )
        blob_count = _BLOBS_PER_KEYPOINT * keypoint_count
        # A smooth bias lets keypoints distinguish parts that look alike by their region.
        self.position_bias = nn.Parameter(0.05 * torch.randn(keypoint_count, _FREQUENCY_COUNT**2))
        self.blob_mixing = nn.Parameter(0.1 * torch.randn(blob_count, keypoint_count))
        self.blob_colours = nn.Parameter(torch.zeros(blob_count * channel_count))
        self.blob_log_stds = nn.Parameter(torch.zeros(blob_count))
        self.register_buffer("background", torch.zeros(_IMAGE_SIZE, _IMAGE_SIZE, channel_count))
        self.register_buffer("coordinate_mean", torch.zeros(2 * keypoint_count))
        self.register_buffer("coordinate_std", torch.ones(2 * keypoint_count))
        pixels = torch.arange(_IMAGE_SIZE) - (_IMAGE_SIZE - 1) / 2
        cells = pixels[::2] + 0.5
        angles = torch.arange(_FREQUENCY_COUNT)[:, None] * (cells / _IMAGE_SIZE + 0.5) * math.pi
        constants = {
            "pixel_positions": pixels,
            "cell_positions": torch.cartesian_prod(cells, cells),
            "bias_basis": 3 * torch.kron(angles.cos(), angles.cos()),
            "blur_matrix": (((pixels - cells[:, None]) / _BLUR_STD).square() / -2).softmax(dim=1),
            "blob_assignments": torch.eye(keypoint_count).repeat(_BLOBS_PER_KEYPOINT, 1),
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)

    def update_background(self, frames: Tensor, rate: float = 1.0) -> None:
        """Move the background towards the per-pixel median of `frames`, by the fraction `rate`."""
        self.background.lerp_(_downsample_frames(frames).median(dim=0).values, rate)

    def encode(self, frames: Tensor) -> Tensor:
        """Return the standardised row and column of each keypoint: (n, 2 * keypoint_count)."""
        with torch.autocast("cpu", enabled=False):
            foreground = _downsample_frames(frames) - self.background
            return self._standardize_coordinates(self._locate_keypoints(foreground))

    def compute_loss(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summed reconstruction error, and the result of `encode`.

        The error is scaled like a full frame's with pixels in [0, 1]. It includes that of a blurred
        image, which attracts a blob from a distance. Unless gradients are disabled, the background
        and the coordinates' statistics move towards those of `frames`.
        """
        with torch.autocast("cpu", enabled=False):
            foreground = _downsample_frames(frames) - self.background
            coordinates = self._locate_keypoints(foreground)
            residuals = self._draw_blobs(coordinates) - foreground.flatten(2)
            blurred_rows = (self.blur_matrix @ residuals).unflatten(2, (_IMAGE_SIZE, -1))
            blurred_error = (self.blur_matrix @ blurred_rows).square().sum()
        if torch.is_grad_enabled():
            self._update_statistics(coordinates.detach().flatten(1))
            self.update_background(frames[:_BACKGROUND_SAMPLE_COUNT], _STATISTICS_RATE)
        error = residuals.square().sum() + _BLUR_WEIGHT * blurred_error
        return error * 4 * (_INTENSITY_UNIT / 255) ** 2, self._standardize_coordinates(coordinates)

    def _locate_keypoints(self, foreground: Tensor) -> Tensor:
        """Map a foreground (n, 32, 32, channels) to coordinates (n, keypoint_count, 2)."""
        logits = self.detector(foreground.permute(0, 3, 1, 2)).flatten(2)
        return (logits + self.position_bias @ self.bias_basis).softmax(dim=2) @ self.cell_positions

    def _standardize_coordinates(self, coordinates: Tensor) -> Tensor:
        return (coordinates.flatten(1) - self.coordinate_mean) / self.coordinate_std

    def _update_statistics(self, coordinates: Tensor) -> None:
        """A coordinate that varies less than the average one is not amplified: it may be noise."""
        std, mean = torch.std_mean(coordinates, dim=0, correction=0)
        min_std = std.square().mean().sqrt().clamp(min=_MIN_COORDINATE_STD)
        self.coordinate_mean.lerp_(mean, _STATISTICS_RATE)
        self.coordinate_std.lerp_(std.clamp(min=min_std), _STATISTICS_RATE)

    def _draw_blobs(self, coordinates: Tensor) -> Tensor:
        """Sum Gaussians at affine combinations of the keypoints: (n, 32, 32 * channels)."""
        mixing = self.blob_assignments + self.blob_mixing - self.blob_mixing.mean(1, keepdim=True)
        distances = (mixing @ coordinates)[..., None] - self.pixel_positions
        exponents = distances.square() * (-4 * self.blob_log_stds).exp()[:, None, None] / -2
        rows, columns = exponents.clamp(min=_MIN_BLOB_EXPONENT).exp().unbind(2)
        colours = 3 * self.blob_colours.view(len(mixing), 1, -1)
        return rows.mT @ (columns[..., None] * colours).flatten(2)


def _downsample_frames(frames: Tensor) -> Tensor:
    """Map uint8 frames to (n, 32, 32, channels), in units of `_INTENSITY_UNIT`."""
    images = frames.permute(0, 3, 1, 2).float()
    images = functional.avg_pool2d(images, 2, divisor_override=4 * _INTENSITY_UNIT)
    return images.permute(0, 2, 3, 1)
