"""Evaluates a finished CarRacing episode by the tiles that it visited."""

from typing import Any, cast

import numpy as np

from epls.environment.env_factory import Env
from epls.environment.games.car_racing.race import Race
from epls.environment.games.car_racing.simulator import Simulator
from epls.environment.scenario import Scenario

_OFF_ROAD_OFFSET = 9  # from this start offset, no wheel is on the road


def evaluate_lap(env: Env, scenario: Scenario, score: float, is_terminated: bool) -> dict[str, Any]:
    """Return the episode's `is_success`, `coverage` and `ending`.

    Coverage is the visited fraction of the `scenario.target` consecutive tiles from the start tile
    (default: the whole lap), and success requires all of them. After an off-road start, any visited
    tiles count. In a `Race`, success means winning.
    """
    simulator, reset_options = cast(Simulator, env.unwrapped), scenario.start or {}
    is_visited = np.array([tile.road_visited for tile in simulator.road])
    is_target_visited = np.roll(is_visited, -reset_options.get("tile", 0))[: scenario.target]
    if (
        abs(reset_options.get("offset", 0)) >= _OFF_ROAD_OFFSET
    ):  # the car may rejoin the road at any tile
        is_target_visited = np.arange(len(is_target_visited)) < is_visited.sum()
    ending = "left the field" if is_terminated else "time limit"
    result = {
        "is_success": bool(is_target_visited.all()),
        "coverage": float(is_target_visited.mean()),
        "ending": "lap finished" if is_visited.all() else ending,
    }
    if isinstance(simulator, Race):
        result |= {
            "is_success": simulator.is_won,
            "ending": "won" if simulator.is_won else "beaten",
        }
    return result
