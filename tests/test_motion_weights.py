import numpy as np
import pytest
import torch

from epls.vae.conv_vae import to_patches
from epls.vae.motion_weights import compute_motion_weights


@pytest.mark.parametrize(("moving_count", "expected_weight"), [(3, 21), (1024, 3), (4096, 1.5)])
def test_weights_mark_the_patch_elements_of_moving_pixels(moving_count, expected_weight):
    rng, frames = np.random.default_rng(0), np.full((1, 64, 64, 3), 128, np.uint8)
    neighbours = frames.repeat(2, axis=0)
    rows, columns = np.divmod(rng.permutation(64 * 64)[:moving_count], 64)
    neighbours[np.arange(moving_count) % 2, rows, columns, np.arange(moving_count) % 3] = 0
    weights = compute_motion_weights(frames, neighbours, 20)
    patches = to_patches(torch.from_numpy(neighbours), torch.float32).unflatten(3, (64, 3))
    is_moving = patches.any(dim=(0, 4), keepdim=True).numpy()
    assert weights == pytest.approx(np.where(is_moving, expected_weight, 1))
