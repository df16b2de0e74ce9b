"""Counts the frames of a policy's training, and keeps them within `max_environment_steps`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from epls.environment.components import GameComponents
from epls.environment.episode_runner import RolloutSettings
from epls.environment.frame_budget import FrameBudget
from epls.environment.rollout_runner import BatchJob, RolloutRunner
from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import write_bytes


class BudgetError(InputError):
    """The remaining frames do not cover the next batch of episodes."""


def get_episode_frames(game: GameComponents, settings: RolloutSettings) -> int:
    """Return the maximum number of frames of one episode."""
    return FrameBudget(game, settings, None).episode_frames


@dataclass(kw_only=True)
class StepBudget:
    """A frame counter with an optional limit. A batch starts only if its maximum length fits.

    Under a limit, `usage_path` holds an upper bound on `frames` before any frame is played, so the
    frames that an interruption discards still count.
    """

    frames: int = 0
    required_frames: int = 0
    """The smallest `max_frames` that would have allowed every batch so far."""
    max_frames: int | None = None
    usage_path: Path | None = None
    is_binding: bool = False
    """Whether `max_frames` has shortened the training."""

    def limit_rollouts(self, game: GameComponents, settings: RolloutSettings) -> RolloutSettings:
        """Return `settings`, under a limit with `max_frames`, so that every frame is counted."""
        if self.max_frames is None:
            return settings
        return replace(settings, max_frames=get_episode_frames(game, settings))

    def can_afford(self, frame_count: int) -> bool:
        return self.max_frames is None or self.frames + frame_count <= self.max_frames

    def check_frames(self, frame_count: int, subject: str) -> None:
        """Raise `BudgetError` if `frame_count` more frames, for `subject`, exceed the limit."""
        if not self.can_afford(frame_count):
            raise BudgetError(
                f"max_environment_steps gives the policy {self.max_frames:,} steps, of which "
                f"{self.frames:,} are used by the world model that it builds on or by earlier "
                f"training. It needs up to {frame_count:,} more for {subject}. Raise "
                f"max_environment_steps by {self.frames + frame_count - (self.max_frames or 0):,} "
                "or more, or lower those settings."
            )

    def reserve_frames(self, frame_count: int, subject: str, later_frames: int = 0) -> None:
        """Allow a batch of up to `frame_count` frames if `later_frames` remain after it."""
        self.check_frames(frame_count + later_frames, subject)
        self.required_frames = max(self.required_frames, self.frames + frame_count + later_frames)
        if frame_count:
            self._write_usage(self.frames + frame_count)

    def spend_frames(self, frame_count: int) -> None:
        """Replace the reservation by the `frame_count` that the batch played."""
        self.frames += frame_count
        if frame_count:
            self._write_usage(self.frames)

    def restore_usage(self) -> None:
        """Include the frames that an interrupted run used after its last checkpoint."""
        if self.max_frames is not None and self.usage_path:
            with suppress(FileNotFoundError, ValueError):
                self.frames = max(self.frames, int(self.usage_path.read_bytes()))

    def collect_until[Result](
        self,
        runner: RolloutRunner,
        job: BatchJob[Result],
        first_seeds: range,
        episode_frames: int,
        measure_result: Callable[[Result], tuple[int, int]],
        min_samples: int,
        subject: str,
        later_frames: int = 0,
    ) -> list[Result]:
        """Run `first_seeds`, then as many following seeds at a time, until `min_samples` exist.

        `measure_result` returns an episode's sample count and frame count.
        """
        results: list[Result] = []
        while sum(measure_result(result)[0] for result in results) < min_samples:
            self.reserve_frames(len(first_seeds) * episode_frames, subject, later_frames)
            seed = first_seeds.start + len(results)
            results += (batch := runner.map_seeds(job, range(seed, seed + len(first_seeds))))
            self.spend_frames(sum(measure_result(result)[1] for result in batch))
        return results

    def _write_usage(self, frame_count: int) -> None:
        if self.max_frames is not None and self.usage_path:
            write_bytes(self.usage_path, str(frame_count).encode())
