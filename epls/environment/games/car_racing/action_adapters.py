"""CarRacing's action adapters: one combined pedal, or the environment's separate gas and brake."""

from typing import Any

import gymnasium
import numpy as np

from epls.environment.action_adapters import ActionAdapter, BoxActionAdapter, CommandMap
from epls.environment.games.car_racing.settings import DrivingSettings
from epls.utility.spaces.actions import Continuous

MAX_STEERING = 0.4  # the steering joint's limit, in radians
_MAX_BRAKE = 0.8  # the wheels lock at 0.9 and above
_KEYBOARD_SCALE = 0.6  # full gas with full steering spins the car
_CRUISE_PEDALS = (0.5, 0.074)  # gas and brake that balance at 55% of top speed


class OnePedalActionAdapter(ActionAdapter):
    """Actions are (steering, pedal). A positive pedal is gas, and a negative pedal is brake."""

    def __init__(self, settings: DrivingSettings) -> None:
        self.space = Continuous(
            low=[-1, settings.max_brake],
            high=[1, settings.max_gas],
            spacing=[settings.steer_delta, settings.gas_delta],
        )

    def to_command(self, action: np.ndarray) -> np.ndarray:
        steering, pedal = action.tolist()
        return np.array(
            [steering * MAX_STEERING, max(pedal, 0), max(-pedal, 0) * _MAX_BRAKE], np.float32
        )

    def from_command(self, command: Any) -> np.ndarray:
        steering, gas, brake = command
        return np.array([steering / MAX_STEERING, gas - brake / _MAX_BRAKE], np.float32)

    def create_command_map(self) -> CommandMap:
        matrix = [[MAX_STEERING, 0, 0], [0, 1, -_MAX_BRAKE]]
        return CommandMap.from_bounds(matrix, low=[-1, 0, 0], high=[1, 1, 1])

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        steering = ("right" in keys) - ("left" in keys)
        pedal = -1 if "down" in keys else "up" in keys
        return self.space.project(np.array([steering, pedal]) * _KEYBOARD_SCALE)


class TwoPedalActionAdapter(BoxActionAdapter):
    """Actions are the environment's (steering, gas, brake), each rescaled to [-1, 1]."""

    def __init__(self) -> None:
        super().__init__(gymnasium.spaces.Box(np.array([-1, 0, 0], "f4"), np.ones(3, "f4")), 1)

    def _normalize_commands(self, commands: np.ndarray) -> np.ndarray:
        return (2 * (commands - self.low) / (self.high - self.low) - 1).astype(np.float32)

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        adapter = OnePedalActionAdapter(DrivingSettings())
        return self._normalize_commands(adapter.to_command(adapter.action_for_keys(keys)))

    def from_planner(self, actions: np.ndarray) -> np.ndarray:
        """Convert planner actions, (n, 2), to imitation targets, (n, 3), keeping only steering.

        The student cannot observe its speed, so gas and brake are fixed at `_CRUISE_PEDALS`.
        """
        pedals = np.broadcast_to(_CRUISE_PEDALS, (len(actions), 2))
        return self._normalize_commands(np.hstack([actions[:, :1] * MAX_STEERING, pedals]))

    def to_planner(self, actions: np.ndarray) -> np.ndarray:
        """Convert actions, (n, 3), to planner actions, (n, 2), with the pedal at 0."""
        return (actions[:, :2] * np.array([1 / MAX_STEERING, 0], np.float32)).clip(-1, 1)
