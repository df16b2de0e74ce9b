"""Two-car CarRacing, with collisions. An opponent agent drives the second car."""

from typing import Any

import numpy as np
from gymnasium.envs.box2d.car_racing import FPS, FrictionDetector

from epls.environment.agent import Opponent
from epls.environment.games.car_racing import rendering
from epls.environment.games.car_racing.simulator import Simulator

_GRID_OFFSET = 2.5
_OTHER_CAR_OUTLINE = np.array([(-1.2, -2.4), (1.2, -2.4), (1.0, 2.6), (-1.0, 2.6)])
_OTHER_CAR_COLOUR = (0, 0, 204)


class _RaceContactListener(FrictionDetector):
    """Tracks the opponent's wheel contacts for friction and progress, without player reward."""

    def _contact(self, contact: Any, begin: bool) -> None:
        data_a, data_b = contact.fixtureA.body.userData, contact.fixtureB.body.userData
        wheel, tile = (data_b, data_a) if hasattr(data_a, "road_friction") else (data_a, data_b)
        if not hasattr(wheel, "is_opponent"):
            super()._contact(contact, begin)
        elif hasattr(tile, "road_friction"):
            (wheel.tiles.add if begin else wheel.tiles.discard)(tile)
            self.env.opponent_visited_tiles.add(tile.idx)


class Race(Simulator):
    """A race in which each agent observes from its own car, with the other car drawn in blue.

    The reward is the player's, as in the single-car game. The parity of the seed selects the
    player's side of the starting grid.
    """

    opponent_car: Any = None

    def __init__(self, opponent: Opponent, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.opponent = opponent

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.opponent_agent, self.grid_side = self.opponent.fork_episode(seed), (-1) ** (seed or 0)
        self.opponent_visited_tiles: set[int] = set()
        self.has_opponent_finished = False
        return super().reset(seed=seed, options=options)

    @property
    def is_won(self) -> bool:
        """Whether the player has visited more tiles than an opponent that has not finished."""
        return not self.has_opponent_finished and self.tile_visited_count > len(
            self.opponent_visited_tiles
        )

    def step(self, action: Any) -> Any:
        if action is not None:
            steering, gas, brake = self.opponent_agent.act(
                self._render_view(self.opponent_car, self.car)
            )
            self.opponent_car.steer(-float(steering))
            self.opponent_car.gas(gas)
            self.opponent_car.brake(brake)
            self.opponent_car.step(1 / FPS)
        step_result = super().step(action)
        self.has_opponent_finished |= len(self.opponent_visited_tiles) == len(self.track)
        return step_result

    def _reset_car(  # type: ignore[override]
        self, tile: int = 0, offset: float = 0.0, speed: float = 0.0, **options: Any
    ) -> None:
        self.contact_listener = self.world.contactListener = _RaceContactListener(
            self, self.lap_complete_percent
        )
        offset = offset or self.grid_side * _GRID_OFFSET
        super()._reset_car(tile, offset, speed=speed, **options)
        self.opponent_car = self._create_car(
            tile, offset - np.sign(offset) * 2 * _GRID_OFFSET, 0, speed
        )
        self.opponent_car.hull.color = np.array(_OTHER_CAR_COLOUR) / 255
        for wheel in self.opponent_car.wheels:
            wheel.is_opponent = True

    def _destroy(self) -> None:
        super()._destroy()
        if self.opponent_car:
            self.opponent_car.destroy()
            self.opponent_car = None

    def _render_road(self, zoom: float, translation: Any, angle: float) -> None:
        super()._render_road(zoom, translation, angle)
        self.opponent_car.draw(self.surf, zoom, translation, angle, draw_particles=False)

    def _render_observation(self) -> np.ndarray:
        return self._render_view(self.car, self.opponent_car)

    def _render_view(self, car: Any, other_car: Any) -> np.ndarray:
        """Return the (96, 96, 3) observation from `car`, with `other_car` drawn on the ground."""
        outline = [
            tuple(other_car.hull.GetWorldPoint(corner)) for corner in _OTHER_CAR_OUTLINE.tolist()
        ]
        colours = np.append(self._colours, np.uint32(rendering.pack_colour(_OTHER_CAR_COLOUR)))
        return rendering.render_observation(
            np.concatenate([self._quads, [outline]]), colours, self._get_render_state(car)
        )
