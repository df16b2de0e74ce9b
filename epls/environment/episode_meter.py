"""Measures an episode's score and length beneath the config's wrappers."""

from typing import Any

import gymnasium

from epls.environment.env_factory import EXTRA_FRAMES


class EpisodeMeter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sums one episode's own rewards and frames, whatever the wrappers around it do.

    At `max_frames` it truncates the episode. Any further step leaves the environment untouched.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], frames_per_step: int) -> None:
        super().__init__(env)
        self.frames_per_step, self.score, self.frame_count = frames_per_step, 0.0, 0
        self.max_frames: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.observation, info = self.env.reset(seed=seed, options=options)
        self.frame_count += info.get(EXTRA_FRAMES, 0)
        return self.observation, info

    def step(self, action: Any) -> Any:
        if self.count_remaining_steps(1) == 0:
            return self.observation, 0.0, False, True, {}
        self.observation, reward, is_terminated, is_truncated, info = self.env.step(action)
        self.score += float(reward)
        self.frame_count += self.frames_per_step + info.get(EXTRA_FRAMES, 0)
        is_truncated = is_truncated or self.count_remaining_steps(1) == 0
        return self.observation, reward, is_terminated, is_truncated, info

    def count_remaining_steps(self, max_count: int) -> int:
        """Return how many of the next `max_count` steps fit within `max_frames`."""
        if self.max_frames is None:
            return max_count
        return min(max(self.max_frames - self.frame_count, 0) // self.frames_per_step, max_count)
