"""Creates ViZDoom environments, and reuses running engines for training."""

import atexit
from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

import vizdoom.gymnasium_wrapper  # noqa: F401 (registers the games)

from epls.environment.env_factory import EXTRA_FRAMES, Env, EnvironmentFactory, GameConfig
from epls.environment.games.doom.arguments import (
    check_engine_options,
    resolve_config_paths,
    resolve_wad_paths,
)
from epls.environment.games.doom.engine import Engine
from epls.utility.config.settings import compute_fingerprint

_idle_simulators: defaultdict[str, list[Env]] = defaultdict(list)
"""Idle running engines, by config fingerprint. Starting one takes longer than a short episode."""


class Simulator(Engine):
    """The stock game, with steps deferred while `is_rendering` is false.

    The next rendered step runs all pending steps in one engine call, using its action, and returns
    their total reward.
    """

    is_rendering = True

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.stock_env = cast(Any, env.unwrapped)
        # Gymnasium's TimeLimit wrapper counts step calls, which deferred steps would bypass.
        has_time_limit = env.spec is not None and env.spec.max_episode_steps is not None
        self.can_defer_steps = self.stock_env.frame_skip == 1 and not has_time_limit
        self.pending_steps = 0
        atexit.register(self.close)  # the engine stays running in the pool

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.pending_steps, self.is_rendering = 0, True
        return super().reset(seed=seed)

    def step(self, action: Any) -> Any:
        if not self.can_defer_steps:
            return super().step(action)
        self.pending_steps += 1
        if not self.is_rendering:
            return self.observation, 0.0, False, False, {}
        self.stock_env.frame_skip, self.pending_steps = self.pending_steps, 0
        expected_time = self.doom.get_episode_time() + self.stock_env.frame_skip
        *step_result, _ = super().step(action)
        end_time = self.doom.get_episode_time() or expected_time  # winning a map resets it to 0
        return *step_result, {EXTRA_FRAMES: end_time - expected_time}


class UndeferredSimulator(Simulator):
    """Runs each step at once, because ViZDoom does not report the tic at which a map was won."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.can_defer_steps = False


class DoomFactory(EnvironmentFactory):
    """Pools released simulators, so that later episodes reuse their running engines."""

    simulator_class: type[Simulator] = UndeferredSimulator

    def __init__(self, config: GameConfig) -> None:
        super().__init__(replace(config, arguments=resolve_config_paths(config.arguments)))
        if self.stock_arguments:
            with self.make_unstarted_env() as env:
                check_engine_options(env.unwrapped, self.stock_arguments)

    def make_stock(self, is_rendered: bool = False) -> Env:
        return Engine(self.make_unstarted_env())

    def make_simulator(self, is_rendered: bool = False) -> Env:
        pool = self._get_pool()
        return pool.pop() if pool else self.simulator_class(self.make_unstarted_env())

    def make_unstarted_env(self) -> Env:
        """Return the ViZDoom environment without `Engine`. Its first `reset` starts the engine."""
        env = super().make_stock()
        resolve_wad_paths(cast(Any, env.unwrapped).game)
        return env

    def set_rendering(self, simulator: Env, is_rendering: bool) -> None:
        cast(Simulator, simulator).is_rendering = is_rendering

    def release_env(self, env: Env) -> None:
        if isinstance(env, Simulator):
            self._get_pool().append(env)
        else:
            env.close()

    def _get_pool(self) -> list[Env]:
        key = compute_fingerprint(self.config.id, dict(self.config.arguments), self.always_renders)
        return _idle_simulators[key]
