"""The `study` config block."""

from collections.abc import Sized
from math import prod
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from epls.utility.config.settings import (
    Count,
    DirectoryName,
    NonNegativeInt,
    Settings,
    Text,
    Unhashed,
)

MAX_RUN_COUNT = 10_000


def _validate_distinct(values: list[Any]) -> list[Any]:
    if len(set(map(repr, values))) < len(values):
        raise ValueError("List each value once")
    return values


def _validate_range(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ValueError("Use [low, high] with low below high")
    return bounds


_DISTINCT = AfterValidator(_validate_distinct)
_Options = Annotated[list[JsonValue], Field(min_length=1), _DISTINCT]


class StudySettings(Settings):
    """Runs the rest of the config once per game, variant and seed, and compares the scores."""

    name: Unhashed[DirectoryName] = "Study"
    """The study's directory under `runs_dir`."""
    seeds: Unhashed[Annotated[list[NonNegativeInt], _DISTINCT]] = []
    """The training seeds. By default, `seed` alone."""
    games: Unhashed[Annotated[list[Text], _DISTINCT]] = []
    """The games. By default, `game` alone."""
    variants: Unhashed[dict[Text, dict[str, JsonValue]]] = {}
    """A name for each variant, with its overrides by dotted key. `preset` applies a preset."""
    grid: Unhashed[dict[str, _Options]] = {}
    """The values of each dotted key. Every combination is run, within each of `variants`."""
    score_ranges: Unhashed[dict[str, Annotated[list[float], AfterValidator(_validate_range)]]] = {}
    """For each game, the scores that count as 0 and 1 when several games are aggregated. By default
    its benchmark's, or else the lowest and the highest of the study's runs."""
    fixed_cores: Unhashed[Count | None] = None
    """The number of runs at a time. Defaults to one per CPU core."""

    @model_validator(mode="after")
    def _validate_run_count(self) -> Self:
        axes: list[Sized] = [self.seeds, self.games, self.variants, *self.grid.values()]
        if (count := prod([max(len(axis), 1) for axis in axes])) > MAX_RUN_COUNT:
            raise ValueError(f"This is {count:,} runs, and the limit is {MAX_RUN_COUNT:,}.")
        return self

    @property
    def is_enabled(self) -> bool:
        return bool(self.seeds or self.games or self.variants or self.grid)
