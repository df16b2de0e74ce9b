"""An Atari game whose frame counts are emulator frames."""

from dataclasses import replace
from typing import Any, cast

import gymnasium
from gymnasium.envs.registration import EnvSpec

from epls.environment.env_factory import EXTRA_FRAMES, Env, EnvironmentFactory, GameConfig
from epls.environment.game import Game
from epls.environment.gymnasium_specs import find_spec

_DEFAULT_FRAMESKIP = 4  # of `AtariEnv`, for a registration that omits the argument
_EMULATOR_FRAMES_PER_SECOND = 60
_PREPROCESSING_ARGUMENTS = {"max_noop_frames", "is_max_pooled"}
_PREPROCESSED_ENTRY_POINT = f"{__package__}.preprocessed_env:PreprocessedAtariEnv"


class FrameCounter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sets `info[EXTRA_FRAMES]` to a step's emulator frames minus `frames_per_step`.

    It is negative under a stochastic frame skip, and if the episode ends within the step. After a
    reset it is the number of no-op frames.
    """

    def __init__(self, env: Env, frames_per_step: int) -> None:
        super().__init__(env)
        self.frames_per_step, self.frame_number = frames_per_step, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self.frame_number = info["episode_frame_number"]
        return observation, info | {EXTRA_FRAMES: self.frame_number}

    def step(self, action: Any) -> Any:
        *step_result, info = self.env.step(action)
        expected_frame_number = self.frame_number + self.frames_per_step
        self.frame_number = info["episode_frame_number"]
        return *step_result, info | {EXTRA_FRAMES: self.frame_number - expected_frame_number}


class AtariFactory(EnvironmentFactory):
    """Reads the frame skip and the frame limit from the emulator's arguments."""

    def __init__(self, config: GameConfig) -> None:
        arguments = dict(config.arguments)
        if isinstance(arguments.get("frameskip"), list):  # JSON has no tuple, which ALE requires
            arguments["frameskip"] = tuple(arguments["frameskip"])
        registered_arguments = find_spec(config.id, config.modules).kwargs
        import ale_py  # after `find_spec`, which reports a missing library

        # `AtariEnv` sets the same level, but only after the emulator has printed its banner.
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        super().__init__(replace(config, arguments=arguments))
        arguments = registered_arguments | arguments
        frameskip = arguments.get("frameskip", _DEFAULT_FRAMESKIP)
        # A stochastic frame skip excludes its upper bound.
        frames_per_step = frameskip[1] - 1 if isinstance(frameskip, tuple) else frameskip
        step_limit = self.info.max_episode_frames or 0
        frame_limits = arguments.get("max_num_frames_per_episode"), step_limit * frames_per_step
        self.info = replace(
            self.info,
            frames_per_step=frames_per_step,
            # A video has one image per step.
            frames_per_second=max(round(_EMULATOR_FRAMES_PER_SECOND / frames_per_step), 2),
            max_episode_frames=min(filter(None, frame_limits), default=None),
        )

    @property
    def spec(self) -> EnvSpec:
        if _PREPROCESSING_ARGUMENTS.isdisjoint(self.config.arguments):
            return super().spec
        return replace(super().spec, entry_point=_PREPROCESSED_ENTRY_POINT)

    def limit_reset_frames(self, env: Env, max_frames: int) -> None:
        if noop_frames := self.stock_arguments.get("max_noop_frames"):
            cast(Any, env.unwrapped).max_noop_frames = min(noop_frames, max_frames)

    def make_stock(self, is_rendered: bool = False) -> Env:
        return FrameCounter(super().make_stock(is_rendered), self.info.frames_per_step)


class Atari(Game):
    env_factory_class = AtariFactory
