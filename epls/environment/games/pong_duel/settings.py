"""Registers PongDuel and its config defaults."""

from epls.environment.registry import MULTI_AGENT_GAME_CLASS, register_game
from epls.environment.scenario import DUEL_SCENARIOS

register_game(
    "epls/PongDuel-v0",
    simulator="epls.environment.games.pong_duel.simulator:PongDuel",
    time_limit=10_000,
    scenarios=DUEL_SCENARIOS,
    has_opponent=True,
    defaults={
        "policy.kind": "ftw",
        "policy.ftw.is_memory": False,
        "policy.ftw.feature_units": 48,
        "policy.ftw.hidden_units": 32,
        "policy.ftw.latent_size": 16,
        "policy.league.wait_frames": 400_000,
        "policy.learning.frames": 8_000_000,
        "policy.learning.envs_per_actor": 512,
        "policy.learning.max_episode_frames": 200,
        "policy.learning.validation_scenario": "against_script",
        "test_suite.episodes_per_batch": 50,
    },
    pretrained_model="FTW_PongDuel",
)(MULTI_AGENT_GAME_CLASS)
