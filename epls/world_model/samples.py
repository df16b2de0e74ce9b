"""The encoded steps that a model file keeps, for objectives that are chosen after training."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from epls.mdrnn.network import MDRNN
from epls.mdrnn.sequences import SequenceTable, Windows
from epls.utility.numerics.seeds import create_rng

HELD_OUT_STEPS = 8
_MIN_COUNT, _MAX_COUNT = 128, 512
_MAX_CONTEXT_ELEMENTS = 2**18  # per set of contexts, unless `_MIN_COUNT` needs more


class ModelSamples(NamedTuple):
    """Start states from training episodes, and windows of held-out ones.

    A step concatenates a latent with the action that led to it, in float16.
    """

    start_contexts: Tensor
    """(n, context_frames, latent + action)."""
    contexts: Tensor
    """The same for each held-out window. The remaining tensors start with (n, `HELD_OUT_STEPS`)."""
    steps: Tensor
    valid_mask: Tensor
    rewards: Tensor
    """Relative to `MDRNN.reward_baseline`."""
    labels: Tensor
    infos: Tensor
    start_actions: Tensor
    """The action that followed each of `start_contexts`: (n, action)."""

    @classmethod
    def draw(
        cls, mdrnn: MDRNN, training_table: SequenceTable, held_out_table: SequenceTable
    ) -> Self:
        """Sample both tables uniformly."""
        step_size = mdrnn.latent_size + mdrnn.sizes["action_size"]
        count = _MAX_CONTEXT_ELEMENTS // (mdrnn.context_frames * step_size)
        count, rng = min(max(count, _MIN_COUNT), _MAX_COUNT), create_rng("samples")
        (start_rows, _), (rows, valid_mask) = (
            table.get_windows(table.sample_starts(count, rng), length, mdrnn.context_frames, length)
            for table, length in ((training_table, 1), (held_out_table, HELD_OUT_STEPS))
        )
        windows = Windows.from_rows(rows, valid_mask, mdrnn.reward_baseline)
        return cls(
            _concatenate_steps(start_rows[:, :-1]),
            _concatenate_steps(rows[:, :-HELD_OUT_STEPS]),
            _concatenate_steps(rows[:, -HELD_OUT_STEPS:]),
            windows.valid_mask,
            windows.rewards,
            windows.labels[..., : mdrnn.sizes["label_count"]],
            windows.infos,
            torch.from_numpy(start_rows["action"][:, -1].copy()).half(),
        )


def _concatenate_steps(rows: np.ndarray) -> Tensor:
    return torch.from_numpy(np.concatenate([rows["latent"], rows["action"]], axis=-1)).half()
