"""Settings of the real environment, the built-in opponent and exploration."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field, JsonValue, with_config

from epls.utility.config.settings import (
    Hashed,
    NonNegative,
    Positive,
    Settings,
    Text,
    UnitInterval,
)

ObservationType = Literal["frame", "screen", "vector", "player_views"]
"""The world model's input, the full screen, the flattened observation, or per-player views."""
FRAME_SIZE, SCREEN_SIZE = 64, 96
MAX_INFO_KEYS = 100
DEFAULT_MAX_DECISIONS = 10_000
"""The length at which an episode is truncated if its environment has no time limit."""


@with_config(extra="forbid")
class PartSettings(TypedDict, total=False):
    """What an observation space leaves ambiguous about one of its parts."""

    kind: Literal["image", "vector", "categorical"]
    channel_axis: Literal["first", "last"]
    range: Annotated[list[float], Field(min_length=2, max_length=2)]


@with_config(extra="forbid")
class WrapperSettings(TypedDict):
    """A wrapper's name, and the keyword arguments of its constructor."""

    name: Text
    arguments: NotRequired[dict[str, JsonValue]]


def get_wrapper_name(wrapper: str | WrapperSettings) -> str:
    return wrapper if isinstance(wrapper, str) else wrapper["name"]


class RealEnvironmentSettings(Settings):
    """How an environment's observations and actions are adapted."""

    observation: Hashed[Text | Annotated[list[Text], Field(min_length=1)]] = "auto"
    """What the agent observes. `auto`: every numeric part of the observation. `state`: the parts
    that are not images. `pixels`: the images, or else `env.render()`. `screen`: the largest image
    as RGB, or else `env.render()`. `render`: `env.render()`. Or a list of part names, which may
    include `render`."""
    parts: Hashed[dict[str, PartSettings]] = {}
    """By part name, overrides of what is inferred from the observation space: `kind` (`image`,
    `vector` or `categorical`), `channel_axis` (`first` or `last`) and `range` (lowest and highest
    value)."""
    unbounded_action_scale: Hashed[Positive] = 1.0
    """Half the width of the range given to a `Box` action element that lacks a bound."""
    info_keys: Hashed[Annotated[list[Text], Field(max_length=MAX_INFO_KEYS)]] = []
    """The numeric `info` keys that the model learns to predict, so that objectives and constraints
    can read them. A model that learns any is not label-free."""


class DuelOptions(Settings):
    """The game arguments of a two-team game."""

    opponent: Literal["random", "script"] = "random"


class ExplorationSettings(Settings):
    """Exploration while a planner collects training episodes."""

    noise: Hashed[NonNegative] = 0.15
    """Mean standard deviation of the action noise during collection. Actions span -1 to 1."""
    open_loop_probability: Hashed[UnitInterval] = 0.03
    """Probability, per decision, that the planner executes the rest of its plan open-loop."""
