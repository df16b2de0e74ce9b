"""Registers SlimeVolley and its config defaults."""

from typing import Literal

from epls.environment.registry import BASE_GAME_CLASS, register_game
from epls.environment.scenario import Scenario
from epls.utility.config.settings import Settings


class SlimeVolleyOptions(Settings):
    """The game arguments."""

    opponent: Literal["script", "baseline"] = "script"


register_game(
    "epls/SlimeVolley-v0",
    simulator="epls.environment.games.slime_volley.simulator:SlimeVolley",
    time_limit=3000,
    scenarios=(Scenario("random_start", target=1),),
    defaults={
        "policy.mlp.hidden_units": [20, 20],
        # Excludes the opponent's state, so that the policy cannot overfit to the scripted opponent.
        "policy.mlp.input_size": 8,
        "policy.strategy.population_size": 128,
        "policy.strategy.sigma": 0.5,
        "policy.generations": 2000,
        "policy.episodes": 8,
        "policy.episodes_per_batch": 512,
        "policy.max_frames": 1000,
        "policy.survival_bonus": 0.01,
        "policy.validate_every": 100,
        "policy.validation_trials": 256,
        "test_suite.episodes_per_batch": 25,
    },
    pretrained_model="Policy_SlimeVolley",
)(BASE_GAME_CLASS)
