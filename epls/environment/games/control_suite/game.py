"""A task of the DeepMind Control Suite."""

from typing import Any, cast

from epls.environment.env_factory import Env, EnvironmentFactory
from epls.environment.game import Game
from epls.environment.settings import FRAME_SIZE


class ControlSuiteFactory(EnvironmentFactory):
    def make_stock(self, is_rendered: bool = False) -> Env:
        """Return the task, rendered at the agent's resolution if the agent observes it."""
        env = super().make_stock(is_rendered)
        if self.always_renders:
            cast(Any, env.unwrapped).render_size = FRAME_SIZE
        return env


class ControlSuite(Game):
    env_factory_class = ControlSuiteFactory
