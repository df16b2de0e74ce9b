"""Assembles CarRacing's components."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from epls.environment.action_adapters import ActionAdapter
from epls.environment.components import GameComponents
from epls.environment.env_factory import Env, GameConfig
from epls.environment.game import Game
from epls.environment.games.car_racing import labels as car_labels
from epls.environment.games.car_racing import palette, visualization
from epls.environment.games.car_racing.action_adapters import (
    OnePedalActionAdapter,
    TwoPedalActionAdapter,
)
from epls.environment.games.car_racing.env_factory import CarRacingFactory
from epls.environment.games.car_racing.evaluation import evaluate_lap
from epls.environment.games.car_racing.exploration import RandomDriver, sample_start
from epls.environment.games.car_racing.planning_cost import compute_driving_rewards
from epls.environment.games.car_racing.rendering import VIEW_ROWS
from epls.environment.games.car_racing.scenarios import SCRIPTS
from epls.environment.games.car_racing.settings import (
    DriverSettings,
    DrivingSettings,
    StartSettings,
)
from epls.environment.games.car_racing.simulator import Simulator
from epls.environment.scenario import Script
from epls.environment.settings import FRAME_SIZE
from epls.utility.runtime.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

_ZOOM_FRAMES = 50
_DIGIT_COLUMNS = 12
_DASHBOARD_ROW = VIEW_ROWS * FRAME_SIZE // 96  # first dashboard row in a resized frame
_SIGNED_GAUGES = (slice(24, 40), slice(40, 56))  # steering and yaw rate columns, centred on zero
_BACKGROUND_GREEN = np.uint8(202)
_CAR_REGION, _GRASS_LUMA_THRESHOLD = (slice(56, VIEW_ROWS), slice(28, 68)), 150
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


class CarRacing(Game):
    """CarRacing with auxiliary labels, a planning cost and left-right mirror symmetry."""

    env_factory_class = CarRacingFactory
    label_names = car_labels.NAMES
    is_symmetric = True
    error_limits = {"latent": 0.6, "reward": 2.5, "labels": 0.12, "blindness": 0.6}

    def __init__(self, config: GameConfig) -> None:
        if config.adapter_settings.observation in ("render", ["render"]):
            raise InputError(
                f"{config.id} does not support real_environment.observation=render, because its "
                "observations are the pixel source. Remove the key."
            )
        self.start_settings = cast(StartSettings, config.blocks["real_environment"])
        self.driving_settings = cast(DrivingSettings, config.blocks["simulated_environment"])
        super().__init__(config)

    def create_action_adapter(self) -> ActionAdapter:
        if self.config.observation_type == "screen":  # AttentionAgent's published action space
            return TwoPedalActionAdapter()
        return OnePedalActionAdapter(self.driving_settings)

    def create_components(self) -> GameComponents:
        components = super().create_components()
        driver_settings = cast(DriverSettings, self.config.blocks["data_generator"])
        return replace(
            components,
            training=replace(
                components.training,
                is_expert_collecting=driver_settings.is_ha_agent_driver,
                compute_fitness_penalty=self._compute_grass_penalty,
            ),
            evaluation=replace(components.evaluation, compute_episode_outcome=evaluate_lap),
            rendering=replace(
                components.rendering,
                intro_frame_count=_ZOOM_FRAMES,
                project_paths=partial(visualization.project_paths, self.action_repeat),
                draw_map=visualization.draw_lap,
            ),
        )

    def extract_screen(self, observation: np.ndarray) -> np.ndarray:
        """Return a copy of the screen with the score masked and randomised colours normalised."""
        screen = super().extract_screen(observation).copy()
        screen[VIEW_ROWS:, :_DIGIT_COLUMNS] = 0  # mask the score digits
        if self.arguments.get("domain_randomize"):
            palette.normalise_colours(screen[:VIEW_ROWS])
        return screen

    def _compute_grass_penalty(self, observation: np.ndarray) -> float:
        """Return `grass_penalty` if the mean luma around the car indicates grass, else 0."""
        penalty = self.start_settings.grass_penalty
        return penalty and penalty * (
            (observation[_CAR_REGION] @ _LUMA_WEIGHTS).mean() > _GRASS_LUMA_THRESHOLD
        )

    def explorer(self, seed: int) -> RandomDriver:
        return RandomDriver(self.action_space, seed)

    def training_start(self, rng: np.random.Generator) -> dict[str, Any]:
        return sample_start(self.start_settings, rng)

    def observer(self, simulator: Env) -> car_labels.CarLabeler:
        max_decisions = self.start_settings.max_decisions_on_grass
        return car_labels.CarLabeler(
            cast(Simulator, simulator.unwrapped), self.action_repeat, max_decisions
        )

    def planning_rewards(self, rewards: Tensor, labels: Tensor, actions: Tensor) -> Tensor:
        return compute_driving_rewards(self.driving_settings, labels)

    def scripts(self) -> Sequence[Script]:
        return SCRIPTS

    def mirror_frames(self, frames: np.ndarray) -> np.ndarray:
        """Flip frames, (n, height, width, 3): the track view, and each signed gauge separately."""
        pixels = np.ascontiguousarray(frames).view("V3")  # 3-byte items copy faster than bytes
        mirrored = pixels.copy()
        mirrored[:, :_DASHBOARD_ROW] = pixels[:, :_DASHBOARD_ROW, ::-1]
        for gauge in _SIGNED_GAUGES:
            mirrored[:, _DASHBOARD_ROW:, gauge] = pixels[:, _DASHBOARD_ROW:, gauge][:, :, ::-1]
        return mirrored.view(np.uint8)

    def mirror_actions(self, actions: np.ndarray) -> np.ndarray:
        return actions * np.array([-1, 1], np.float32)

    def mirror_labels(self, labels: np.ndarray) -> np.ndarray:
        return labels * car_labels.MIRROR_SIGNS

    def essentials(self, frames: np.ndarray) -> np.ndarray:
        """Return the VAE's reconstruction targets: `frames` without the lighter grass squares."""
        targets = frames.copy()
        red, green = targets[:, :_DASHBOARD_ROW, :, 0], targets[:, :_DASHBOARD_ROW, :, 1]
        green[:] = np.minimum(green.copy(), np.maximum(red.copy(), _BACKGROUND_GREEN))
        return targets
