"""The emulator with DQN's no-op starts and max-pooled frames (Mnih et al. 2015)."""

from typing import Any

import numpy as np
from ale_py.env import AtariEnv

_NOOP = 0


class PreprocessedAtariEnv(AtariEnv):
    """Without sticky actions the emulator is deterministic, and only the no-ops vary a game."""

    def __init__(
        self,
        game: str,
        frameskip: int = 4,
        max_noop_frames: int = 0,
        is_max_pooled: bool = False,
        **arguments: Any,
    ) -> None:
        """A reset plays 1 to `max_noop_frames` frames. The other arguments are `AtariEnv`'s.

        With `is_max_pooled`, an observation is the maximum of a step's last two frames, since some
        games draw an object only in every other one.
        """
        if not (isinstance(frameskip, int) and frameskip > 0):
            raise ValueError(f"frameskip={frameskip} must be one positive integer.")
        if max_noop_frames < 0:
            raise ValueError(f"max_noop_frames={max_noop_frames} must not be negative.")
        super().__init__(game, frameskip=1, **arguments)
        if is_max_pooled and (arguments.get("obs_type") == "ram" or self.sound_obs):
            raise ValueError("is_max_pooled needs an observation that is one image.")
        self.frameskip, self.max_noop_frames = frameskip, max_noop_frames
        self.is_max_pooled = is_max_pooled

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        _, info = super().reset(seed=seed, options=options)
        if self.max_noop_frames:
            for _ in range(self.np_random.integers(self.max_noop_frames) + 1):
                self.ale.act(_NOOP)
        return self._get_obs(), info | self._get_info()

    def step(self, action: Any) -> Any:
        frames, total_reward = [], 0.0
        for _ in range(self.frameskip):
            frame, reward, is_terminated, is_truncated, info = super().step(action)
            frames.append(frame)
            total_reward += reward
            if is_terminated or is_truncated:
                break
        if self.is_max_pooled and len(frames) > 1:
            frame = np.maximum(frames[-2], frame)
        return frame, total_reward, is_terminated, is_truncated, info
