"""Registers Gymnasium's MuJoCo robots."""

from epls.environment.registry import register_game

register_game(
    "gymnasium.envs.mujoco.*",
    gymnasium_module="epls.environment.games.mujoco_engine.rendering",
    libraries=("mujoco",),
    install_hint='Run: pip install mujoco==4.2.0 "imageio>=2.39"',
)("epls.environment.games.mujoco_engine.game:Robot")
