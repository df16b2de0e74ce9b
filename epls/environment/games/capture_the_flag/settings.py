"""Registers CaptureTheFlag, its game arguments and its config defaults."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from epls.environment.registry import MULTI_AGENT_GAME_CLASS, register_game
from epls.environment.scenario import DUEL_SCENARIOS
from epls.environment.settings import DuelOptions


class FlagOptions(DuelOptions):
    """The game arguments. `size` (maze width) and `sight` (view radius) are in cells."""

    size: Annotated[int, Field(ge=5, le=51)] = 9
    team_size: Annotated[int, Field(ge=1, le=16)] = 2
    sight: Annotated[int, Field(ge=1, le=10)] = 3
    cell_pixels: Annotated[int, Field(ge=2, le=16, multiple_of=2)] = 2

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if self.size % 2 == 0:
            raise ValueError(
                f"size={self.size} must be odd, because wall and floor cells alternate"
            )
        return self


register_game(
    "epls/CaptureTheFlag-v0",
    simulator="epls.environment.games.capture_the_flag.simulator:CaptureTheFlag",
    time_limit=200,
    scenarios=DUEL_SCENARIOS,
    has_opponent=True,
    defaults={
        "policy.kind": "ftw",
        "policy.ftw.is_memory": False,
        "policy.ftw.hidden_units": 48,
        "policy.ftw.latent_size": 24,
        "policy.league.elo_step": 2.0,
        "policy.league.wait_frames": 600_000,
        "policy.learning.actor_count": 4,
        "policy.learning.envs_per_actor": 128,
        "policy.learning.actor_game_arguments": [{"size": 5}, {"size": 7}, {}, {}],
        "policy.learning.frames": 12_000_000,
        "policy.learning.unrolls_per_round": 1,
        "policy.validation_trials": 64,
        "test_suite.episodes_per_batch": 50,
    },
    pretrained_model="FTW_CaptureTheFlag",
)(MULTI_AGENT_GAME_CLASS)
