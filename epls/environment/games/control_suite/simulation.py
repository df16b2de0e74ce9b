"""Loads the suite's tasks, and pools them because loading one is slow."""

import importlib
import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from epls.environment.games.control_suite.rendering import CameraRenderer


@contextmanager
def _add_null_handler() -> Iterator[None]:
    """Prevent dm_control's logging library from adding a stderr handler to the root logger.

    It does so if there is none, and then prints MuJoCo's deprecation notices at every load.
    """
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


@_add_null_handler()
def _import_suite() -> Any:
    """Import `dm_control.suite` without initialising OpenGL, which its import otherwise does.

    `Physics.render`, which only other code in the process calls, initialises it on first use.
    """
    if "dm_control._render" not in sys.modules:
        backend_name, os.environ["MUJOCO_GL"] = os.getenv("MUJOCO_GL", ""), "off"
        try:
            backend: Any = importlib.import_module("dm_control._render")
        finally:
            os.environ["MUJOCO_GL"] = backend_name
        backend.Renderer = lambda **sizes: importlib.reload(backend).Renderer(**sizes)
    return importlib.import_module("dm_control.suite")


suite = _import_suite()
TASKS: tuple[tuple[str, str], ...] = suite.ALL_TASKS


class Simulation:
    """One task without a time limit, and its renderer, which is created on first use."""

    @_add_null_handler()
    def __init__(self, domain: str, task: str) -> None:
        self.key = domain, task
        # The LQR tasks sample their model while loading, so the seed is fixed.
        self.env = suite.load(domain, task, {"time_limit": math.inf, "random": 0})
        # quadruped-escape would create an OpenGL context in each reset, to upload its terrain.
        self.env.physics._make_rendering_contexts = lambda: None
        self.renderer: CameraRenderer | None = None

    def reset(self) -> Any:
        """Start an episode, and return its first `TimeStep`."""
        if self.renderer:
            self.renderer.is_terrain_stale = True
        return self.env.reset()

    def render_image(self, size: int) -> np.ndarray:
        """Return the image of camera 0: (size, size, 3) uint8."""
        if self.renderer is None or self.renderer.size != size:
            self.close_renderer()
            physics = self.env.physics
            self.renderer = CameraRenderer(physics.model.ptr, physics.data.ptr, size)
        return self.renderer.render_image()

    def close_renderer(self) -> None:
        if self.renderer:
            self.renderer.close()
            self.renderer = None


_idle_simulations: list[Simulation] = []
"""The released simulations. Those of other tasks are freed when a task is next acquired."""


def acquire_simulation(domain: str, task: str) -> Simulation:
    """Return an idle simulation of the task, or else a new one."""
    while _idle_simulations:
        simulation = _idle_simulations.pop()
        if simulation.key == (domain, task):
            return simulation
        simulation.close_renderer()
    return Simulation(domain, task)


def release_simulation(simulation: Simulation) -> None:
    _idle_simulations.append(simulation)
