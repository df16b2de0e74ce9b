"""Per-element statistics of the observations in stored episodes."""

from collections.abc import Sequence

import numpy as np

from epls.utility.storage.episodes import StoredEpisode, stream_episodes


class ArrayStatistics:
    """Running extremes, and optionally moments, of one part. Each has that part's shape."""

    def __init__(self, first_value: np.ndarray, has_moments: bool) -> None:
        self.minimum, self.maximum, self.has_moments = first_value, first_value, has_moments
        # Moments are accumulated around the first value, so that a large offset does not cancel.
        self._origin, self._count = first_value.astype(float), 0
        self._sum, self._sum_of_squares = np.zeros((2, *first_value.shape))

    @property
    def is_constant(self) -> bool:
        return np.array_equal(self.minimum, self.maximum)

    def add_values(self, values: np.ndarray) -> None:
        """Include `values`, shaped (n, *part_shape)."""
        self.minimum = np.minimum(self.minimum, values.min(axis=0))
        self.maximum = np.maximum(self.maximum, values.max(axis=0))
        if self.has_moments:
            deviations = values - self._origin
            self._count += len(values)
            self._sum += deviations.sum(axis=0)
            self._sum_of_squares += np.square(deviations).sum(axis=0)

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation."""
        mean_deviation = self._sum / self._count
        variance = self._sum_of_squares / self._count - np.square(mean_deviation)
        return self._origin + mean_deviation, np.sqrt(variance.clip(min=0))


def compute_statistics(episodes: Sequence[StoredEpisode]) -> dict[str, ArrayStatistics]:
    """Return each part's statistics. Images get no moments."""
    statistics: dict[str, ArrayStatistics] = {}
    for episode in stream_episodes(episodes):
        for key, values in episode.observations.items():
            if key not in statistics:
                is_image = episode.info.observation_spec[key].kind == "image"
                statistics[key] = ArrayStatistics(values[0], has_moments=not is_image)
            statistics[key].add_values(values)
    return statistics
