"""Small games that each need one ability of the general learner, with known optimal returns."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class SmallGame(gymnasium.Env):
    """Subclasses implement `observe`, and `advance`, which returns (reward, is_terminated)."""

    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.position = int(self.np_random.integers(2)), 0
        return self.observe(), {}

    def step(self, action):
        reward, is_terminated = self.advance(action)
        return self.observe(), float(reward), bool(is_terminated), False, {}


class Recall(SmallGame):
    """Shows a cue once, and pays 1 for repeating it `DELAY` steps later. Optimum: 1."""

    DELAY = 8
    observation_space = Box(-1, 1, (2,))

    def observe(self):
        return np.float32([(2 * self.cue - 1) * (self.position == 0), self.position == self.DELAY])

    def advance(self, action):
        self.position += 1
        is_last = self.position > self.DELAY
        return is_last and action == self.cue, is_last


class Gamble(SmallGame):
    """Action 0 pays 1. Action 1 pays 5 a step later, with probability 0.05 or 0.4 by the cue.

    The likelier outcome of a gamble is always 0, so only expected values give the optimum, 1.5.
    """

    SAFE, LOST, WON = 2, 3, 4
    observation_space = Discrete(5)

    def observe(self):
        return self.position or self.cue

    def advance(self, action):
        if self.position:
            return {self.SAFE: 1, self.LOST: 0, self.WON: 5}[self.position], True
        has_won = self.np_random.random() < (0.05, 0.4)[self.cue]
        self.position = self.LOST + has_won if action else self.SAFE
        return 0, False


class Chain(SmallGame):
    """Pays only at the far end, well beyond the planning horizon. Optimum: 1."""

    LENGTH = 9
    observation_space = Box(0, LENGTH + 1, (1,))
    action_space = Box(-1, 1, (1,))

    def observe(self):
        return np.float32([self.position])

    def advance(self, action):
        self.position = max(self.position + action[0], 0)
        return self.position >= self.LENGTH, self.position >= self.LENGTH


class Cliff(SmallGame):
    """Each step pays 1. The action that matches the cue pays 5, but terminates. Optimum: 20."""

    observation_space = Discrete(2)

    def observe(self):
        return self.cue

    def advance(self, action):
        is_falling, self.cue = action == self.cue, int(self.np_random.integers(2))
        return 5 if is_falling else 1, is_falling


class Distraction(SmallGame):
    """Pays 1 for the cue, a faint tint beside bright random stripes. Optimum: 20."""

    observation_space = Box(0, 255, (8, 8, 3), np.uint8)

    def observe(self):
        image = self.np_random.integers(256, size=(8, 1, 3), dtype=np.uint8).repeat(8, axis=1)
        image[:, :2] = 112 + 32 * self.cue, 128, 128
        return image

    def advance(self, action):
        reward, self.cue = action == self.cue, int(self.np_random.integers(2))
        return reward, False


for game_class in (Recall, Gamble, Chain, Cliff, Distraction):
    gymnasium.register(f"{game_class.__name__}-v0", game_class, max_episode_steps=20)
