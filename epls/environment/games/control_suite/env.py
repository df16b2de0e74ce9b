"""The Gymnasium adapter for the suite. Importing it registers `dm_control/<domain>-<task>-v0`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from epls.environment.games.control_suite.simulation import (
    TASKS,
    Simulation,
    acquire_simulation,
    release_simulation,
)
from epls.environment.games.mujoco_engine.opengl import mujoco

_MAX_EPISODE_STEPS = 1000
_VIDEO_SIZE = 256

State = dict[str, np.ndarray]


class ControlSuiteEnv(gymnasium.Env[Any, np.ndarray]):
    """One task. An observation is its state, as float64 arrays with at least one axis.

    `reset(seed=n)` starts the first episode of `suite.load` with the task argument `random=n`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}

    def __init__(self, domain: str, task: str, render_mode: str | None = None) -> None:
        self.domain, self.task, self.render_mode = domain, task, render_mode
        self.render_size = _VIDEO_SIZE
        """The side of the image that `render` returns, in pixels."""
        suite_env = self.simulation.env
        self.metadata = self.metadata | {"render_fps": round(1 / suite_env.control_timestep())}
        self.observation_space = gymnasium.spaces.Dict(
            [
                (key, gymnasium.spaces.Box(-np.inf, np.inf, spec.shape or (1,), np.float64))
                for key, spec in suite_env.observation_spec().items()
            ]
        )
        action_spec = suite_env.action_spec()
        bounds = np.array([action_spec.minimum, action_spec.maximum], np.float32)
        bounds[np.abs(bounds) >= mujoco.mjMAXVAL] *= np.inf  # an actuator without limits
        self.action_space = gymnasium.spaces.Box(bounds[0], bounds[1])

    @cached_property
    def simulation(self) -> Simulation:
        """The simulation that this environment holds until `close`."""
        simulation = acquire_simulation(self.domain, self.task)
        simulation.env.task.random.seed()
        return simulation

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            # `RandomState` takes one 32-bit integer, or an array of them.
            task_seed = seed if seed < 2**32 else np.random.SeedSequence(seed).generate_state(4)
            self.simulation.env.task.random.seed(task_seed)
        return _copy_state(self.simulation.reset().observation), {}

    def step(self, action: np.ndarray) -> tuple[State, float, bool, bool, dict[str, Any]]:
        time_step = self.simulation.env.step(action)
        state = _copy_state(time_step.observation)
        return state, float(time_step.reward), time_step.last(), False, {}

    def render(self) -> Any:
        return self.simulation.render_image(self.render_size) if self.render_mode else None

    def close(self) -> None:
        if simulation := vars(self).pop("simulation", None):
            release_simulation(simulation)


def _copy_state(observation: Mapping[str, Any]) -> State:
    """Copy each array, since some are views of the simulator's memory."""
    return {key: np.array(value, np.float64, ndmin=1) for key, value in observation.items()}


def _register_tasks() -> None:
    for domain, task in TASKS:
        if (game_id := f"dm_control/{domain}-{task}-v0") not in gymnasium.registry:
            gymnasium.register(
                game_id,
                f"{__name__}:ControlSuiteEnv",
                max_episode_steps=_MAX_EPISODE_STEPS,
                kwargs={"domain": domain, "task": task},
            )


_register_tasks()
