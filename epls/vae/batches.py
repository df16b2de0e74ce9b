"""Shuffles the observations of stored episodes into training batches, in bounded memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from epls.utility.spaces.observations import Observation
from epls.utility.storage.episodes import StoredEpisode, stream_episodes

SHUFFLE_BYTES = 16_000 * 64 * 64 * 3

Batch = tuple[Observation, np.ndarray]
"""Observations and their labels."""


def shuffle_observations(
    episodes: Sequence[StoredEpisode], batch_size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yield every observation once, through a shuffle buffer of about `SHUFFLE_BYTES`."""
    spec = episodes[0].info.observation_spec
    observation_bytes = sum(
        np.prod(array.shape) * np.dtype(array.dtype).itemsize for array in spec.values()
    )
    shuffled_episodes = [episodes[index] for index in rng.permutation(len(episodes))]
    cumulative_counts = np.cumsum([episode.info.decisions + 1 for episode in shuffled_episodes])
    group_count = -(-cumulative_counts[-1] * observation_bytes // SHUFFLE_BYTES)
    groups = (cumulative_counts - 1) * group_count // cumulative_counts[-1]
    buffer: list[tuple[np.ndarray, ...]] = []
    for group in np.unique(groups):
        group_episodes = [shuffled_episodes[index] for index in np.flatnonzero(groups == group)]
        for episode in stream_episodes(group_episodes):
            buffer += zip(episode.labels, *(episode.observations[key] for key in spec), strict=True)
        buffer = [buffer[index] for index in rng.permutation(len(buffer))]
        while len(buffer) >= (1 if group == groups[-1] else batch_size):
            labels, *arrays = map(np.array, zip(*buffer[-batch_size:], strict=True))
            del buffer[-batch_size:]
            yield dict(zip(spec, arrays, strict=True)), labels
