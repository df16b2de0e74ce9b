"""Detects a change to an environment's code, by replaying the start of a stored episode."""

import logging
from dataclasses import dataclass

import numpy as np

from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.utility.storage.episodes import Episode

logger = logging.getLogger(__name__)

_REPEAT_COUNT = 4  # a single unseeded replay may match another by chance


@dataclass(frozen=True)
class ReplayCheck:
    """How much of the stored data is replayed, and how closely it must match."""

    episode_count: int
    max_decisions: int
    pixel_tolerance: float
    """The maximum mean absolute difference within a uint8 observation."""

    def find_change(self, game: GameComponents, episode: Episode, max_length: int) -> str | None:
        """Return the name of what `game` produces differently for the episode's actions, if any.

        `max_length` is the decision limit under which it was collected. An environment that does
        not repeat under a seed cannot be checked, and counts as unchanged.
        """
        if episode.actions.shape[1:] != (game.action_space.size,):
            return "actions"
        decision_count = min(self.max_decisions, max_length)
        replayed = _replay_episode(game, episode, decision_count)
        change = self._compare_episodes(episode, replayed, decision_count)
        repeats = (_replay_episode(game, episode, decision_count) for _ in range(_REPEAT_COUNT))
        if change and any(self._compare_episodes(x, replayed, decision_count) for x in repeats):
            logger.info(f"{game.id} does not repeat under a seed, so its code is not checked.")
            return None
        return change

    def _compare_episodes(
        self, stored: Episode, replayed: Episode, decision_count: int
    ) -> str | None:
        length = min(len(stored.actions), decision_count)
        if len(replayed.actions) != length:
            return "episode lengths"
        if not self._are_close(stored.rewards[:length], replayed.rewards):
            return "rewards"
        if stored.observations.keys() != replayed.observations.keys() or not all(
            self._are_close(array[: length + 1], replayed.observations[key])
            for key, array in stored.observations.items()
        ):
            return "observations"
        if not self._are_close(stored.labels[: length + 1], replayed.labels):
            return "labels"
        is_complete = length == len(stored.actions)
        if is_complete and stored.info.is_terminated != replayed.info.is_terminated:
            return "terminations"
        return None

    def _are_close(self, expected: np.ndarray, actual: np.ndarray) -> bool:
        if expected.shape != actual.shape:
            return False
        if expected.dtype != np.uint8:
            return np.allclose(expected, actual, 1e-3, 1e-3 * np.abs(expected).max(initial=0))
        differences = np.abs(expected.astype(np.int16) - actual).reshape(len(expected), -1)
        return bool(differences.mean(axis=1).max() <= self.pixel_tolerance)


USER_CODE_CHECK = ReplayCheck(episode_count=3, max_decisions=256, pixel_tolerance=0.02)
LIBRARY_CODE_CHECK = ReplayCheck(episode_count=1, max_decisions=4, pixel_tolerance=1.0)
"""Short and tolerant, because another build of a physics or drawing library rounds differently."""


def _replay_episode(game: GameComponents, episode: Episode, decision_count: int) -> Episode:
    """Replay the actions, plus one more if the episode no longer ends where it did."""
    settings = RolloutSettings(None, False, decision_count, episode.info.max_frames)
    with EpisodeRunner(game, episode.info.seed, settings) as episode_runner:
        for action in [*episode.actions, episode.actions[-1]]:
            if not episode_runner.is_done:
                episode_runner.step(action)
        return episode_runner.to_episode()
