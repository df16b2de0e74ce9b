"""The batched simulator interface of compiled games, and its Gymnasium `Env` and `VectorEnv`."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from epls.utility.runtime.errors import InputError


class BatchSimulator(ABC):
    """Steps a batch of episodes. An episode's full state, RNG state included, is one array row."""

    observation_size: int
    action_size: int
    frames_per_second: int

    @abstractmethod
    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        """Return the initial state of one episode, shaped (state_size,)."""

    @abstractmethod
    def step(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance `states` (n, state_size) in place. Return rewards and termination flags (n,)."""

    @abstractmethod
    def observe(self, states: np.ndarray) -> np.ndarray:
        """Return one observation per row of `states`."""

    @abstractmethod
    def render_state(self, state: np.ndarray) -> np.ndarray:
        """Render one state as a (height, width, 3) uint8 image."""

    def sample_initial_states(self, seeds: Sequence[int]) -> np.ndarray:
        """Return the initial states (n, state_size) that `reset` produces for `seeds`."""
        return np.array([self.sample_initial_state(np.random.default_rng(seed)) for seed in seeds])

    def apply_options(self, options: Mapping[str, Any]) -> Self:
        """Return the simulator configured with the `options` of `reset`."""
        return self

    def get_spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        """Return the observation space and the action space of one environment."""
        return Box(-np.inf, np.inf, (self.observation_size,)), Box(-1, 1, (self.action_size,))

    def validate_actions(self, actions: Any, count: int) -> np.ndarray:
        """Return `actions` as float32 (count, action_size), or raise `InputError`.

        Compiled kernels have no bounds checks, so they would read past the end of a short array.
        """
        actions = np.array(actions, np.float32)
        if actions.size != count * self.action_size or not np.isfinite(actions).all():
            raise InputError(
                f"actions must be {count} x {self.action_size} finite numbers, got {actions}."
            )
        return actions.reshape(count, self.action_size)


class CompiledEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """A Gymnasium environment over the `BatchSimulator` at the import path `simulator`."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, simulator: str, render_mode: str | None = None, **options: Any) -> None:
        self.simulator: BatchSimulator = pkgutil.resolve_name(simulator)(**options)
        self.default_simulator = self.simulator
        self.observation_space, self.action_space = self.simulator.get_spaces()
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self.simulator.frames_per_second}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.simulator = self.default_simulator.apply_options(options or {})
        self.states = self.simulator.sample_initial_state(self.np_random)[None]
        return self.simulator.observe(self.states)[0], {}

    def step(self, action: np.ndarray) -> Any:
        rewards, is_ended = self.simulator.step(
            self.states, self.simulator.validate_actions(action, 1)
        )
        return self.simulator.observe(self.states)[0], rewards.item(), is_ended.item(), False, {}

    def render(self) -> Any:
        return self.simulator.render_state(self.states[0]) if self.render_mode else None


class CompiledVectorEnv(VectorEnv[Any, Any, Any]):
    """Equivalent to `num_envs` instances of `CompiledEnv`, seeded `seed`, `seed + 1` and so on."""

    def __init__(self, num_envs: int, max_episode_steps: int | None, **options: Any) -> None:
        single_env = CompiledEnv(**options)
        self.simulator, self.render_mode = single_env.simulator, single_env.render_mode
        self.default_simulator = single_env.simulator
        self.metadata = single_env.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = num_envs
        self.max_episode_steps = np.inf if max_episode_steps in (None, -1) else max_episode_steps
        self.single_observation_space, self.single_action_space = self.simulator.get_spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.rngs = [np.random.default_rng() for _ in range(num_envs)]
        self.reset_options: dict[str, Any] = {}
        self.frames, self.is_done = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(self, *, seed: int | Sequence[int | None] | None = None, options: Any = None) -> Any:
        """As in `SyncVectorEnv`, the option `reset_mask` selects the environments to reset."""
        seeds: Any = [None] * self.num_envs if seed is None else seed
        if isinstance(seeds, Integral):
            seeds = range(int(seeds), int(seeds) + self.num_envs)
        if len(seeds) != self.num_envs:
            raise InputError(
                f"seed must be an integer or num_envs={self.num_envs} seeds, got {len(seeds)}."
            )
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise InputError(
                f"reset_mask must be {self.num_envs} booleans, at least one true; got {mask}."
            )
        if mask.all():
            self.simulator, self.reset_options = (
                self.default_simulator.apply_options(options),
                options,
            )
        elif options and options != self.reset_options:
            raise InputError(
                f"options={options} requires a full reset: all environments share their options."
            )
        for index in np.flatnonzero(mask):
            if seeds[index] is not None:
                self.rngs[index] = np.random.default_rng(seeds[index])
        states = np.array(
            [
                self.simulator.sample_initial_state(self.rngs[index])
                for index in np.flatnonzero(mask)
            ]
        )
        if mask.all():
            self.states = states  # options may change the size of a state
        else:
            self.states[mask] = states
        self.frames[mask], self.is_done[mask] = 0, False
        return self.simulator.observe(self.states), {}

    def step(self, actions: np.ndarray) -> Any:
        """Step all environments. One that finished in the previous step is reset instead."""
        actions = self.simulator.validate_actions(actions, len(self.states))
        rewards, is_ended = self.simulator.step(self.states, actions)
        self.frames += 1
        for env_index in np.flatnonzero(self.is_done):
            self.states[env_index] = self.simulator.sample_initial_state(self.rngs[env_index])
            rewards[env_index], is_ended[env_index], self.frames[env_index] = 0, False, 0
        is_truncated = self.frames >= self.max_episode_steps
        self.is_done = is_ended | is_truncated
        return self.simulator.observe(self.states), rewards, is_ended, is_truncated, {}

    def render(self) -> Any:
        return tuple(map(self.simulator.render_state, self.states)) if self.render_mode else None
