"""The UNREAL auxiliary tasks (Jaderberg et al. 2017): pixel control and reward prediction."""

import torch
from torch import Tensor, nn

from epls.policies.vtrace.network import Experience
from epls.policies.vtrace.returns import compute_vtrace

_MAX_CELLS_PER_SIDE, _PIXEL_DISCOUNT = 20, 0.9
# Pixel control uses only every n-th sequence, because its head costs more than the recurrent core.
SEQUENCE_STRIDE = 8


class PixelControl(nn.Module):
    """A dueling Q-network for maximizing the pixel change in each cell of a central image crop."""

    def __init__(self, input_size: int, image_size: int, action_count: int) -> None:
        super().__init__()
        self.cell_size = max(image_size // _MAX_CELLS_PER_SIDE, 2)
        self.cells_per_side = max(
            min(image_size // self.cell_size, _MAX_CELLS_PER_SIDE) // 2 * 2, 2
        )
        self.feature_map_size = self.cells_per_side // 2
        self.expand = nn.Linear(input_size, 32 * self.feature_map_size**2)
        self.duel = nn.ConvTranspose2d(32, 1 + action_count, 4, 2, 1)

    def compute_pixel_changes(self, views: Tensor) -> Tensor:
        """Return each cell's mean absolute pixel change between consecutive steps.

        `views` is (steps + 1, sequences, height, width, 3), and the result is (steps, sequences,
        cells, cells).
        """
        crop_size = self.cell_size * self.cells_per_side
        top, left = ((length - crop_size) // 2 for length in views.shape[2:4])
        central_crop = views[:, :, top : top + crop_size, left : left + crop_size].float() / 255
        return nn.functional.avg_pool2d(central_crop.diff(dim=0).abs().mean(dim=-1), self.cell_size)

    def compute_loss(self, latents: Tensor, batch: Experience) -> Tensor:
        """Return the n-step Q-learning loss. `latents` is (steps + 1, sequences, input_size)."""
        is_continuing = ~batch.is_first[1:, :, None, None]
        feature_maps = (
            self.expand(latents).relu().view(-1, 32, self.feature_map_size, self.feature_map_size)
        )
        values, advantages = (
            self.duel(feature_maps).unflatten(0, latents.shape[:2]).tensor_split([1], dim=2)
        )
        q_values = values + advantages - advantages.mean(dim=2, keepdim=True)
        rewards = self.compute_pixel_changes(batch.views) * is_continuing
        # With importance ratios of 1, V-trace gives n-step returns bootstrapped from max Q.
        targets, _ = compute_vtrace(
            0 * rewards, rewards, _PIXEL_DISCOUNT * is_continuing, q_values.amax(dim=2)
        )
        action_q_values = q_values[:-1].take_along_dim(
            batch.actions[:-1, :, None, None, None], dim=2
        )
        return (action_q_values[:, :, 0] - targets).square().sum(dim=(2, 3)).mean() / 2


class RewardPrediction(nn.Module):
    """Classifies the sign of the next reward from the features of three consecutive steps."""

    def __init__(self, feature_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3 * feature_size, 128), nn.ReLU(), nn.Linear(128, 3))

    def compute_loss(self, features: Tensor, signs: Tensor) -> Tensor:
        """Return the cross-entropy for `features` (n, 3, feature_size), or 0 if n is 0."""
        if not len(signs):
            return features.new_zeros(())
        return nn.functional.cross_entropy(self.layers(features.flatten(1)), signs + 1)


def find_reward_samples(rewards: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor]:
    """Return the runs of three steps in one episode, and the sign (n,) of each one's last reward.

    A run is the row (n, 2) of its first step and its sequence. The inputs are (steps, sequences).
    """
    starts = (~(is_first[1:-2] | is_first[2:-1])).nonzero()
    return starts, rewards[starts[:, 0] + 2, starts[:, 1]].sign().long()


def gather_runs(values: Tensor, starts: Tensor) -> Tensor:
    """Map `values` (steps, sequences, ...) to those (n, 3, ...) of the runs at `starts`."""
    return torch.stack([values[starts[:, 0] + offset, starts[:, 1]] for offset in range(3)], dim=1)


def sample_balanced(signs: Tensor, max_count: int, rng: torch.Generator) -> Tensor:
    """Return indices of equally many zero and nonzero `signs`, up to `max_count` of each."""
    class_indices = [(signs == 0).nonzero()[:, 0], (signs != 0).nonzero()[:, 0]]
    if not (count := min(max_count, *map(len, class_indices))):
        return signs[:0]
    return torch.cat([x[torch.randperm(len(x), generator=rng)[:count]] for x in class_indices])
