"""`Game`, the base class through which built-in games and extensions supply components."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from epls.environment.action_adapters import ActionAdapter, create_action_adapter
from epls.environment.action_masks import MaskAdapter
from epls.environment.agent import Agent
from epls.environment.components import (
    Evaluation,
    GameComponents,
    KeyBindings,
    Labels,
    Observer,
    Rendering,
    Symmetry,
    TrainingHooks,
)
from epls.environment.default_components import (
    DEFAULT_ERROR_LIMITS,
    FrameRenderer,
    compute_threshold_outcome,
    record_explorer_scripts,
)
from epls.environment.env_factory import Env, EnvironmentFactory, GameConfig
from epls.environment.exploration import CorrelatedRandomAgent, ExplorerAdapter
from epls.environment.observation_adapters import (
    ImageAdapter,
    ObservationAdapter,
    PartsAdapter,
    VectorAdapter,
    extract_rgb,
)
from epls.environment.observation_parts import ImagePart
from epls.environment.part_selection import PartSelector
from epls.environment.player_adapters import MAX_VIEW_SIDE, ViewAdapter, enumerate_actions
from epls.environment.scenario import Script
from epls.environment.settings import FRAME_SIZE, SCREEN_SIZE
from epls.utility.config.credentials import redact_credentials
from epls.utility.media.images import resize_image
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import FRAME_SPEC, IMAGE_KEY, Observation

if TYPE_CHECKING:
    from torch import Tensor

_ADAPTER_HOOKS = ("frame", "extract_screen", "create_action_adapter", "create_observation_adapter")


class Game:
    """Adapts any Gymnasium environment. Subclasses override the hooks in docs/extending.md.

    Only `create_components` reads the hooks; all other code uses the components.
    """

    env_factory_class = EnvironmentFactory
    has_teams = False
    """Whether the class supplies its own adapters for per-player views and actions."""
    label_names: tuple[str, ...] = ()
    is_symmetric = False
    """Whether the game is invariant under left-right reflection, enabling mirror augmentation."""
    error_limits: Mapping[str, float] = DEFAULT_ERROR_LIMITS
    """The upper bound on each error metric of a model test."""

    def __init__(self, config: GameConfig) -> None:
        self.config, self.id = config, config.id
        self.action_repeat, self.arguments = config.action_repeat, config.arguments
        self.env_factory = self.create_env_factory()
        self.part_selector = PartSelector(self.id, self.env_factory.info, config.adapter_settings)
        self.action_adapter = self.create_action_adapter()
        if self._has_override("create_action_adapter") and (
            self.env_factory.info.action_space != self.env_factory.stock_action_space
        ):
            raise InputError(f"wrappers must not change the action space of {self.id}.")
        if config.observation_type == "player_views" and not self.has_teams:
            self.action_adapter = enumerate_actions(self.action_adapter, self.id)
        self.action_space = self.action_adapter.space

    def explorer(self, seed: int) -> Agent[Any]:
        """Return the agent that collects initial episodes, from frames (episodes, 64, 64, 3)."""
        return CorrelatedRandomAgent(self.action_space, seed)

    def training_start(self, rng: np.random.Generator) -> dict[str, Any]:
        """Return the simulator's reset options for a training episode."""
        return {}

    def observer(self, simulator: Env) -> Observer:
        """Return the `Observer` that reads `label_names` during one training episode."""
        return Observer()

    def planning_rewards(self, rewards: Tensor, labels: Tensor, actions: Tensor) -> Tensor:
        """Return the per-step rewards to maximise. The leading axes are (horizon, plans)."""
        return rewards

    def scripts(self) -> Sequence[Script]:
        """Return the model-test scripts. By default they are recorded from the explorer."""
        return record_explorer_scripts(
            self._create_explorer(0),
            self.create_observation_adapter().spec,
            self.action_space.size,
            self.action_repeat,
        )

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        """Return the action for the held `keys` (pygame key names)."""
        return self.action_adapter.action_for_keys(keys)

    def frame(self, observation: Any) -> np.ndarray:
        """Preprocess a raw observation into the world model's input: (64, 64, 3) uint8."""
        return resize_image(self.extract_screen(observation), FRAME_SIZE)

    def essentials(self, frames: np.ndarray) -> np.ndarray:
        """Return the VAE's reconstruction targets: `frames` (n, 64, 64, 3) without background."""
        return frames

    def mirror_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return the frames (n, 64, 64, 3) of the left-right reflected game."""
        pixels = np.ascontiguousarray(frames).view("V3")  # 3-byte items copy faster than bytes
        return pixels[:, :, ::-1].copy().view(np.uint8)

    def mirror_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `actions` for the reflected game. Required if `is_symmetric` is set."""
        raise NotImplementedError("A Game with is_symmetric=True must override mirror_actions.")

    def mirror_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` for the reflected game. By default they are unchanged."""
        return labels

    @cached_property
    def screen_part(self) -> ImagePart:
        return self.part_selector.select_screen()

    def extract_screen(self, observation: Any) -> np.ndarray:
        """Return the image that an agent may observe, at the game's native resolution."""
        return extract_rgb(self.screen_part, observation)

    def create_env_factory(self) -> EnvironmentFactory:
        return self.env_factory_class(self.config)

    def create_action_adapter(self) -> ActionAdapter:
        env_space = self.env_factory.info.action_space
        scale = self.config.adapter_settings.unbounded_action_scale
        return create_action_adapter(env_space, self.id, scale)

    def create_observation_adapter(self) -> ObservationAdapter:
        """Return the adapter for `config.observation_type`, or raise `InputError`."""
        match self.config.observation_type:
            case "frame":
                return self._create_world_model_adapter()
            case "screen":
                return ImageAdapter(self.screen_part, self._resize_screen, SCREEN_SIZE)
            case "vector":
                return self._create_vector_adapter()
        if not any(isinstance(part, ImagePart) for part in self.part_selector.select_parts()):
            return ViewAdapter(self._create_vector_adapter())
        side = min(max(self.screen_part.shape), MAX_VIEW_SIDE)
        resize_screen = partial(self._resize_screen, side=side)
        return ViewAdapter(ImageAdapter(self.screen_part, resize_screen, side))

    def create_components(self) -> GameComponents:
        """Assemble the `GameComponents` from this game's hooks."""
        info, adapter = self.env_factory.info, self.create_observation_adapter()
        self.env_factory.always_renders = adapter.reads_rendering
        symmetry = Symmetry(self._mirror_observations, self.mirror_actions, self.mirror_labels)
        # No hook says how `info` values reflect.
        is_mirrored = self.is_symmetric and not self.config.adapter_settings.info_keys
        compute_episode_outcome = partial(compute_threshold_outcome, info.reward_threshold)
        return GameComponents(
            self.id,
            self.action_repeat,
            redact_credentials(self.arguments),
            self.env_factory,
            adapter,
            self.action_adapter,
            MaskAdapter(self.id, info.action_space, self.action_space),
            Labels(
                self.label_names,
                self.observer,
                self.planning_rewards if self._has_override("planning_rewards") else None,
            ),
            symmetry if is_mirrored else None,
            TrainingHooks(self._create_explorer, self.training_start, self.essentials),
            Evaluation(compute_episode_outcome, self.scripts, self.error_limits),
            KeyBindings(self.action_for_keys, self.action_space.size),
            Rendering(FrameRenderer(self.id, adapter, info.can_render)),
            self._has_override(*_ADAPTER_HOOKS),
        )

    def _has_override(self, *method_names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Game, name) for name in method_names)

    def _create_world_model_adapter(self) -> ObservationAdapter:
        """A single image goes through `frame`. Hooks on frames make one image the default."""
        selection = self.config.adapter_settings.observation
        has_frame_hooks = self.is_symmetric or self._has_override("frame", "essentials")
        needs_frames = has_frame_hooks or self._has_override("explorer")
        if selection != "screen" and not (selection == "auto" and needs_frames):
            parts = self.part_selector.select_parts()
            if [part.spec for part in parts] != [*FRAME_SPEC.values()]:
                if has_frame_hooks:
                    raise InputError(
                        f"The game class of {self.id} has hooks that take one image, so "
                        f"real_environment.observation must select one, not {selection}."
                    )
                return PartsAdapter(parts)
        return ImageAdapter(self.screen_part, self.frame, FRAME_SIZE)

    def _create_vector_adapter(self) -> VectorAdapter:
        space = self.env_factory.info.observation_space
        return VectorAdapter(self.id, space, self.part_selector.list_state_names())

    def _resize_screen(self, observation: Any, side: int = SCREEN_SIZE) -> np.ndarray:
        return resize_image(self.extract_screen(observation), side)

    def _mirror_observations(self, observations: Observation) -> Observation:
        return {IMAGE_KEY: self.mirror_frames(observations[IMAGE_KEY])}

    def _create_explorer(self, seed: int) -> Agent[Any]:
        return ExplorerAdapter(self.explorer(seed))
