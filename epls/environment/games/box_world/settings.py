"""Registers BoxWorld and BridgeBoxWorld, their game arguments and their config defaults."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from epls.environment.registry import MULTI_AGENT_GAME_CLASS, register_game
from epls.environment.scenario import Scenario
from epls.utility.config.settings import Settings, UnitInterval

BoardSize = Annotated[int, Field(ge=5, le=30)]
Length = Annotated[int, Field(ge=1, le=10)]


class BoardOptions(Settings):
    """Game arguments of both variants: the board size and the inclusive solution length range."""

    rows: BoardSize = 7
    columns: BoardSize = 9
    min_length: Length = 1
    max_length: Length = 3

    @property
    def required_slot_count(self) -> int:
        return 2 * self.max_length + 3  # the Gem occupies two slots, and the bridge one

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(
                f"min_length={self.min_length} must not exceed max_length={self.max_length}"
            )
        if self.rows % 2 == 0 or self.columns % 3:
            raise ValueError(
                f"rows={self.rows} must be odd, and columns={self.columns} must be a multiple of 3"
            )
        if (slot_count := self.rows // 2 * (self.columns // 3)) < self.required_slot_count:
            raise ValueError(
                f"rows={self.rows} and columns={self.columns} give {slot_count} box slots; "
                f"max_length={self.max_length} and distractors require {self.required_slot_count}"
            )
        return self


class BridgeOptions(BoardOptions):
    """BridgeBoxWorld's game arguments. `bridge_chance` is the probability of a bridge."""

    bridge_chance: UnitInterval = 0.5


class StandardOptions(BoardOptions):
    """BoxWorld's game arguments. `max_branches` is the maximum number of distractor boxes."""

    rows: BoardSize = 9
    max_length: Length = 5
    max_branches: Annotated[int, Field(ge=0, le=10)] = 4

    @property
    def required_slot_count(self) -> int:
        return self.max_length + 1 + self.max_branches


_DEFAULTS = {
    "policy.kind": "relational",
    "policy.validation_trials": 256,
    "test_suite.episodes_per_batch": 100,
    "test_suite.is_score_random": True,
}
_TIME_LIMIT = 120

register_game(
    "epls/BoxWorld-v0",
    defaults=_DEFAULTS,
    simulator="epls.environment.games.box_world.simulator:BoxWorld",
    time_limit=_TIME_LIMIT,
)(MULTI_AGENT_GAME_CLASS)
register_game(
    "epls/BridgeBoxWorld-v0",
    scenarios=(
        Scenario("with_bridge", start={"bridge_chance": 1.0}),
        Scenario("without_bridge", start={"bridge_chance": 0.0}),
    ),
    defaults=_DEFAULTS | {"test_suite.scenarios": "all"},
    simulator="epls.environment.games.box_world.simulator:BridgeBoxWorld",
    time_limit=_TIME_LIMIT,
    pretrained_model="Simplicial_Imitation",
)(MULTI_AGENT_GAME_CLASS)
