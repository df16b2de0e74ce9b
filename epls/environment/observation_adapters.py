"""Adapters from an environment's raw observations to the dict of arrays that agents take."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from epls.environment.observation_parts import ImagePart, Part, RenderingPart
from epls.environment.part_kinds import create_part, format_part_name
from epls.utility.media.observations import visualize_observation
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import get_leaf, iterate_leaves
from epls.utility.spaces.observations import (
    IMAGE_KEY,
    MAX_FEATURE_COUNT,
    VECTOR_KEY,
    VIEWS_KEY,
    ArraySpec,
    Observation,
    ObservationSpec,
    format_spec,
)

MAX_VECTOR_SIZE = 4096
MAX_IMAGE_CHANNELS = 64


class ObservationAdapter(ABC):
    """Converts one input from the environment to the arrays that `spec` describes."""

    spec: ObservationSpec
    parts: Sequence[Part] = ()
    """The parts of the environment's observation, or its rendering, that the agent observes."""

    @cached_property
    def reads_rendering(self) -> bool:
        return any(isinstance(part, RenderingPart) for part in self.parts)

    def read_input(self, raw_observation: Any, render: Callable[[], Any]) -> Any:
        """Return what `convert_observation` takes: the observation, the rendering, or both."""
        if not self.reads_rendering:
            return raw_observation
        return render() if len(self.parts) == 1 else (raw_observation, render())

    @abstractmethod
    def convert_observation(self, adapter_input: Any) -> Observation: ...

    def render_observation(self, raw_observation: Any) -> np.ndarray:
        """Return an RGB image for display, as a fallback if the environment cannot render."""
        return visualize_observation(self.convert_observation(raw_observation))


class PartsAdapter(ObservationAdapter):
    """Gives a world model each part under its own name."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.spec = parts, {part.name: part.spec for part in parts}
        game_id, array_specs = parts[0].game_id, self.spec.values()
        channel_count = sum(spec.shape[2] for spec in array_specs if spec.kind == "image")
        element_count = sum(math.prod(spec.shape) for spec in array_specs if spec.kind != "image")
        if channel_count > MAX_IMAGE_CHANNELS or element_count > MAX_FEATURE_COUNT:
            raise InputError(
                f"{game_id} gives {channel_count} image channels and {element_count:,} other "
                f"elements; the limits are {MAX_IMAGE_CHANNELS} and {MAX_FEATURE_COUNT:,}. Select "
                f"fewer parts with real_environment.observation: {format_spec(self.spec)[:500]}."
            )

    def convert_observation(self, adapter_input: Any) -> Observation:
        if not self.reads_rendering:
            return {
                part.name: part.convert_value(part.get_value(adapter_input)) for part in self.parts
            }
        if not (isinstance(adapter_input, tuple) and len(adapter_input) == 2):
            raise InputError("This agent takes the pair (observation, env.render()).")
        *parts, rendering_part = self.parts
        observation, rendering = adapter_input
        return {part.name: part.convert_value(part.get_value(observation)) for part in parts} | {
            rendering_part.name: rendering_part.convert_value(rendering)
        }


def extract_rgb(part: ImagePart, adapter_input: Any) -> np.ndarray:
    """Return the image of an observation, or a bare image, as uint8 (height, width, 3)."""
    is_bare = isinstance(adapter_input, np.ndarray)
    return part.convert_to_bytes(adapter_input if is_bare else part.get_value(adapter_input))[
        ..., :3
    ]


class ImageAdapter(ObservationAdapter):
    """Applies `preprocess`, which maps the input that holds `part` to (side, side, 3) uint8."""

    def __init__(self, part: ImagePart, preprocess: Callable[[Any], np.ndarray], side: int) -> None:
        self.part, self.parts, self.preprocess = part, [part], preprocess
        self.spec = {IMAGE_KEY: ArraySpec("image", (side, side, 3), "uint8")}

    def convert_observation(self, adapter_input: Any) -> Observation:
        return {IMAGE_KEY: self.preprocess(adapter_input)}

    def render_observation(self, raw_observation: Any) -> np.ndarray:
        return extract_rgb(self.part, raw_observation)


class VectorAdapter(ObservationAdapter):
    """Flattens the parts called `names` to one float32 vector, with discrete ones as one-hot."""

    def __init__(self, game_id: str, space: gymnasium.Space[Any], names: Collection[str]) -> None:
        self.game_id, self.space = game_id, space
        self.leaves = [leaf for leaf in iterate_leaves(space) if format_part_name(leaf[0]) in names]
        self.size = sum(gymnasium.spaces.flatdim(leaf_space) for _, leaf_space in self.leaves)
        if not 0 < self.size <= MAX_VECTOR_SIZE:
            raise InputError(
                f"This policy needs an observation that flattens to 1 to {MAX_VECTOR_SIZE:,} "
                f"elements, but {game_id} has the observation space {str(space)[:200]}. Select "
                "parts with real_environment.observation or, for pixels, set policy.kind to "
                "controller."
            )
        self.parts = [create_part(game_id, *leaf, {"kind": "vector"}) for leaf in self.leaves]
        self.spec = {VECTOR_KEY: ArraySpec("vector", (self.size,), "float32")}

    def convert_observation(self, adapter_input: Any) -> Observation:
        try:
            vectors: list[Any] = [
                gymnasium.spaces.flatten(space, get_leaf(adapter_input, path))
                for path, space in self.leaves
            ]
            vector = np.concatenate(vectors, dtype=np.float32).reshape(self.size)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The input is not a {self.game_id} observation "
                f"in the space {str(self.space)[:200]}: {error}"
            ) from error
        if not np.isfinite(vector).all():
            raise InputError(f"{self.game_id}: the observation is not finite: {vector}.")
        return {VECTOR_KEY: vector}


class TeamObservationAdapter(ObservationAdapter):
    """Reshapes a team's observation to (team_size, *view_shape), preserving values and dtype."""

    def __init__(self, game_id: str, space: gymnasium.Space[Any], shape: tuple[int, ...]) -> None:
        self.game_id, self.space, self.shape = game_id, space, shape
        self.spec = {
            VIEWS_KEY: ArraySpec("image" if len(shape) == 4 else "vector", shape, str(space.dtype))
        }

    def convert_observation(self, adapter_input: Any) -> Observation:
        views = np.asarray(adapter_input)
        if views.shape != self.space.shape or views.dtype != self.space.dtype:
            raise InputError(
                f"{self.game_id}: the observation must be {self.space.dtype} with shape "
                f"{self.space.shape}, got {views.dtype} with shape {views.shape}."
            )
        return {VIEWS_KEY: views.reshape(self.shape)}
