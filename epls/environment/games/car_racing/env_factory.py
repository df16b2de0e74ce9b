"""Creates CarRacing's stock environment, its fast simulator and its two-car race."""

from functools import partial
from typing import cast

from epls.environment.env_factory import Env, EnvironmentFactory, GameConfig
from epls.environment.games.car_racing.race import Race
from epls.environment.games.car_racing.simulator import Simulator
from epls.environment.games.car_racing.visual_modifications import (
    MODIFICATIONS,
    VisualModificationWrapper,
)
from epls.utility.runtime.errors import InputError


class CarRacingFactory(EnvironmentFactory):
    """Validates `game_arguments` and applies the visual modification to each environment."""

    modifications = MODIFICATIONS

    def __init__(self, config: GameConfig) -> None:
        if unknown_keys := sorted(set(config.arguments) - {"domain_randomize", "modification"}):
            raise InputError(
                f"Unknown game_arguments for {config.id}: {unknown_keys}. "
                "The valid keys are domain_randomize and modification."
            )
        super().__init__(config)
        if self.modification == "color" and config.arguments.get("domain_randomize"):
            raise InputError(
                "game_arguments cannot combine domain_randomize with modification=color, because "
                "both set the colours. Remove one of them."
            )

    def make_stock(self, is_rendered: bool = False) -> Env:
        if self.config.opponent:  # Gymnasium's environment has one car
            return self.make_simulator(is_rendered)
        return self._apply_modification(super().make_stock(is_rendered))

    def make_simulator(self, is_rendered: bool = False) -> Env:
        make_env = partial(Race, self.config.opponent) if self.config.opponent else Simulator
        return self._apply_modification(
            make_env("rgb_array" if is_rendered else None, **self.stock_arguments)
        )

    def _apply_modification(self, env: Env) -> Env:
        return VisualModificationWrapper(env, self.modification) if self.modification else env

    def set_rendering(self, simulator: Env, is_rendering: bool) -> None:
        cast(Simulator, simulator.unwrapped).is_rendering = is_rendering

    def release_env(self, env: Env) -> None:
        # Tiles form reference cycles through Box2D, which the garbage collector cannot trace.
        simulator = cast(Simulator, env.unwrapped)
        if simulator.car:  # an interrupted first reset leaves a road without a car
            simulator._destroy()
        env.close()
        vars(simulator).clear()  # free the canvas (several MB), which is in a reference cycle
