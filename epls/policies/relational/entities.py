"""Encodes a small image as entities: features of a 3x3 pixel window, plus its coordinates."""

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from epls.policies.relational.settings import RelationalSettings

# Subtracting the floor color maps most pixels to zero, which emphasizes the few other tiles.
_BACKGROUND_INTENSITY, _INTENSITY_SCALE = 199, 48
_COLOR_FREQUENCY_STD = 1.5


class Entities(nn.Module):
    """Two unpadded 2x2 convolutions, evaluated only at the positions of the selected entities."""

    coordinates: Tensor
    inner: Tensor
    waves: Tensor
    windows: Tensor

    def __init__(self, space: Box, settings: RelationalSettings) -> None:
        super().__init__()
        (first_channels, second_channels), (rows, columns, _) = settings.channels, space.shape
        self.is_sparse = settings.entities is not None
        self.entity_count = min(settings.entities or (rows - 2) * (columns - 2), rows * columns)
        self.first, self.second = (
            nn.Linear(4 * (3 + settings.colour_waves), first_channels),
            nn.Linear(4 * first_channels, second_channels),
        )
        self.embed = nn.Linear(second_channels, settings.width - 2, bias=False)
        for layer in (self.first, self.second, self.embed):
            nn.init.kaiming_normal_(layer.weight)
        self.register_buffer("waves", _COLOR_FREQUENCY_STD * torch.randn(3, settings.colour_waves))
        positions = torch.arange(rows * columns).view(rows, columns)
        # The padding indexes an extra background pixel, which `forward` appends.
        padded_positions = nn.functional.pad(positions, (1, 1, 1, 1), value=rows * columns)
        # The coordinates of the interior pixels range from -1 to 1.
        axes = [
            (torch.arange(length) - (length - 1) / 2) / max((length - 3) / 2, 1)
            for length in (rows, columns)
        ]
        windows = padded_positions.unfold(0, 3, 1).unfold(1, 3, 1).unfold(2, 2, 1).unfold(3, 2, 1)
        self.register_buffer("coordinates", torch.cartesian_prod(*axes), persistent=False)
        self.register_buffer("inner", positions[1:-1, 1:-1].flatten(), persistent=False)
        self.register_buffer("windows", windows.reshape(rows * columns, 16), persistent=False)

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Return the entities (n, entity_count, width) and their flat pixel indices."""
        pixels, batch_size = views.flatten(1, 2), len(views)
        positions = (
            self._select_rarest_pixels(pixels)
            if self.is_sparse
            else self.inner.expand(batch_size, -1)
        )
        values = nn.functional.pad(
            (pixels.float() - _BACKGROUND_INTENSITY) / _INTENSITY_SCALE, (0, 0, 0, 1)
        )
        values = torch.cat([values, (values @ self.waves).sin()], dim=2)
        window_indices = (
            self.windows[positions]
            + values.shape[1] * torch.arange(batch_size).to(positions)[:, None, None]
        )
        window_values = values.flatten(0, 1).index_select(0, window_indices.flatten())
        feature_maps = self.first(window_values.view(batch_size, self.entity_count, 4, -1)).relu()
        features = self.embed(self.second(feature_maps.flatten(2)).relu())
        return torch.cat([features, self.coordinates[positions]], dim=2), positions

    def _select_rarest_pixels(self, pixels: Tensor) -> Tensor:
        """Return the indices, shaped (n, entity_count), of the pixels with the rarest colors."""
        red, green, blue = pixels.int().unbind(2)
        colors = red << 16 | green << 8 | blue
        sorted_colors = colors.sort(dim=1).values
        counts = torch.searchsorted(sorted_colors, colors, right=True) - torch.searchsorted(
            sorted_colors, colors
        )
        return counts.argsort(dim=1, stable=True)[:, : self.entity_count]
