"""A Gymnasium game and a PettingZoo game that EPLS has no simulator of."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

BANDIT_LENGTH = 8


class Bandit(gymnasium.Env):
    """One of two arms pays, and only the reward shows which."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arm = self.np_random.integers(2)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == self.arm), False, False, {}


class Hunt(pettingzoo.ParallelEnv):
    """Two hunters earn their actions, which the prey loses. `hunter_1` leaves after one step."""

    metadata, possible_agents = {}, ["hunter_0", "hunter_1", "prey_0"]

    def observation_space(self, agent):
        if agent == "prey_0":
            return Box(-np.inf, np.inf, (1,))
        return Dict(observation=Box(0, 4, (2,)), action_mask=MultiBinary(3))

    def action_space(self, agent):
        return Box(-1, 1, (2,)) if agent == "prey_0" else Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.step_count = list(self.possible_agents), 0
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(action in self.action_space(agent) for agent, action in actions.items())
        rewards = {agent: float(x) for agent, x in actions.items() if agent != "prey_0"}
        assert 3 not in rewards.values()
        rewards["prey_0"] = -sum(rewards.values())
        self.step_count += 1
        observations, infos = self._observe(), {agent: {} for agent in self.agents}
        terminations = {agent: agent == "hunter_1" for agent in self.agents}
        truncations = dict.fromkeys(self.agents, self.step_count == 4)
        self.agents = [x for x in self.agents if not (terminations[x] or truncations[x])]
        return observations, rewards, terminations, truncations, infos

    def _observe(self):
        view = {"observation": np.full(2, self.step_count, "f4"), "action_mask": np.int8([1, 1, 0])}
        return {x: np.float32([np.e - 1]) if x == "prey_0" else view for x in self.agents}


gymnasium.register("Bandit-v0", Bandit, max_episode_steps=BANDIT_LENGTH)
if hasattr(pettingzoo, "register"):
    pettingzoo.register("parallel", "test/hunt-v0", Hunt)
