"""Minimal Gymnasium environments that cover the observation and action spaces of real games."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text

GRAYSCALE_SPACE, VECTOR_SPACE = Box(0, 255, (21, 33), np.uint8), Box(-1, 1, (3,))
UNBOUNDED_SPACE = Box(np.float32([-np.inf, 5, -np.inf, 7]), np.float32([np.inf, np.inf, -3, 7]))
SPACES = {
    "Grayscale": (GRAYSCALE_SPACE, Discrete(3, start=-1)),
    "ChannelsFirst": (Box(0, 1, (3, 20, 30)), Box(10, 50, (2, 2), np.float64)),
    "DictObservation": (
        Dict(state=VECTOR_SPACE, view=Box(0, 255, (16, 16, 4), np.uint8)),
        UNBOUNDED_SPACE,
    ),
    "IntegerAction": (Box(0, 255, (16, 16, 1), np.uint8), Box(-2, 3, (), np.int64)),
    "VectorObservation": (VECTOR_SPACE, Discrete(2)),
    "TextAction": (GRAYSCALE_SPACE, Text(3)),
}


class FakeEnv(gymnasium.Env):
    def __init__(self, name, length=9):
        self.observation_space, self.action_space = SPACES[name]
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        print("A game may print.")
        self.step_count = 0
        return self._sample_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.step_count += 1
        return self._sample_observation(), np.sum(action), self.step_count == self.length, False, {}

    def _sample_observation(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()


class RenderErrorEnv(FakeEnv):
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None):
        super().__init__("VectorObservation")
        os.write(1, b"Compiled code may print too.")

    def render(self):
        raise OSError("No OpenGL.")


gymnasium.register("RenderError-v0", RenderErrorEnv)
for name in SPACES:
    gymnasium.register(f"{name}-v0", lambda name=name, **arguments: FakeEnv(name, **arguments))
