"""Creates a game's Gymnasium environments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from epls.environment.agent import Opponent
from epls.environment.api_check import insert_api_check
from epls.environment.compiled import BatchSimulator
from epls.environment.game_arguments import convert_numbers
from epls.environment.gymnasium_specs import find_spec, make_checked_env
from epls.environment.registry import find_game_entry
from epls.environment.settings import ObservationType, RealEnvironmentSettings, WrapperSettings
from epls.environment.wrappers import apply_wrappers
from epls.utility.config.settings import Settings
from epls.utility.runtime.errors import InputError

Env = gymnasium.Env[Any, Any]

EXTRA_FRAMES = "epls_extra_frames"
"""The `info` key for frames elapsed minus frames stepped, if a simulator skips frames."""
TEAM_COUNT_KEY = "epls_team_count"
"""The `metadata` key for the number of teams."""


@dataclass(frozen=True)
class GameConfig:
    """The part of the config that a game reads."""

    id: str
    action_repeat: int
    arguments: Mapping[str, Any]
    observation_type: ObservationType
    adapter_settings: RealEnvironmentSettings
    wrappers: Sequence[str | WrapperSettings]
    blocks: Mapping[str, Settings]
    """The game-specific settings, keyed by the name of their config section."""
    modules: Sequence[str]
    """User modules to import, which may register the game."""
    opponent: Opponent | None


@dataclass(frozen=True)
class EnvironmentInfo:
    """Static properties of the wrapped stock environment, read once from a temporary instance."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    can_render: bool
    frames_per_second: int
    max_episode_frames: int | None
    reward_threshold: float | None
    simulator: BatchSimulator | None
    """The batched simulator of a compiled game."""
    frames_per_step: int = 1
    """The simulator frames that one `env.step` advances, if the environment skips frames itself."""
    team_count: int = 1
    """For a `TeamEnv`, its number of teams."""


class EnvironmentFactory:
    """Creates the stock environment for evaluation, and an equivalent simulator for training."""

    modifications: tuple[str, ...] = ()
    """The valid values of the game argument `modification`, which selects a visual modification."""
    has_environment = True
    always_renders = False
    """Whether the agent observes `env.render()`, so that every environment needs a render mode."""

    def __init__(self, config: GameConfig) -> None:
        self.config = config
        self._caller_spec: EnvSpec | None = None
        if not (config.modules or self._is_library_game):
            self._caller_spec = self.spec  # no worker could import its registration
        self.stock_arguments = convert_numbers(self.spec, config.arguments)
        self.modification = (
            self.stock_arguments.pop("modification", None) if self.modifications else None
        )
        if self.modification not in (None, *self.modifications):
            raise InputError(
                f'game_arguments.modification="{self.modification}" is unknown for {config.id}. '
                f"Use {', '.join(self.modifications)}."
            )
        self.has_independent_instances: bool | None = None
        """Whether several instances can run in one process. None means that it must be tested."""
        if self._is_library_game and not config.wrappers:
            self.has_independent_instances = True
        with make_checked_env(self.spec, self.stock_arguments) as stock_env:
            self.stock_action_space, env = stock_env.action_space, self.wrap_env(stock_env)
            # Batched simulation would bypass the wrappers.
            simulator = None if config.wrappers else getattr(env.unwrapped, "simulator", None)
            self.info = EnvironmentInfo(
                env.observation_space,
                env.action_space,
                can_render="rgb_array" in env.metadata.get("render_modes", ()),
                frames_per_second=max(round(env.metadata.get("render_fps") or 30), 2),
                max_episode_frames=env.spec.max_episode_steps if env.spec else None,
                reward_threshold=self.spec.reward_threshold,
                simulator=simulator if isinstance(simulator, BatchSimulator) else None,
                team_count=env.metadata.get(TEAM_COUNT_KEY, 1),
            )

    @property
    def spec(self) -> EnvSpec:
        """The Gymnasium spec, looked up per process because a registration may not be picklable."""
        return self._caller_spec or find_spec(self.config.id, self.config.modules)

    @property
    def _is_library_game(self) -> bool:
        """Whether Gymnasium, EPLS or one of its optional packages implements the environment."""
        is_builtin = str(self.spec.entry_point).startswith(("gymnasium.envs.", "epls."))
        return is_builtin or bool(find_game_entry(self.config.id).gymnasium_module)

    def make_stock(self, is_rendered: bool = False) -> Env:
        """Return the stock environment, in "rgb_array" render mode if rendering is needed."""
        is_rendered = self.always_renders or (is_rendered and self.info.can_render)
        render_arguments: dict[str, Any] = {"render_mode": "rgb_array"} if is_rendered else {}
        # `make_checked_env` has run Gymnasium's checks of the spaces, and EPLS checks every step.
        arguments = {"disable_env_checker": True} | self.stock_arguments | render_arguments
        return insert_api_check(gymnasium.make(self.spec, **arguments), self.config.id)

    def wrap_env(self, env: Env) -> Env:
        """Apply the config's wrappers to a stock environment or a simulator."""
        return apply_wrappers(env, self.config.wrappers, self.config.id)

    def make_simulator(self, is_rendered: bool = False) -> Env:
        """Return an environment with the stock dynamics and rewards, faster where possible."""
        return self.make_stock(is_rendered)

    def set_rendering(self, simulator: Env, is_rendering: bool) -> None:
        """Tell `simulator` whether its next observation is read; if not, it may skip rendering."""

    def limit_reset_frames(self, env: Env, max_frames: int) -> None:
        """Limit to `max_frames` the frames that a reset of `env` plays without options."""

    def release_env(self, env: Env) -> None:
        """Close a stock environment or a simulator, and free its memory."""
        env.close()
