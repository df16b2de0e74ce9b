"""A game with composite, masked actions that counts its `step` calls in a file."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

EPISODE_LIMIT = 6
interrupt_at_step = None
"""Tests set this to raise `KeyboardInterrupt` in the step with that number."""


class CountingGame(gymnasium.Env):
    """Option 1 is masked. An episode terminates after a seeded number of steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    observation_space = spaces.Box(0, EPISODE_LIMIT, (2,))
    action_space = spaces.Dict({"choice": spaces.Discrete(3), "force": spaces.Box(-1, 1, (1,))})

    def __init__(self, counter_path=os.devnull, is_blank=False, render_mode=None):
        self.counter_path, self.is_blank, self.render_mode = counter_path, is_blank, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.integers(3, EPISODE_LIMIT + 1)], np.float32)
        return self.state.copy(), self._get_info()

    def step(self, action):
        assert action["choice"] != 1
        with Path(self.counter_path).open("ab") as counter_file:
            counter_file.write(b".")
            if counter_file.tell() == interrupt_at_step:
                raise KeyboardInterrupt
        self.state[0] += 1
        reward, is_terminated = (
            action["choice"] + action["force"][0],
            self.state[0] == self.state[1],
        )
        return self.state.copy(), float(reward), bool(is_terminated), False, self._get_info()

    def render(self):
        image = np.zeros((8, 8, 3), np.uint8)
        image[int(self.state[0]), int(self.state[1])] = 0 if self.is_blank else 255
        return image

    def _get_info(self):
        return {"action_mask": np.array([1, 0, 1], np.int8)}


class StepOnReset(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        _, info = self.env.reset(seed=seed, options=options)
        return self.env.step({"choice": 0, "force": np.zeros(1, np.float32)})[0], info


gymnasium.register("Counting-v0", CountingGame, max_episode_steps=EPISODE_LIMIT)
