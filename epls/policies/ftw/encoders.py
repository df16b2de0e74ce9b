"""The FTW agent's observation encoder."""

import math

from gymnasium.spaces import Box
from torch import Tensor, nn

from epls.policies.ftw.settings import FtwSettings
from epls.policies.vtrace.network import is_image_space

_INPUT_RANGE = 4  # observations are rescaled to a zero-centered interval of this width


class Encoder(nn.Module):
    """A residual CNN for images if `is_convolutional` is set, otherwise a two-layer MLP."""

    def __init__(self, space: Box, settings: FtwSettings) -> None:
        super().__init__()
        feature_units, low, high = (
            settings.feature_units,
            float(space.low.min()),
            float(space.high.max()),
        )
        self.input_center, self.input_scale = low + (high - low) / 2, _INPUT_RANGE / (high - low)
        if not space.is_bounded():  # its adapter has scaled it
            self.input_center, self.input_scale = 0.0, 1.0
        self.is_convolutional = settings.is_convolutional and is_image_space(space)
        if self.is_convolutional:
            self.stem = nn.Sequential(
                *_create_same_convolution(3, 32, 8, 4, space.shape), nn.ReLU()
            )
            downsampled_shape = [-(-side // 4) for side in space.shape]
            self.stem.extend([*_create_same_convolution(32, 64, 4, 2, downsampled_shape)])
            self.residuals = nn.ModuleList(nn.Conv2d(64, 64, 3, padding=1) for _ in range(2))
            self.layers = nn.Sequential(
                nn.Linear(
                    64 * math.prod(-(-side // 2) for side in downsampled_shape[:2]), feature_units
                )
            )
        else:
            first_layer, second_layer = (
                nn.Linear(math.prod(space.shape), feature_units),
                nn.Linear(feature_units, feature_units),
            )
            self.layers = nn.Sequential(first_layer, nn.ReLU(), second_layer)
            for layer in (first_layer, second_layer):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, views: Tensor) -> Tensor:
        """Map `views`, shaped (n, *view_shape), to features shaped (n, feature_units)."""
        values = (views.float() - self.input_center).mul_(self.input_scale)
        if self.is_convolutional:
            values = self.stem(values.permute(0, 3, 1, 2))
            for residual in self.residuals:
                values = values + residual(values.relu())
            values = values.relu()
        return self.layers(values.flatten(1)).relu()


def _create_same_convolution(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int,
    shape: tuple[int, ...] | list[int],
) -> list[nn.Module]:
    """Return a convolution with "same" padding: each output side is ceil(input side / stride)."""
    vertical_padding, horizontal_padding = (
        kernel_size - 1 - (side - 1) % stride for side in shape[:2]
    )
    padding = (
        horizontal_padding // 2,
        horizontal_padding - horizontal_padding // 2,
        vertical_padding // 2,
        vertical_padding - vertical_padding // 2,
    )
    return [nn.ZeroPad2d(padding), nn.Conv2d(in_channels, out_channels, kernel_size, stride)]
