"""Registers cart-pole swing-up and its config defaults."""

from epls.environment.registry import BASE_GAME_CLASS, register_game
from epls.environment.scenario import Scenario

register_game(
    "epls/SwingUp-v0",
    simulator="epls.environment.games.swing_up.simulator:SwingUp",
    time_limit=1000,
    scenarios=(Scenario("random_start", target=900),),
    defaults={
        "policy.mlp.hidden_units": [10],
        "policy.strategy.population_size": 64,
        "policy.strategy.sigma": 1.0,
        "policy.strategy.weight_penalty": 3.0,  # without it, 1 run in 3 only spins the pole
        "policy.max_frames": 400,
        "policy.episodes_per_batch": 256,
        "policy.episodes": 4,
        "policy.target_score": 914.0,
        "policy.validation_trials": 512,
        "test_suite.episodes_per_batch": 50,
    },
    pretrained_model="Policy_SwingUp",
)(BASE_GAME_CLASS)
