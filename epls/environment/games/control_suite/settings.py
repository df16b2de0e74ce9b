"""Registers the tasks of the DeepMind Control Suite, and their config defaults."""

from epls.environment.games.control_suite.published import PROTOCOLS
from epls.environment.registry import register_game

register_game(
    "dm_control/*",
    defaults={"action_repeat": 2},
    gymnasium_module="epls.environment.games.control_suite.env",
    libraries=("dm-control", "mujoco"),
    protocols=PROTOCOLS,
    score_ranges={"dm_control/*": (0, 1000)},
    install_hint=(
        "Its dependency labmaze has no wheel and is not used, so run: "
        "pip install mujoco==4.2.0 absl-py dm-env lxml && pip install --no-deps dm-control==1.0.54"
    ),
)("epls.environment.games.control_suite.game:ControlSuite")
