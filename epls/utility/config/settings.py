"""Base classes and constrained types for settings. This module does not import torch."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model
from pydantic_core import core_schema


class Hashing(Enum):
    """Whether a setting's value enters the identity of the artifacts whose stage reads it."""

    HASHED = auto()
    UNHASHED = auto()


# Plain aliases, because pydantic does not expose the metadata of a `type` statement.
_Value = TypeVar("_Value")
Hashed = Annotated[_Value, Hashing.HASHED]
"""A setting that affects results. An extension's undeclared settings count as such."""
Unhashed = Annotated[_Value, Hashing.UNHASHED]
"""A setting that does not affect results, or that locates an input whose content is hashed."""

Count = Annotated[int, Field(ge=1, le=10**9)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**63)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]

ITERATIVE_PREFIX = "iterative_"
"""The prefix that iterative training adds to an experiment's name."""
_WINDOWS_DEVICE_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)


def _normalize_choice(convert_case: Callable[[str], str], value: Any) -> Any:
    """Normalize the case, the character width and the padding of a name from a fixed set."""
    if not isinstance(value, str):
        return value
    return convert_case(unicodedata.normalize("NFKC", value).strip())


UPPER_CASE = BeforeValidator(lambda value: _normalize_choice(str.upper, value))
LOWER_CASE = BeforeValidator(lambda value: _normalize_choice(str.lower, value))


def _validate_characters(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(
            r"Use text without control characters (in a path, write / or \\ for a backslash)"
        )
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"File names here are {error.encoding}. Set PYTHONUTF8=1, or use {error.encoding} text"
        ) from None
    return text


Text = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_validate_characters)]


def validate_directory_name(name: str) -> str:
    """Accept only a single path component that denotes the same directory on every platform.

    The length limit excludes `ITERATIVE_PREFIX`, so a valid name is also valid after iteration.
    """
    if (
        re.search(r'[\\/:*?"<>|\x00-\x1f]|^[. ]|[. ]$|^$', name)
        or _WINDOWS_DEVICE_PATTERN.fullmatch(name)
        or len(name.removeprefix(ITERATIVE_PREFIX).encode(errors="replace")) > 150
    ):
        raise ValueError(
            'Use a single directory name of at most 150 bytes, with none of \\/:*?"<>| '
            "and no dot or space at either end"
        )
    return name


DirectoryName = Annotated[Text, AfterValidator(validate_directory_name)]


@dataclass(frozen=True, eq=False)
class OneOf:
    """A constraint like `Literal`, over a collection of names that extensions may add to."""

    names: Collection[str]

    def _validate_name(self, name: str) -> str:
        if name not in self.names:
            raise ValueError(f"Use one of {', '.join(self.names)}")
        return name

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.no_info_after_validator_function(self._validate_name, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return handler(schema) | {"examples": list(self.names)}


class Settings(BaseModel):
    """Base class of config blocks: immutable, strictly typed, and rejecting unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def get_value(self, dotted_key: str) -> Any:
        return attrgetter(dotted_key)(self)

    def get_block[Block: Settings](self, block_type: type[Block]) -> Block:
        """Return the block that `add_blocks` added with this type."""
        return next(value for _, value in self if isinstance(value, block_type))


def add_blocks[Base: Settings](
    base: type[Base], blocks: Mapping[str, type[Settings]]
) -> type[Base]:
    """Return a subclass of `base` with `blocks` as fields. Equal arguments give the same class."""
    return _create_subclass(base, tuple(blocks.items())) if blocks else base


@cache
def _create_subclass(base: type[Settings], blocks: tuple[tuple[str, type[Settings]], ...]) -> Any:
    fields: dict[str, Any] = {key: (block, block()) for key, block in blocks}
    return create_model(f"Extended{base.__name__}", __base__=base, **fields)


MAX_AUTO_ADAM_RATE = 0.001


class TrainerSettings(Settings):
    """Settings shared by the VAE and MDRNN trainers."""

    max_epochs: Hashed[Count]
    batch_size: Hashed[Count] = 128
    """Number of samples per gradient step."""
    learning_rate: Hashed[Positive] = 0.006
    """Peak learning rate. The schedule is a linear warm-up, then a linear decay to zero."""
    optimiser: Hashed[Annotated[Literal["auto", "adam", "muon"], LOWER_CASE]] = "auto"
    """`auto` selects Adam, as in the original EPLS, if `learning_rate` is at most 0.001, and Muon
    otherwise. Muon needs a higher rate than Adam."""
    gradient_clip: Hashed[Positive] = 1.0
    """Maximum L2 norm of the gradient. Larger gradients are rescaled to this norm."""
    is_continue_model: Unhashed[bool] = False
    """After a change to the data or the trainer's settings, start from the experiment's existing
    network instead of new weights. A change of sizes, seed, game or adapters always restarts."""

    @property
    def selected_optimiser(self) -> str:
        """`optimiser`, with `auto` resolved by `learning_rate`."""
        if self.optimiser != "auto":
            return self.optimiser
        return "adam" if self.learning_rate <= MAX_AUTO_ADAM_RATE else "muon"

    def derive_schedule(self, max_epochs: int, learning_rate_factor: float) -> Self:
        """Return a copy with another epoch count and a scaled rate, but the same optimiser."""
        return self.model_copy(
            update={
                "max_epochs": max_epochs,
                "learning_rate": self.learning_rate * learning_rate_factor,
                "optimiser": self.selected_optimiser,
            }
        )


def compute_fingerprint(*parts: Any) -> str:
    """Return a 16-digit hexadecimal hash of `parts`: settings or JSON-serializable values."""
    text = json.dumps(parts, sort_keys=True, default=lambda part: part.model_dump())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
