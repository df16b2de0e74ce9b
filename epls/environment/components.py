"""A game's components: an environment factory, two adapters, and optional hooks.

Each caller depends only on the component that it uses. `Game.create_components` assembles them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from epls.environment.action_adapters import ActionAdapter
from epls.environment.action_masks import MaskAdapter
from epls.environment.agent import Agent
from epls.environment.env_factory import Env, EnvironmentFactory
from epls.environment.observation_adapters import ObservationAdapter
from epls.environment.scenario import Scenario, Script
from epls.utility.spaces.actions import ActionSpace
from epls.utility.spaces.observations import Observation
from epls.utility.spaces.rewards import PlanningCost
from epls.utility.spaces.task import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type ArrayTransform = Callable[[np.ndarray], np.ndarray]


class Observer:
    """Reads auxiliary labels from one episode's simulator, once per stored observation."""

    is_hopeless = False
    """Set to true to end the training episode early."""

    def labels(self) -> np.ndarray:
        """Return the current labels as float32, shaped (len(label_names),)."""
        return np.zeros(0, np.float32)


@dataclass(frozen=True)
class Labels:
    """Auxiliary training targets, and the planning cost that reads their predictions."""

    names: tuple[str, ...]
    create_observer: Callable[[Env], Observer]
    planning_cost: PlanningCost | None

    def is_predicted_by(self, model_label_count: int) -> bool:
        """Return whether a model with `model_label_count` label outputs matches `names`."""
        return model_label_count == len(self.names)


@dataclass(frozen=True)
class Symmetry:
    """A left-right reflection under which the game is invariant. Each function takes a batch."""

    mirror_observations: Callable[[Observation], Observation]
    mirror_actions: ArrayTransform
    mirror_labels: ArrayTransform


@dataclass(frozen=True)
class TrainingHooks:
    """Hooks that modify training episodes and targets. They never affect evaluation scores."""

    create_explorer: Callable[[int], Agent[Any]]
    sample_reset_options: Callable[[np.random.Generator], dict[str, Any]]
    remove_background: ArrayTransform
    """Maps frames to the VAE's reconstruction targets."""
    is_expert_collecting: bool = False
    """Whether the pretrained expert, instead of the explorer, collects the initial episodes."""
    max_start_frames: int = 0
    """The maximum number of frames that a reset with sampled options plays."""
    compute_fitness_penalty: Callable[[Any], float] | None = None
    """Maps a raw observation to a per-frame fitness penalty for policy evolution."""


@dataclass(frozen=True)
class Evaluation:
    """A game's success criterion, and the scripts and error limits of its model tests."""

    compute_episode_outcome: Callable[[Env, Scenario, float, bool], dict[str, Any]]
    """Maps a finished environment, its scenario, score and termination flag to outcome metrics.

    The keys are `is_success`, `coverage` (in [0, 1]) and `ending`. The first two are None if the
    game does not define them.
    """
    list_scripts: Callable[[], Sequence[Script]]
    error_limits: Mapping[str, float]


@dataclass(frozen=True)
class KeyBindings:
    """Maps keyboard input to actions for manual control."""

    action_for_keys: Callable[[set[str]], np.ndarray]
    controlled_size: int
    """The number of leading action entries that the keys set. The agent sets those of teammates."""
    is_turn_based: bool = False
    """Whether manual control waits for a key press before each step."""

    def override_action(self, action: np.ndarray, keys: set[str]) -> np.ndarray:
        """Return `action` with its first `controlled_size` entries set from `keys`."""
        size = self.controlled_size
        return np.concatenate([self.action_for_keys(keys)[:size], action[size:]])


@dataclass(frozen=True)
class Rendering:
    """Hooks that render a game for play, replay and reports."""

    render_frame: Callable[[Env, Any], np.ndarray]
    """Maps an environment and its raw observation to an RGB image for display."""
    intro_frame_count: int = 0
    """The length in frames of an intro animation, which is skipped before a dream starts."""
    project_paths: Callable[[np.ndarray, int], np.ndarray] | None = None
    """Maps labels (plans, horizon, label_count) and the frame count to image points in [0, 1]."""
    draw_map: Callable[[Axes, Env, Iterator[None]], None] | None = None
    """Plots an episode's trajectory. Each item of the iterator steps the simulator by one frame."""


@dataclass(frozen=True)
class GameComponents:
    """The description of a game that rollouts, training and play depend on."""

    id: str
    action_repeat: int
    arguments: Mapping[str, Any]
    env_factory: EnvironmentFactory
    observation_adapter: ObservationAdapter
    action_adapter: ActionAdapter
    mask_adapter: MaskAdapter
    labels: Labels
    symmetry: Symmetry | None
    training: TrainingHooks
    evaluation: Evaluation
    key_bindings: KeyBindings
    rendering: Rendering
    has_custom_adapters: bool
    """Whether the adapters need the game's own class, and not only its spaces."""
    task: Task = field(default_factory=Task)
    """What evaluation episodes measure, beside the score."""

    @property
    def info_keys(self) -> Sequence[str]:
        return self.env_factory.config.adapter_settings.info_keys

    @property
    def max_decisions(self) -> int | None:
        """The number of decisions in an episode that reaches the environment's time limit."""
        frame_count = self.env_factory.info.max_episode_frames
        return frame_count and -(-frame_count // self.frames_per_decision)

    @property
    def frames_per_decision(self) -> int:
        return self.action_repeat * self.env_factory.info.frames_per_step

    @property
    def action_space(self) -> ActionSpace:
        return self.action_adapter.space
