"""A tiny game, and the settings that train and score on it within a second."""

import gymnasium
import numpy as np

REWARD_SCALE, BRIGHTNESS = 1.0, 255
"""Tests patch these to imitate an edit of the game's code."""
received_keys = []

SETTINGS = {
    "game": "corridor:Corridor-v0",
    "experiment_name": "X",
    "action_repeat": 1,
    "latent_size": 2,
    "data_generator.rollouts": 4,
    "data_generator.fixed_cores": 1,
    "vae.channels": [2, 2, 4],
    "vae_trainer.max_epochs": 1,
    "vae_trainer.logging_num_reconstructions": 1,
    "mdrnn.hidden_units": 4,
    "mdrnn.head_units": 4,
    "mdrnn.context_frames": 2,
    "mdrnn.actor_critic_units": 2,
    "mdrnn_trainer.max_epochs": 1,
    "mdrnn_trainer.batch_size": 8,
    "iterative_trainer.num_iterations": 1,
    "iterative_trainer.num_rollouts": 2,
    "iterative_trainer.max_epochs": 1,
    "iterative_trainer.vae_epochs": 1,
    "iterative_trainer.test_trials": 2,
    "iterative_trainer.fixed_cpu_cores": 1,
    "planning.rolling_horizon.population_size": 4,
    "planning.rolling_horizon.horizon": 2,
    "planning.rolling_horizon.max_generations": 1,
    "policy.generations": 2,
    "policy.strategy.population_size": 4,
    "policy.strategy.name": "pepg",
    "policy.validation_trials": 2,
    "policy.validate_every": 1,
    "policy.fixed_cores": 1,
    "test_suite.scenarios": [],
    "test_suite.is_score_proposal": False,
}
TRAIN = dict.fromkeys(["is_generate_data", "is_train_vae", "is_train_mdrnn"], True)
ITERATE = {"is_iterative_train_mdrnn": True}


class Corridor(gymnasium.Env):
    """Each step pays the position reached, among four. An episode has `length` steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, length=4, api_key=None, is_noisy=False, render_mode=None):
        self.length, self.is_noisy, self.render_mode = length, is_noisy, render_mode
        received_keys.append(api_key)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.is_noisy else seed)
        self.position, self.step_count = self.np_random.uniform(0, 3), 0
        return self._observe(), {}

    def step(self, action):
        self.position = float(np.clip(self.position + action[0], 0, 3.9))
        self.step_count += 1
        is_terminated = self.step_count == self.length
        return self._observe(), REWARD_SCALE * self.position, is_terminated, False, {}

    def render(self):
        return 255 - self._observe()

    def _observe(self):
        image = np.zeros((8, 8, 3), np.uint8)
        image[:, int(2 * self.position)] = BRIGHTNESS
        return image


gymnasium.register("Corridor-v0", Corridor)
