"""The parts of an observation, and the validation and conversion of their values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from epls.environment.settings import FRAME_SIZE
from epls.utility.media.images import resize_image
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import LeafPath, get_leaf
from epls.utility.spaces.observations import ArraySpec

RENDERING_NAME = "render"
_MAX_FLOAT32 = np.finfo(np.float32).max
_RENDERED_CHANNELS = ((), (1,), (3,), (4,))


@dataclass(frozen=True)
class Part(ABC):
    """One leaf of an observation space, with the shape and bounds that the space declares."""

    game_id: str
    name: str
    path: LeafPath
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    low: float
    high: float

    @property
    @abstractmethod
    def spec(self) -> ArraySpec:
        """The spec of the result of `convert_value`."""

    @abstractmethod
    def convert_value(self, value: Any) -> np.ndarray:
        """Return a new array for a world model. Raise `InputError` if `value` is invalid."""

    @abstractmethod
    def restore_value(self, array: np.ndarray) -> np.ndarray:
        """Invert `convert_value`, as far as it keeps the information."""

    @property
    def settings_key(self) -> str:
        return f"real_environment.parts.{self.name}"

    def get_value(self, raw_observation: Any) -> Any:
        try:
            return get_leaf(raw_observation, self.path)
        except (IndexError, KeyError, TypeError) as error:
            raise InputError(
                f'{self.game_id}: the observation lacks the part "{self.name}" of its space.'
            ) from error

    def __str__(self) -> str:
        bounds = f"from {self.low:g} to {self.high:g}"
        return f"{self.name}: {self.spec.kind}, {self.dtype} {self.shape} {bounds}"

    def _raise_invalid(self, problem: str) -> None:
        subject = f'the observation\'s part "{self.name}"' if self.path else "the observation"
        raise InputError(f"{self.game_id}: {subject} {problem}.")

    def _check_array(self, value: Any, dtype_kinds: str = "biuf") -> np.ndarray:
        """Return `value` as a finite array of the declared shape. Axes of length 1 may differ."""
        array = np.asarray(value)
        has_shape = array.shape == self.shape or array.squeeze().shape == tuple(
            length for length in self.shape if length != 1
        )
        if not has_shape or array.dtype.kind not in dtype_kinds:
            self._raise_invalid(
                f"must be {self.dtype} with shape {self.shape}, "
                f"got {array.dtype} with shape {array.shape}"
            )
        if array.dtype.kind == "f" and not np.abs(array).max() <= _MAX_FLOAT32:
            self._raise_invalid("is not finite: it holds NaN or infinity")
        return array.reshape(self.shape)


class VectorPart(Part):
    """Real values, which are passed on as they are."""

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec("vector", self.shape or (1,), "float32")

    def convert_value(self, value: Any) -> np.ndarray:
        return np.array(self._check_array(value), np.float32, ndmin=1)

    def restore_value(self, array: np.ndarray) -> np.ndarray:
        array = array if self.dtype.kind == "f" else array.round().clip(self.low, self.high)
        return array.astype(self.dtype).reshape(self.shape)


class CategoricalPart(Part):
    """Unordered integer symbols, which are shifted to count from 0."""

    @property
    def spec(self) -> ArraySpec:
        class_count = int(self.high - self.low) + 1
        dtype = "uint8" if class_count <= 256 else "int64"
        return ArraySpec("categorical", self.shape or (1,), dtype, class_count)

    def convert_value(self, value: Any) -> np.ndarray:
        array = self._check_array(value)
        if array.min() < self.low or array.max() > self.high or (array % 1).any():
            self._raise_invalid(
                f"must hold integers from {self.low:g} to {self.high:g}, got values from "
                f"{array.min():g} to {array.max():g}. Correct its space, or {self.settings_key}"
            )
        return np.array(array.astype(np.int64) - int(self.low), self.spec.dtype, ndmin=1)

    def restore_value(self, array: np.ndarray) -> np.ndarray:
        return (array.astype(np.int64) + int(self.low)).astype(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class ImagePart(Part):
    """An image, feature planes or a stack of either. Every frame and channel is kept."""

    row_axis: int
    """The axis of the rows. The next is that of the columns, and all others are channels."""

    @property
    def channel_count(self) -> int:
        row_count, column_count = self.shape[self.row_axis : self.row_axis + 2]
        return int(np.prod(self.shape)) // (row_count * column_count)

    @property
    def spec(self) -> ArraySpec:
        channel_count = 3 if self.channel_count == 1 else self.channel_count
        return ArraySpec("image", (FRAME_SIZE, FRAME_SIZE, channel_count), "uint8")

    def convert_value(self, value: Any) -> np.ndarray:
        return resize_image(self.convert_to_bytes(value), FRAME_SIZE)

    def restore_value(self, array: np.ndarray) -> np.ndarray:
        axes = self.row_axis, self.row_axis + 1
        moved_shape = np.moveaxis(np.empty(self.shape, bool), axes, (0, 1)).shape
        image = resize_image(array, (moved_shape[1], moved_shape[0]))
        image = np.dstack([image, np.full_like(image[..., 0], 255)])  # for a dropped alpha channel
        image = np.moveaxis(image[..., : self.channel_count].reshape(moved_shape), (0, 1), axes)
        values = self.low + image * ((self.high - self.low) / 255)
        return (values if self.dtype.kind == "f" else values.round()).astype(self.dtype)

    def convert_to_bytes(self, value: Any) -> np.ndarray:
        """Return uint8 (rows, columns, channels). A single channel is repeated three times."""
        # Floats in place of bytes may be scaled to [0, 1], which would give a black image.
        image = self._check_array(value, "biuf" if self.dtype.kind == "f" else "biu")
        if (image.dtype, self.low, self.high) != (np.uint8, 0, 255):
            scaled = (image - self.low) * (255 / (self.high - self.low))
            if scaled.min() < -128 or scaled.max() > 383:  # a smaller excess, as from noise, clips
                self._raise_invalid(
                    f"has values from {image.min():g} to {image.max():g}, far outside "
                    f"{self.low:g} to {self.high:g}. Set {self.settings_key}.range"
                )
            image = scaled.round().clip(0, 255).astype(np.uint8)
        image = np.moveaxis(image, (self.row_axis, self.row_axis + 1), (0, 1))
        image = image.reshape(*image.shape[:2], -1)
        return image.repeat(3, axis=2) if self.channel_count == 1 else image


class RenderingPart(ImagePart):
    """The result of `env.render()`, whose size no space declares."""

    def __init__(self, game_id: str) -> None:
        shape = FRAME_SIZE, FRAME_SIZE, 3
        super().__init__(game_id, RENDERING_NAME, (), shape, np.dtype(np.uint8), 0, 255, 0)

    def convert_to_bytes(self, value: Any) -> np.ndarray:
        image = np.asarray(value)
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in _RENDERED_CHANNELS:
            raise InputError(
                f"{self.game_id}: env.render() must return uint8 with shape (height, width, 3), "
                f"got {image.dtype} with shape {image.shape}."
            )
        image = np.atleast_3d(image)
        return image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]

    def __str__(self) -> str:
        return f"{self.name}: image, from env.render()"
