"""Stored episodes, split into a training set and a held-out set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import StoredEpisode, count_frames


@dataclass(frozen=True)
class Dataset:
    """Disjoint training and held-out episodes."""

    training: Sequence[StoredEpisode]
    held_out: Sequence[StoredEpisode]

    @classmethod
    def split(cls, episodes: Sequence[StoredEpisode], training_fraction: float) -> Dataset:
        """Split by a hash of each episode's seed, so that assignments are stable as data is added.

        Each subset gets at least one episode.
        """
        if len(episodes) < 2:
            raise InputError(
                f"Training needs at least 2 episodes (1 is held out), but has {len(episodes)}."
            )
        sorted_episodes = sorted(episodes, key=_hash_episode_seed)
        target_count = sum(_hash_episode_seed(episode) < training_fraction for episode in episodes)
        training_count = min(max(target_count, 1), len(episodes) - 1)
        return cls(sorted_episodes[:training_count], sorted_episodes[training_count:])

    @property
    def frames(self) -> int:
        return count_frames(self.episodes)

    def compute_reward_scale(self, allows_baseline: bool = True) -> tuple[float, float]:
        """Return a baseline to subtract from the rewards, and the remainders' root mean square.

        The baseline is the mean reward if no action changes an episode's length, since it then
        adds the same to every return. Otherwise it rewards survival or haste, and so it is 0.
        """
        rewards = np.concatenate([episode.rewards for episode in self.training])
        infos = [episode.info for episode in self.episodes]
        longest = max(info.frames_played for info in infos)
        has_fixed_length = all(
            info.frames_played == longest for info in infos if info.is_terminated
        )
        baseline = float(rewards.mean()) if allows_baseline and has_fixed_length else 0.0
        unit = float(np.sqrt(np.square(rewards - baseline).mean()))
        return baseline, unit if unit > 1e-12 * abs(baseline) else abs(baseline) or 1.0

    @property
    def episodes(self) -> list[StoredEpisode]:
        return [*self.training, *self.held_out]


def _hash_episode_seed(episode: StoredEpisode) -> float:
    # Fibonacci hashing distributes consecutive seeds evenly over [0, 1).
    return episode.info.seed * 0x9E3779B9 % 2**32 / 2**32
