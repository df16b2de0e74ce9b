"""Allots a budget of frames to episodes before they start, so that no worker can exceed it."""

from dataclasses import dataclass, replace

from epls.environment.components import GameComponents
from epls.environment.episode_runner import RolloutSettings
from epls.utility.storage.episodes import EpisodeInfo


@dataclass
class FrameBudget:
    """Frames that rounds of episodes may still use, or None for no limit.

    A round reserves each episode's maximum length, and what it leaves unused goes to later rounds.
    So only the last episode is cut short, and the rounds do not depend on the worker count.
    """

    game: GameComponents
    settings: RolloutSettings
    remaining_frames: int | None
    max_episode_frames: int | None = None
    """A lower limit than the game's, if any."""

    @property
    def is_exhausted(self) -> bool:
        frames_per_step = self.game.env_factory.info.frames_per_step
        return self.remaining_frames is not None and self.remaining_frames < frames_per_step

    @property
    def episode_frames(self) -> int:
        """The maximum length of an episode that the budget does not cut short."""
        info, limits = self.game.env_factory.info, self.settings.list_time_limits(self.game)
        if max_decisions := self.settings.get_max_decisions(self.game):
            limits.append(max_decisions * self.game.action_repeat * info.frames_per_step)
        length = min(limits) + (
            0 if self.settings.scenario else self.game.training.max_start_frames
        )
        return max(min(length, self.max_episode_frames or length), info.frames_per_step)

    def plan_round(self, episode_count: int) -> tuple[int, RolloutSettings]:
        """Return how many of `episode_count` episodes may start now, and their settings."""
        if self.remaining_frames is None:
            return episode_count, self.settings
        if self.is_exhausted:
            return 0, self.settings
        max_frames = min(self.episode_frames, self.remaining_frames)
        affordable_count = min(episode_count, self.remaining_frames // max_frames)
        return affordable_count, replace(self.settings, max_frames=max_frames)

    def is_cut_short(self, episode: EpisodeInfo) -> bool:
        """Return whether the budget ended `episode`, whose return is then no score."""
        if episode.is_terminated or episode.max_frames is None:
            return False
        next_frame_count = episode.frames_played + self.game.env_factory.info.frames_per_step
        full_length = replace(self, max_episode_frames=None).episode_frames
        return episode.max_frames < min(next_frame_count, full_length)

    def spend_frames(self, frame_count: int) -> None:
        if self.remaining_frames is not None:
            self.remaining_frames -= frame_count
