"""The spaces that a model was trained on, which its file stores in place of the environment."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space

from epls.environment.components import GameComponents
from epls.environment.env_factory import EnvironmentFactory, EnvironmentInfo, GameConfig
from epls.environment.game import Game
from epls.environment.observation_adapters import ImageAdapter, ObservationAdapter
from epls.environment.observation_parts import ImagePart, RenderingPart
from epls.environment.registry import find_game_entry
from epls.environment.settings import FRAME_SIZE
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import iterate_leaves
from epls.utility.spaces.serialization import deserialize_space, serialize_space

type Interface = Mapping[str, Any]


def describe_interface(game: GameComponents) -> dict[str, Any]:
    """Return the JSON values from which `StoredGame` rebuilds the adapters of `game`."""
    info = game.env_factory.info
    return describe_spaces(info.observation_space, info.action_space) | {
        "max_episode_frames": info.max_episode_frames,
        "frames_per_step": info.frames_per_step,
        "label_names": list(game.labels.names),
        "is_single_image": isinstance(game.observation_adapter, ImageAdapter),
        "has_custom_adapters": game.has_custom_adapters,
        "agent_defaults": {
            key: value
            for key, value in find_game_entry(game.id).defaults.items()
            if key.startswith(("planning.", "evolution_handler.")) and not isinstance(value, str)
        },
    }


def describe_spaces(observation_space: Space[Any], action_space: Space[Any]) -> dict[str, Any]:
    """Return the interface of a game of which only the spaces are known."""
    return {
        "observation_space": serialize_space(observation_space),
        "action_space": serialize_space(action_space),
        "max_episode_frames": None,
        "frames_per_step": 1,
        "label_names": [],
        "is_single_image": False,
    }


def check_action_space(interface: Interface, action_space: Space[Any]) -> None:
    """Raise `InputError` unless `action_space` is the stored one."""
    _check_space("action space", deserialize_space(interface["action_space"]), action_space)


def check_observation_space(
    interface: Interface, adapter: ObservationAdapter, observation_space: Space[Any]
) -> None:
    """Raise `InputError` if a part that `adapter` reads differs from the stored one.

    An image may have another size, since it is resized.
    """
    stored_leaves = dict(iterate_leaves(deserialize_space(interface["observation_space"])))
    leaves = dict(iterate_leaves(observation_space))
    for part in adapter.parts:
        if not isinstance(part, RenderingPart):
            name = f'observation part "{part.name}"' if part.path else "observation space"
            spaces = stored_leaves.get(part.path, Space()), leaves.get(part.path, Space())
            _check_space(name, *spaces, is_resized=isinstance(part, ImagePart))


def _check_space(
    name: str, stored_space: Space[Any], space: Space[Any], is_resized: bool = False
) -> None:
    stored_values, values = serialize_space(stored_space), serialize_space(space)
    for box in filter(None, (stored_values.get("Box"), values.get("Box"))):
        del box[2 if is_resized else 3 :]  # keep the bounds and, unless resized, the shape
    if stored_values != values:
        raise InputError(
            f"The agent was trained with the {name} {str(stored_space)[:200]}, but the "
            f"environment has {str(space)[:200]}. Use the game_arguments, wrappers and environment "
            "that it was trained with, or train a new agent."
        )


class _StoredFactory(EnvironmentFactory):
    """Has the stored spaces, and creates no environment."""

    has_environment = False

    def __init__(self, config: GameConfig, interface: Interface) -> None:
        self.config, self.stock_action_space = config, deserialize_space(interface["action_space"])
        self.info = EnvironmentInfo(
            deserialize_space(interface["observation_space"]),
            self.stock_action_space,
            can_render=True,
            frames_per_second=30,
            max_episode_frames=interface["max_episode_frames"],
            reward_threshold=None,
            simulator=None,
            frames_per_step=interface["frames_per_step"],
        )


class StoredGame(Game):
    """The default adapters for a stored interface. It imports neither a game nor an extension."""

    def __init__(self, config: GameConfig, interface: Interface) -> None:
        self.interface, self.label_names = interface, tuple(interface["label_names"])
        super().__init__(config)

    def create_env_factory(self) -> EnvironmentFactory:
        return _StoredFactory(self.config, self.interface)

    def create_observation_adapter(self) -> ObservationAdapter:
        if self.interface["is_single_image"] and self.config.observation_type == "frame":
            return ImageAdapter(self.screen_part, self.frame, FRAME_SIZE)
        return super().create_observation_adapter()
