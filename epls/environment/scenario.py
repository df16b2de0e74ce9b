"""Evaluation scenarios for agents, and fixed action scripts for model tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from epls.utility.config.settings import validate_directory_name
from epls.utility.runtime.errors import InputError


@dataclass(frozen=True)
class Scenario:
    """The initial conditions, time limit and success threshold of an evaluation episode."""

    name: str
    """A valid directory name, because it names the scenario's result files."""
    level_seed: int | None = None
    """A fixed seed for `env.reset`. By default each trial's seed is used."""
    start: Mapping[str, Any] | None = None
    """The simulator's reset options. If None, the stock environment can run the scenario."""
    max_frames: int | None = None
    target: int | None = None
    """The success threshold, in a game-specific unit. If None, the game's default applies."""


@dataclass(frozen=True)
class Script:
    """A fixed action sequence from a scenario's start, on which model predictions are tested."""

    scenario: Scenario
    moves: Sequence[tuple[Sequence[float], int]]
    """Pairs of an action and its duration in frames."""

    def __post_init__(self) -> None:
        validate_scenario_names([self.scenario])


def validate_scenario_names(scenarios: Sequence[Scenario]) -> None:
    """Raise `InputError` unless the names of `scenarios` are distinct, valid directory names.

    `Scenario` does not check its own name, so that every stored session still loads.
    """
    names = [scenario.name for scenario in scenarios]
    for name in names:
        try:
            validate_directory_name(name)
        except ValueError as error:
            raise InputError(f"Scenario name {name!r} names result files. {error}.") from None
        if names.count(name) > 1:
            raise InputError(f"Scenario name {name!r} is used more than once.")


DUEL_SCENARIOS = (
    Scenario("against_random"),
    Scenario("against_script", start={"opponent": "script"}),
)
