"""A contextual bandit that shows its cue in many observation forms, and can misbehave."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

CUE_COUNT, LENGTH = 3, 10
step_log = []
"""The reset seed of the episode of each step that any instance took in this process."""

SETTINGS = {
    "game": "cue:Cue-v0",
    "experiment_name": "X",
    "is_generate_data": True,
    "is_train_vae": True,
    "is_train_mdrnn": True,
    "latent_size": 4,
    "data_generator": {"rollouts": 4, "fixed_cores": 1},
    "vae.channels": [4, 4, 16],
    "vae_trainer": {"max_epochs": 1, "logging_num_reconstructions": 1, "batch_size": 32},
    "mdrnn": {"hidden_units": 24, "actor_critic_units": 8, "context_frames": 1},
    "mdrnn_trainer": {"max_epochs": 1, "batch_size": 32, "sequence_length": 2},
    "iterative_trainer": {"num_iterations": 1, "num_rollouts": 2, "max_epochs": 1},
    "iterative_trainer.vae_epochs": 1,
    "iterative_trainer.test_trials": 2,
    "iterative_trainer.fixed_cpu_cores": 1,
    "planning.rolling_horizon": {"population_size": 16, "horizon": 1, "max_generations": 1},
    "test_suite.scenarios": [],
    "test_suite.is_score_proposal": False,
}
LEARN = {
    "data_generator": {"rollouts": 48, "fixed_cores": 1},
    "vae.channels": [8, 8, 32],
    "vae_trainer": {"max_epochs": 3, "logging_num_reconstructions": 0, "batch_size": 32},
    "mdrnn_trainer": {"max_epochs": 24, "batch_size": 32, "sequence_length": 2},
    "mdrnn_trainer.learning_rate": 0.03,
    "test_suite.trials": 4,
}


def draw_bar(cue, side=12):
    plane = np.zeros((side, side), np.uint8)
    plane[:, cue * side // CUE_COUNT : (cue + 1) * side // CUE_COUNT] = 255
    return plane


def stack_planes(cue, count):
    """Only the last plane shows the cue."""
    return np.array([*[draw_bar(0).T] * (count - 1), draw_bar(cue)])


IMAGE = Box(0, 255, (12, 12, 3), np.uint8)
FORMS = {
    "vector": (Box(-np.inf, np.inf, (2,)), lambda cue: np.float32([1e4 + cue, 1e-3 * (cue == 1)])),
    "discrete": (Discrete(CUE_COUNT, start=5), lambda cue: cue + 5),
    "image": (IMAGE, lambda cue: np.dstack([draw_bar(cue)] * 3)),
    "stack": (Box(0, 255, (4, 12, 12), np.uint8), lambda cue: stack_planes(cue, 4)),
    "planes": (Box(0, 1, (12, 12, 5)), lambda cue: np.float32(stack_planes(cue, 5).T / 255)),
    "symbols": (
        Box(0, 255, (7, 7, 3), np.uint8),
        lambda cue: draw_bar(cue, 7)[..., None] % [2, 7, 11],
    ),
    "robot": (
        Dict(sensors=Tuple([IMAGE, Box(-1, 1, (1,))]), goal=Text(9)),
        lambda cue: {
            "sensors": (np.dstack([draw_bar(cue % 2)] * 3), np.float32([cue == 2])),
            "goal": "any",
        },
    ),
    "dim": (Box(0, 255, (12, 12)), lambda cue: np.float32(draw_bar(cue) / 255)),
    "black": (IMAGE, lambda cue: np.zeros((12, 12, 3), np.uint8)),
}
ACTIONS = {
    "discrete": (Discrete(CUE_COUNT), lambda action, cue: action == cue),
    "multi_discrete": (MultiDiscrete([3, 2]), lambda action, cue: [*action] == [cue, cue % 2]),
    "multi_binary": (MultiBinary(2), lambda action, cue: [*action] == [cue // 2, cue % 2]),
    "dict": (
        Dict(force=Box(2, 4, (1,)), tool=Discrete(CUE_COUNT, start=1)),
        lambda action, cue: (action["tool"] == cue + 1) * min(action["force"][0] - 2, 1),
    ),
}


class Cue(gymnasium.Env):
    """Pays `offset`, plus `scale` for the action that matches the cue. `mask` forbids that one."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(
        self, form="vector", actions="discrete", scale=1.0, offset=0.0, mask="", render_mode=None
    ):
        self.observation_space, self.draw_cue = FORMS[form]
        self.action_space, self.score_action = ACTIONS[actions]
        self.scale, self.offset, self.mask, self.render_mode = scale, offset, mask, render_mode
        if mask == "observation":
            self.observation_space = Dict(cue=self.observation_space, action_mask=MultiBinary(3))
        if mask == "method":
            self.action_masks = self.get_mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_seed = seed
        return self.advance()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.mask or self.get_mask()[action], "a masked action was taken"
        step_log.append(self.episode_seed)
        reward = self.offset + self.scale * float(self.score_action(action, self.cue))
        observation, info = self.advance()
        return observation, reward, False, False, info

    def render(self):
        return np.dstack([draw_bar(self.cue).T] * 3)

    def get_mask(self):
        return np.int8(np.arange(CUE_COUNT) != self.cue)

    def advance(self):
        self.cue = int(self.np_random.integers(CUE_COUNT))
        observation = self.draw_cue(self.cue)
        if self.mask == "observation":
            observation = {"cue": observation, "action_mask": self.get_mask()}
        return observation, {"action_mask": self.get_mask()} if self.mask == "info" else {}


class Inverted(gymnasium.RewardWrapper):
    def reward(self, reward):
        return -reward


gymnasium.register("Cue-v0", Cue, max_episode_steps=LENGTH)
