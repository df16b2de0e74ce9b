"""A memory-mapped table of encoded episodes, from which training samples windows."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epls.utility.numerics.seeds import create_rng
from epls.utility.storage.row_file import RowFile

_DELTA_SAMPLE_COUNT = 4096
_MIN_DELTA_UNIT = 0.05  # latents have a standard deviation of about 1


class LatentEpisode(NamedTuple):
    """An encoded `Episode`. `latents` and `labels` have one more row than `actions`."""

    latents: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    labels: np.ndarray
    is_terminated: bool
    masks: np.ndarray | bool = True
    """The choices that were valid for each action, shaped like `actions`."""
    infos: np.ndarray | None = None
    """The learned `info` values of each decision: (decisions, keys)."""


class Windows(NamedTuple):
    """A batch of windows. All but the first three tensors are shaped (windows, steps, ...)."""

    context_latents: Tensor
    """(windows, context_frames, latent). The last is the latent at the first action."""
    context_actions: Tensor
    """The actions between them: (windows, context_frames - 1, action)."""
    valid_mask: Tensor
    """False for the steps that pad a window after its sequence's end: (windows, steps)."""
    actions: Tensor
    masks: Tensor
    rewards: Tensor
    terminals: Tensor
    latents: Tensor
    labels: Tensor
    """Like `latents`, those of the observation after each action."""
    infos: Tensor

    @classmethod
    def from_rows(cls, rows: np.ndarray, valid_mask: np.ndarray, reward_baseline: float) -> Windows:
        """Convert the result of `SequenceTable.get_windows`, and subtract `reward_baseline`."""
        context, steps = np.split(rows, [-valid_mask.shape[1]], axis=1)
        arrays = (
            context["latent"],
            context["action"][:, 1:],
            valid_mask,
            steps["action"],
            steps["mask"],
            (steps["reward"] - reward_baseline).astype(np.float32),
            *(steps[name] for name in ("terminal", "latent", "labels", "infos")),
        )
        return cls(*(torch.from_numpy(array.copy()) for array in arrays))


class SequenceTable:
    """A structured array of concatenated episodes, with one row per observation.

    A row holds the `latent` and `labels`, and the `action`, `mask`, `reward`, `infos` and
    `terminal` flag of the transition that led to it.
    """

    def __init__(self, episodes: Iterable[LatentEpisode], temporary_directory: Path) -> None:
        self._file = RowFile(temporary_directory)
        self._lengths: list[int] = []
        self.append_episodes(episodes)

    @property
    def rows(self) -> np.ndarray:
        return self._file.rows

    def append_episodes(self, episodes: Iterable[LatentEpisode]) -> None:
        """Append at least one episode."""
        self._lengths += self._file.append_arrays(map(_build_rows, episodes))
        self.last_rows = np.cumsum(self._lengths) - 1
        self.first_rows = self.last_rows + 1 - self._lengths
        self.decision_count = len(self.rows) - len(self._lengths)

    def compute_delta_units(self) -> np.ndarray:
        """Return each latent's root-mean-square change (latent,), over the steps that change it.

        Counting only those steps keeps a rarely changing symbol from getting a tiny unit.
        """
        starts = self.sample_starts(_DELTA_SAMPLE_COUNT, create_rng("deltas"))
        deltas = self.rows["latent"][starts + 1] - self.rows["latent"][starts]
        change_counts = np.count_nonzero(deltas, axis=0)
        mean_squares = np.square(deltas).sum(axis=0) / change_counts.clip(min=1)
        return np.sqrt(np.where(change_counts, mean_squares, 1)).clip(min=_MIN_DELTA_UNIT)

    def compute_info_scales(self) -> tuple[list[float], list[float]]:
        """Return the means and the standard deviations of `infos`. A constant's is 1."""
        infos = np.delete(self.rows["infos"], self.first_rows, axis=0).astype(float)
        stds = np.where(np.ptp(infos, axis=0), infos.std(axis=0), 1)
        return infos.mean(axis=0).tolist(), stds.tolist()

    def sample_starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample `count` row indices uniformly, excluding the last row of each episode."""
        decision_indices = rng.integers(self.decision_count, size=count)
        cumulative_decisions = self.last_rows - np.arange(len(self.last_rows))
        return decision_indices + np.searchsorted(
            cumulative_decisions, decision_indices, side="right"
        )

    def get_previous_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the index before each of `rows`. An episode's first row precedes itself."""
        return np.maximum(rows - 1, self.first_rows[np.searchsorted(self.last_rows, rows)])

    def get_tiled_starts(self, length: int) -> np.ndarray:
        """Return the start rows that split each episode into sequences of `length` decisions."""
        bounds = zip(self.first_rows, self.last_rows, strict=True)
        return np.concatenate(
            [np.arange(first_row, last_row, length) for first_row, last_row in bounds]
        )

    def get_windows(
        self, starts: Sequence[int] | np.ndarray, length: int, context_frames: int, horizon: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cover `length` decisions from each of `starts` with windows of `horizon` decisions.

        Returns the rows (windows, context_frames + horizon), and a mask (windows, horizon) of the
        steps inside the sequence. Context before an episode's start repeats its first row, which
        has a zero action, as in an agent's initial history.
        """
        starts = np.asarray(starts)
        episode_indices = np.searchsorted(self.last_rows, starts)
        length = min(length, len(self.rows))
        ends = np.minimum(starts + length, self.last_rows[episode_indices])
        window_starts = starts[:, None] + np.arange(0, (ends - starts).max(), horizon)
        sample_indices, window_indices = np.nonzero(window_starts < ends[:, None])
        indices = window_starts[sample_indices, window_indices, None] + np.arange(
            1 - context_frames, horizon + 1
        )
        first_row, last_row = (
            self.first_rows[episode_indices[sample_indices], None],
            ends[sample_indices, None],
        )
        return self.rows[indices.clip(first_row, last_row)], indices[:, context_frames:] <= last_row


def _build_rows(episode: LatentEpisode) -> np.ndarray:
    infos = np.zeros((len(episode.actions), 0)) if episode.infos is None else episode.infos
    fields = [
        ("latent", "f4", episode.latents.shape[1:]),
        ("labels", "f4", episode.labels.shape[1:]),
        ("action", "f4", episode.actions.shape[1:]),
        ("mask", "?", episode.actions.shape[1:]),
        ("reward", "f8", ()),  # an offset may be far larger than the rewards' differences
        ("terminal", "f4", ()),
        ("infos", "f4", infos.shape[1:]),
    ]
    rows = np.zeros(len(episode.latents), fields)
    rows["latent"], rows["labels"] = episode.latents, episode.labels
    rows["action"][1:], rows["reward"][1:] = episode.actions, episode.rewards
    rows["mask"][1:], rows["terminal"][-1] = episode.masks, episode.is_terminated
    rows["infos"][1:] = infos
    return rows
