"""Visualises CarRacing's predicted trajectories and completed laps."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import numpy as np
from gymnasium.envs.box2d.car_racing import FPS, WINDOW_H, WINDOW_W

from epls.environment.env_factory import Env
from epls.environment.games.car_racing.labels import DRIFT_UNIT, NAMES, TOP_SPEED, YAW_UNIT
from epls.environment.games.car_racing.simulator import Simulator, compute_zoom

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def project_paths(action_repeat: int, labels: np.ndarray, frames_played: int) -> np.ndarray:
    """Integrate the motion in predicted `labels`, (plans, horizon, labels), into trajectories.

    Return image coordinates, shaped (plans, horizon + 1, 2), as fractions of the width and height.
    """
    label_by_name, step_seconds = (
        dict(zip(NAMES, np.moveaxis(labels, -1, 0), strict=True)),
        action_repeat / FPS,
    )
    heading_deltas = label_by_name["yaw_rate"] * YAW_UNIT * step_seconds
    headings = heading_deltas.cumsum(axis=1) - heading_deltas / 2
    lateral_speed = np.arctanh(label_by_name["drift"].clip(-0.99, 0.99)) * DRIFT_UNIT
    forward_speed = np.sqrt(((label_by_name["speed"] * TOP_SPEED) ** 2 - lateral_speed**2).clip(0))
    positions = (
        (lateral_speed + 1j * forward_speed) * np.exp(1j * headings) * step_seconds
    ).cumsum(axis=1)
    positions = np.pad(positions, ((0, 0), (1, 0))) * compute_zoom(frames_played / FPS)
    return np.stack([0.5 + positions.real / WINDOW_W, 0.75 - positions.imag / WINDOW_H], axis=-1)


def draw_lap(axes: Axes, env: Env, frames: Iterator[None]) -> None:
    """Plot the track, with unvisited tiles in red, and the car's trajectory.

    Each item of `frames` advances `env` by one frame.
    """
    from matplotlib.collections import PolyCollection

    simulator = cast(Simulator, env.unwrapped)
    positions = [tuple(simulator.car.hull.position) for _ in frames]
    tiles = simulator.road
    outlines = [tile.fixtures[0].shape.vertices for tile in tiles]
    colours = ["0.8" if tile.road_visited else "red" for tile in tiles]
    axes.add_collection(PolyCollection(outlines, color=colours, linewidth=0.5))
    axes.plot(*np.transpose(positions), linewidth=0.8, marker="o", markevery=[0], markersize=4)
    axes.set_aspect("equal")
    axes.set_axis_off()
