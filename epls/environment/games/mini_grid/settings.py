"""Registers the MiniGrid and BabyAI environments."""

from epls.environment.registry import register_game

register_game(
    "minigrid.*",
    gymnasium_module="minigrid",
    package_ids=("MiniGrid-*", "BabyAI-*"),
    libraries=("minigrid",),
    install_hint='Run: pip install "minigrid[wfc]==3.4.0"',
)("epls.environment.game:Game")
