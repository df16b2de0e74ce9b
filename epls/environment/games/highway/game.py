"""A highway-env game that renders under any SDL video driver."""

import os
from copy import deepcopy
from dataclasses import replace

from epls.environment.env_factory import Env, EnvironmentFactory, GameConfig
from epls.environment.game import Game


class HighwayFactory(EnvironmentFactory):
    def __init__(self, config: GameConfig) -> None:
        arguments = deepcopy(config.arguments)
        match arguments:  # JSON has no tuple, which an image observation requires
            case {"config": {"observation": dict({"observation_shape": list(shape)}) as options}}:
                options["observation_shape"] = tuple(shape)
        super().__init__(replace(config, arguments=arguments))

    def make_stock(self, is_rendered: bool = False) -> Env:
        # highway-env skips drawing if the variable is "dummy". "offscreen" opens no window either.
        if os.getenv("SDL_VIDEODRIVER") == "dummy":
            os.environ["SDL_VIDEODRIVER"] = "offscreen"
        return super().make_stock(is_rendered)


class Highway(Game):
    env_factory_class = HighwayFactory
