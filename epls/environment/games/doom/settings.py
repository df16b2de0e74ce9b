"""Registers the ViZDoom games and their config defaults."""

from epls.environment.registry import register_game

register_game(
    "Vizdoom*",
    defaults={
        "action_repeat": 4,
        "real_environment.observation": "screen",
        "policy.kind": "controller",
    },
    gymnasium_module="vizdoom.gymnasium_wrapper",
    bytes_per_decision=4000,
)("epls.environment.games.doom.game:Doom")
