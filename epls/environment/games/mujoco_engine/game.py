"""One of Gymnasium's MuJoCo robots."""

from typing import Any, cast

from epls.environment.env_factory import Env, EnvironmentFactory
from epls.environment.game import Game


class RobotFactory(EnvironmentFactory):
    def make_stock(self, is_rendered: bool = False) -> Env:
        # Imported here, so that `find_spec` is first to import MuJoCo and reports if it is missing.
        from epls.environment.games.mujoco_engine.rendering import SharedContextRenderer

        env = super().make_stock(is_rendered)
        robot = cast(Any, env.unwrapped)
        robot.mujoco_renderer = SharedContextRenderer(robot.mujoco_renderer)
        return env


class Robot(Game):
    env_factory_class = RobotFactory
