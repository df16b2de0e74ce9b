"""CarRacing's training simulator: Gymnasium's track, physics and rewards with a fast renderer."""

import math
from typing import Any

import Box2D
import numpy as np
from gymnasium.envs.box2d.car_racing import SCALE, ZOOM, CarRacing

from epls.environment.games.car_racing import rendering
from epls.environment.games.car_racing.car import FastCar
from epls.environment.games.car_racing.settings import EPISODE_FRAMES


def compute_zoom(elapsed_seconds: float) -> float:
    """Return window pixels per world unit. The camera zooms in during the first second."""
    return SCALE * (0.1 * max(1 - elapsed_seconds, 0) + ZOOM * min(elapsed_seconds, 1))


class Simulator(CarRacing):
    """CarRacing with the same dynamics and rewards as `CarRacing-v3`.

    `reset` accepts the options `tile` (start tile index, modulo the track length), `offset`
    (distance to the right of the centre line), `turn` (heading relative to the road, in radians),
    `speed` and `skip_zoom`. While `is_rendering` is false, `step` returns None as the observation,
    except on the last step of an episode.
    """

    is_rendering = True
    car: Any
    road: Any

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Box2D's contact order depends on the world's history, so only a new world reproduces
        # Gymnasium's episode for a seed.
        self._destroy()
        self.world = Box2D.b2World((0, 0))
        self._reset_options = options or {}
        self._remaining_frames = EPISODE_FRAMES
        return super().reset(seed=seed)

    def step(self, action: Any) -> Any:
        if action is None:  # Gymnasium's reset ends with step(None), after creating the track
            self._reset_car(**self._reset_options)
            self._quads, self._colours = rendering.build_ground_quads(self)
            self._tile_quad_indices = rendering.get_tile_quad_indices(self)
            self._visited_tile_colour = rendering.pack_colour(self.road_color)
        for wheel in self.car.wheels[:2]:
            for tile in wheel.tiles:  # a visited tile is reset to the base road colour
                self._colours[self._tile_quad_indices[tile.idx]] = self._visited_tile_colour
        observation, reward, is_terminated, _, info = super().step(action)
        self._remaining_frames -= action is not None
        is_truncated = self._remaining_frames <= 0
        if observation is None and (is_terminated or is_truncated):
            observation = self._render_observation()
        return observation, reward, is_terminated, is_truncated, info

    def _reset_car(
        self,
        tile: int = 0,
        offset: float = 0.0,
        turn: float = 0.0,
        speed: float = 0.0,
        skip_zoom: bool = False,
    ) -> None:
        self.car.destroy()
        self.car = self._create_car(tile, offset, turn, speed)
        if skip_zoom:
            self.t = 1.0

    def _create_car(self, tile: int, offset: float, turn: float, speed: float) -> Any:
        _, angle, x, y = self.track[tile % len(self.track)]
        x, y = x + offset * math.cos(angle), y + offset * math.sin(angle)
        car = FastCar(self.world, angle + turn, x, y)
        if tile or turn or speed:
            # Gymnasium positions the wheels for angle 0 and relies on the joints to correct them.
            for wheel in car.wheels:
                wheel.position = wheel.joint.anchorA
                wheel.omega = speed / wheel.wheel_rad
            for body in car.drawlist:
                body.linearVelocity = car.hull.GetWorldVector((0, speed))
        return car

    def _render(self, mode: str) -> Any:
        if mode != "state_pixels":
            return super()._render(mode)
        return self._render_observation() if self.is_rendering else None

    def _render_observation(self) -> np.ndarray:
        return rendering.render_observation(
            self._quads, self._colours, self._get_render_state(self.car)
        )

    def _get_render_state(self, car: Any) -> np.ndarray:
        """Return the `state` argument of `rendering.render_observation` for `car`, shaped (11,)."""
        hull, wheels = car.hull, car.wheels
        position = hull.position
        camera = (position.x, position.y, hull.angle, compute_zoom(self.t))
        gauges = (hull.linearVelocity.length, wheels[0].joint.angle, hull.angularVelocity)
        return np.array([*camera, *gauges, *(wheel.omega for wheel in wheels)])
