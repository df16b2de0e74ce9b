"""Random image corruption, which makes the encoder robust to unseen visual changes."""

import numpy as np
import torch
from torch import Tensor

_COLOUR_MIXING_STD, _BRIGHTNESS_STD = 0.2, 30
_OVERLAY_GRID_SIZES, _ALPHA_THRESHOLD, _ALPHA_GAIN = (3, 6, 10, 16, 24), 0.7, 6


def shift_frames(frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Translate `frames` (n, height, width, c) by `offsets` (n, 2) pixels, repeating the edges."""
    margin, (_, height, width, _) = int(np.abs(offsets).max()), frames.shape
    padded_frames = np.pad(frames, [(0, 0), (margin, margin), (margin, margin), (0, 0)], "edge")
    crops = zip(padded_frames, margin - offsets, strict=True)
    return np.stack(
        [frame[top : top + height, left : left + width] for frame, (top, left) in crops]
    )


def augment_frames(frames: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply colour jitter and a random occluding overlay to uint8 `frames` (n, height, width, c).

    The overlay is a coarse grid of random colours and alpha values, upsampled bilinearly.
    """
    if (channel_count := frames.shape[3]) != 3:  # each group of three channels is one image
        channel_indices = torch.arange(channel_count + -channel_count % 3) % channel_count
        images = [augment_frames(frames[..., group], rng) for group in channel_indices.split(3)]
        return torch.cat(images, dim=3)[..., :channel_count]
    frame_count, grid_size = len(frames), int(rng.choice(_OVERLAY_GRID_SIZES))

    def sample_normal(*shape: int) -> Tensor:
        return torch.from_numpy(rng.standard_normal((frame_count, *shape), np.float32))

    colour_matrix = torch.eye(3) + _COLOUR_MIXING_STD * sample_normal(3, 3) * sample_normal(1, 1)
    offset = 128 + _BRIGHTNESS_STD * sample_normal(1, 1)
    jittered_frames = torch.baddbmm(offset, frames.flatten(1, 2).float() - 128, colour_matrix).view(
        frames.shape
    )
    overlay_grid = sample_normal(grid_size, grid_size, 4)
    global_colour_noise, local_colour_noise = (
        sample_normal(1, 1, 3) * sample_normal(1, 1, 1),
        overlay_grid[..., :3] * sample_normal(1, 1, 1),
    )
    overlay_grid[..., :3] = (
        128 + 128 * sample_normal(1, 1, 1) + 64 * (global_colour_noise + local_colour_noise)
    )
    overlay_grid[..., 3] = 0.5 + _ALPHA_GAIN * (
        overlay_grid[..., 3] - _ALPHA_THRESHOLD + 0.35 * sample_normal(1, 1)
    )
    overlay = torch.nn.functional.interpolate(
        overlay_grid.permute(0, 3, 1, 2), frames.shape[1:3], mode="bilinear"
    ).permute(0, 2, 3, 1)
    colours, alpha = overlay[..., :3], overlay[..., 3:].clamp(0, 1)
    return jittered_frames.lerp_(colours, alpha).clamp_(0, 255).to(torch.uint8)
