"""Assembles the components of any ViZDoom game."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from epls.environment.action_adapters import ActionAdapter, DiscreteActionAdapter
from epls.environment.components import GameComponents, Rendering
from epls.environment.env_factory import Env
from epls.environment.game import Game
from epls.environment.games.doom.env_factory import DoomFactory

_BUTTON_KEYS = {
    "MOVE_LEFT": "left",
    "TURN_LEFT": "left",
    "MOVE_RIGHT": "right",
    "TURN_RIGHT": "right",
    "MOVE_FORWARD": "up",
    "MOVE_BACKWARD": "down",
    "ATTACK": "left ctrl",
}


class Doom(Game):
    """A ViZDoom game, with keyboard bindings derived from its available buttons."""

    env_factory_class = DoomFactory

    def create_action_adapter(self) -> ActionAdapter:
        adapter = super().create_action_adapter()
        if isinstance(adapter, DiscreteActionAdapter):
            env = cast(DoomFactory, self.env_factory).make_unstarted_env()
            digit_keys = {key: index for key, index in adapter.keys.items() if key.isdigit()}
            adapter.keys = _map_button_keys(env.unwrapped) | digit_keys
        return adapter

    def create_components(self) -> GameComponents:
        return replace(super().create_components(), rendering=Rendering(_render_screen))


def _render_screen(env: Env, observation: Any) -> np.ndarray:
    return np.broadcast_to(observation["screen"], (*observation["screen"].shape[:2], 3))


def _map_button_keys(env: Any) -> dict[str, int]:
    """Return, for each key, the index of the action that presses only that key's button."""
    button_names = [button.name for button in env.game.get_available_buttons()]
    action_by_button = {
        button_names[pressed.argmax()]: index
        for index, pressed in enumerate(env.button_map)
        if sum(pressed) == 1
    }
    return {
        _BUTTON_KEYS[name]: index
        for name, index in action_by_button.items()
        if name in _BUTTON_KEYS
    }
