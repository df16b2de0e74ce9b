"""Registers RepeatCopy, its game arguments and its config defaults."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from epls.environment.registry import MULTI_AGENT_GAME_CLASS, register_game
from epls.environment.scenario import Scenario
from epls.utility.config.settings import Settings

Length = Annotated[int, Field(ge=1, le=100)]
Repeats = Annotated[int, Field(ge=1, le=10)]


class CopyOptions(Settings):
    """RepeatCopy's game arguments: bits per word, and inclusive length and repeat ranges."""

    bits: Annotated[int, Field(ge=1, le=8)] = 4
    min_length: Length = 1
    max_length: Length = 5
    min_repeats: Repeats = 1
    max_repeats: Repeats = 3

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if self.min_length > self.max_length or self.min_repeats > self.max_repeats:
            raise ValueError(
                f"min_length={self.min_length} must not exceed max_length={self.max_length}, and "
                f"min_repeats={self.min_repeats} must not exceed max_repeats={self.max_repeats}"
            )
        return self


register_game(
    "epls/RepeatCopy-v0",
    simulator="epls.environment.games.repeat_copy.simulator:RepeatCopy",
    time_limit=1200,
    scenarios=(
        Scenario("random_words"),
        Scenario("length_10", start={"min_length": 10, "max_length": 10}),
    ),
    defaults={
        "policy.kind": "ftw",
        "policy.learning.is_imitating": True,
        "policy.learning.unroll": 32,
        "policy.learning.actor_count": 1,
        "policy.learning.envs_per_actor": 1024,
        "policy.learning.batch_size": 64,
        "policy.learning.frames": 2_000_000,
        "policy.learning.learning_rate": 0.01,
        "policy.league.size": 1,
        "policy.ftw.is_two_timescale": False,
        "policy.ftw.temperature": 0.0,
        "policy.validation_trials": 256,
        "test_suite.episodes_per_batch": 100,
    },
    pretrained_model="FTW_RepeatCopy",
)(MULTI_AGENT_GAME_CLASS)
