"""The replay buffers of the auxiliary tasks, as tensors that a member's checkpoint holds."""

import torch
from torch import Tensor

from epls.policies.ftw.auxiliary import find_reward_samples, gather_runs
from epls.policies.vtrace.network import Experience
from epls.utility.storage.tensor_files import Tensors

SEQUENCE_CAPACITY, _CLASS_CAPACITY = 100, 800
MAX_REWARD_VIEWS = 2 * 3 * _CLASS_CAPACITY  # two classes, of runs of three views


def append_sequences(replay: Tensors, experience: Experience) -> Tensors:
    """Return the latest sequences, by field of `Experience`."""
    return {
        name: torch.cat([replay.get(name, tensor[:, :0]), tensor], dim=1)[:, -SEQUENCE_CAPACITY:]
        for name, tensor in experience._asdict().items()
    }


def sample_sequences(replay: Tensors, count: int, rng: torch.Generator) -> Experience:
    sequences = Experience(*(replay[name] for name in Experience._fields))
    return sequences.select_sequences(
        torch.randperm(sequences.views.shape[1], generator=rng)[:count]
    )


def append_reward_samples(replay: Tensors, experience: Experience, rewards: Tensor) -> Tensors:
    """Return the latest `runs` (n, 3, ...) of views with their reward's `signs` (n,).

    Zero and nonzero rewards have separate capacities, so that a rare class is not displaced.
    """
    starts, new_signs = find_reward_samples(rewards, experience.is_first)
    indices = _select_latest(new_signs)
    new_samples = {
        "runs": gather_runs(experience.views, starts[indices]),
        "signs": new_signs[indices],
    }
    samples = {name: torch.cat([replay.get(name, x[:0]), x]) for name, x in new_samples.items()}
    indices = _select_latest(samples["signs"])
    return {name: tensor[indices] for name, tensor in samples.items()}


def _select_latest(signs: Tensor) -> Tensor:
    return torch.cat([mask.nonzero()[-_CLASS_CAPACITY:, 0] for mask in (signs == 0, signs != 0)])
