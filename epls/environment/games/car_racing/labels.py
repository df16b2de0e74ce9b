"""CarRacing's auxiliary labels: simulator state used as training targets, never as agent input."""

import math

import numpy as np
from gymnasium.envs.box2d.car_racing import FPS, TRACK_DETAIL_STEP, TRACK_WIDTH

from epls.environment.components import Observer
from epls.environment.games.car_racing.action_adapters import MAX_STEERING
from epls.environment.games.car_racing.simulator import Simulator

TOP_SPEED = 100.0  # Box2D moves a body at most 2 units per frame
DRIFT_UNIT, YAW_UNIT = 20.0, 5.0
NAMES = (
    "progress",  # along the centre line since the last label, as a fraction of top speed
    "off_road",  # fraction of the wheels on grass
    "edge",  # `offset` squared
    "speed",
    "slide",  # absolute value of `drift`
    "wheel_spin",  # how much faster the driven wheels turn than the front ones
    "offset",  # to the right of the centre line, in half road widths
    "heading",  # sine of the angle from the road's direction
    "drift",  # tanh of the lateral velocity, in DRIFT_UNIT
    "yaw_rate",
    "steering",
)
MIRROR_SIGNS = np.array([-1 if i >= NAMES.index("offset") else 1 for i in range(len(NAMES))], "f4")
# Only tiles near the previous one are searched, so that a shortcut earns no progress.
_TILE_SEARCH_OFFSETS = np.arange(-8, 9)


class CarLabeler(Observer):
    """Computes the labels in `NAMES` for one episode.

    Sets `is_hopeless` after `max_decisions_on_grass` consecutive decisions with every wheel on
    grass.
    """

    def __init__(
        self, simulator: Simulator, action_repeat: int, max_decisions_on_grass: int
    ) -> None:
        self.car, self.max_decisions_on_grass = simulator.car, max_decisions_on_grass
        self.track = np.array(simulator.track)[:, 1:]  # angle, x, y
        self.max_progress = TOP_SPEED * action_repeat / FPS
        self.tile = self._find_nearest_tile(np.arange(len(self.track)))
        self.distance: float | None = None
        self.decisions_on_grass = 0
        self.is_hopeless = False

    def _find_nearest_tile(self, tiles: np.ndarray) -> int:
        displacements = self.track[tiles % len(self.track), 1:] - tuple(self.car.hull.position)
        return int(tiles[(displacements**2).sum(axis=1).argmin()])

    def labels(self) -> np.ndarray:
        hull, wheels = self.car.hull, self.car.wheels
        self.tile = self._find_nearest_tile(self.tile + _TILE_SEARCH_OFFSETS)
        angle, x, y = self.track[self.tile % len(self.track)]
        dx, dy = hull.position.x - x, hull.position.y - y
        offset = min(max((dx * math.cos(angle) + dy * math.sin(angle)) / TRACK_WIDTH, -2), 2)
        distance = self.tile * TRACK_DETAIL_STEP + dy * math.cos(angle) - dx * math.sin(angle)
        progress = 0.0 if self.distance is None else (distance - self.distance) / self.max_progress
        self.distance = distance

        off_road = sum(not wheel.tiles for wheel in wheels) / len(wheels)
        self.decisions_on_grass = self.decisions_on_grass + 1 if off_road == 1 else 0
        self.is_hopeless = self.decisions_on_grass >= self.max_decisions_on_grass
        drift = math.tanh(hull.GetLocalVector(hull.linearVelocity).x / DRIFT_UNIT)
        wheel_speeds = [wheel.omega for wheel in wheels]
        values = {
            "progress": min(max(progress, -1.5), 1.5),
            "off_road": off_road,
            "edge": min(offset**2, 2.0),
            "speed": hull.linearVelocity.length / TOP_SPEED,
            "slide": abs(drift),
            "wheel_spin": math.tanh((sum(wheel_speeds[2:]) - sum(wheel_speeds[:2])) / 100),
            "offset": offset,
            "heading": math.sin(hull.angle - angle),
            "drift": drift,
            "yaw_rate": hull.angularVelocity / YAW_UNIT,
            "steering": wheels[0].joint.angle / MAX_STEERING,
        }
        return np.array([values[name] for name in NAMES], np.float32)
