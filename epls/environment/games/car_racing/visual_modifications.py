"""CarRacing's visual modifications (Tang et al. 2020), which keep a seed's track and rewards."""

from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.envs.box2d.car_racing import WINDOW_H, WINDOW_W

from epls.environment.env_factory import Env
from epls.environment.games.car_racing.simulator import compute_zoom
from epls.utility.media.images import blend_box
from epls.utility.numerics.seeds import create_rng

MODIFICATIONS = ("color", "bar", "blob")
_MAX_COLOUR_SHIFT = 0.2 * 255
_BAR_WIDTH = 0.075
_BLOB_RIGHT_OFFSET, _BLOB_FORWARD_OFFSET, _BLOB_RADIUS, _BLOB_COLOUR = 20, 10, 4, (204, 0, 0)


class VisualModificationWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Applies one of `MODIFICATIONS` to the stock environment or the simulator.

    `color` shifts the road and background colours in each episode, `bar` adds black bars at the
    left and right edges, and `blob` adds a red box at a fixed offset from the car.
    """

    def __init__(self, env: Env, modification: str) -> None:
        super().__init__(env)
        self.modification = modification
        self.simulator = cast(Any, env.unwrapped)
        self.default_colours = self.simulator.road_color, self.simulator.bg_color
        self.rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self.modification == "color":
            self.rng = self.rng if seed is None else create_rng("colours", seed)
            shifts = self.rng.uniform(-_MAX_COLOUR_SHIFT, _MAX_COLOUR_SHIFT, (2, 1))
            self.simulator.road_color, self.simulator.bg_color = (
                np.array(self.default_colours) + shifts
            )
        observation, info = self.env.reset(seed=seed, options=options)
        return self._draw_overlay(observation), info

    def step(self, action: Any) -> Any:
        observation, *step_result = self.env.step(action)
        return self._draw_overlay(observation), *step_result

    def render(self) -> Any:
        return self._draw_overlay(self.env.render())

    def _draw_overlay(self, image: Any) -> Any:
        """Draw the `bar` or `blob` overlay on `image` in place, and return it. None is allowed."""
        if image is not None and self.modification == "bar":
            blend_box(image, (0, 0, _BAR_WIDTH, 1), (0, 0, 0))
            blend_box(image, (1 - _BAR_WIDTH, 0, 1, 1), (0, 0, 0))
        if image is not None and self.modification == "blob":
            scale = compute_zoom(self.simulator.t) / np.array([WINDOW_W, WINDOW_H])
            centre = (0.5, 0.75) + scale * (_BLOB_RIGHT_OFFSET, -_BLOB_FORWARD_OFFSET)
            half_size = scale * _BLOB_RADIUS
            blend_box(image, (*(centre - half_size), *(centre + half_size)), _BLOB_COLOUR)
        return image
