"""Assembles the components of TakeCover, in which the player strafes to dodge fireballs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from PIL import Image
from vizdoom import GameVariable

from epls.environment.action_adapters import ActionAdapter
from epls.environment.components import GameComponents
from epls.environment.default_components import compute_threshold_outcome
from epls.environment.env_factory import Env, GameConfig
from epls.environment.games.doom.game import Doom
from epls.environment.games.take_cover import labels as fireball_labels
from epls.environment.games.take_cover.action_adapters import ThresholdActionAdapter
from epls.environment.games.take_cover.env_factory import TakeCoverFactory, TakeCoverSimulator
from epls.environment.games.take_cover.settings import TIME_LIMIT, StartSettings
from epls.environment.scenario import Scenario, Script
from epls.environment.settings import FRAME_SIZE
from epls.utility.runtime.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CROP_RANGE = (0.4, 2 / 3)  # fractions of the screen height; all objects are near the horizon
_CROP_ROWS = 16
# Saturates each channel above its threshold and halves it otherwise, so that distant fireballs
# remain visible after downsampling.
_CONTRAST_LUT = [
    255 if value > threshold else value // 2
    for threshold in (200, 150, 130)
    for value in range(256)
]
_MONSTER_ROWS = slice(8, 44)
_WALL_COLOUR = np.tile(np.array([64, 50, 39], np.uint8), (FRAME_SIZE, 1))
_STAND, _RIGHT, _LEFT = (1, 0, 0), (0, 1, 0), (0, 0, 1)


class TakeCover(Doom):
    """TakeCover with auxiliary labels and mirror symmetry. Actions are stand, right and left."""

    env_factory_class = TakeCoverFactory
    label_names = fireball_labels.NAMES
    is_symmetric = True

    def __init__(self, config: GameConfig) -> None:
        super().__init__(config)
        self.start_settings = cast(StartSettings, config.blocks["real_environment"])

    def create_action_adapter(self) -> ActionAdapter:
        adapter = super().create_action_adapter()
        if adapter.space.size != len(_STAND):
            raise InputError(
                f"{self.id} requires three actions, but game_arguments give {adapter.space.size}."
            )
        # AttentionAgent has a scalar output, as in the paper.
        return ThresholdActionAdapter() if self.config.observation_type == "screen" else adapter

    def create_components(self) -> GameComponents:
        components = super().create_components()
        return replace(
            components,
            evaluation=replace(
                components.evaluation, compute_episode_outcome=self._compute_episode_outcome
            ),
            training=replace(components.training, max_start_frames=self.start_settings.max_wait),
            rendering=replace(components.rendering, draw_map=_draw_map),
        )

    def frame(self, observation: Any) -> np.ndarray:
        """Crop the screen around the horizon, enhance fireballs, and resize to (64, 64, 3)."""
        screen = self.extract_screen(observation)
        top, bottom = (round(fraction * len(screen)) for fraction in _CROP_RANGE)
        cropped = Image.fromarray(screen[top:bottom]).point(_CONTRAST_LUT)
        resized = cropped.resize((FRAME_SIZE, _CROP_ROWS), Image.Resampling.BILINEAR)
        return np.asarray(resized).repeat(FRAME_SIZE // _CROP_ROWS, axis=0)

    def training_start(self, rng: np.random.Generator) -> dict[str, Any]:
        return {"wait": int(rng.integers(self.start_settings.max_wait + 1))}

    def observer(self, simulator: Env) -> fireball_labels.FireballLabeler:
        return fireball_labels.FireballLabeler(cast(TakeCoverSimulator, simulator).doom)

    def _compute_episode_outcome(
        self, env: Env, scenario: Scenario, score: float, is_terminated: bool
    ) -> dict[str, Any]:
        ending = "killed" if is_terminated else "time limit"
        result = compute_threshold_outcome(
            self.env_factory.info.reward_threshold, env, scenario, score, is_terminated
        )
        return result | {"coverage": score / TIME_LIMIT, "ending": ending}

    def scripts(self) -> Sequence[Script]:
        moves_by_name = {
            "run_left": [(_LEFT, 48), (_STAND, 32)],
            "run_right": [(_RIGHT, 48), (_STAND, 32)],
            "dodge": [(_STAND, 16), (_LEFT, 32), (_RIGHT, 48)],
            "sweep": [(_RIGHT, 40), (_LEFT, 80)],
        }
        return [
            Script(Scenario(name, level_seed, {"wait": 200}), moves)
            for level_seed, (name, moves) in enumerate(moves_by_name.items())
        ]

    def mirror_actions(self, actions: np.ndarray) -> np.ndarray:
        return actions[:, [0, 2, 1]]

    def mirror_labels(self, labels: np.ndarray) -> np.ndarray:
        return fireball_labels.mirror_labels(labels)

    def essentials(self, frames: np.ndarray) -> np.ndarray:
        """Return the VAE's reconstruction targets: `frames` without the monsters.

        Pixels in the monsters' rows are raised to at least the wall colour. Only fireballs are
        brighter than the wall.
        """
        targets = frames.copy()
        np.maximum(targets[:, _MONSTER_ROWS], _WALL_COLOUR, out=targets[:, _MONSTER_ROWS])
        return targets


def _draw_map(axes: Axes, simulator: Env, frames: Iterator[None]) -> None:
    """Plot the player's lateral position against the frame index, and mark each hit."""
    doom, variables = (
        cast(TakeCoverSimulator, simulator).doom,
        (GameVariable.POSITION_Y, GameVariable.HEALTH),
    )
    positions, health = np.array([list(map(doom.get_game_variable, variables)) for _ in frames]).T
    x, hit_frames = fireball_labels.ROOM_WIDTH - positions, np.flatnonzero(np.diff(health) < 0)
    axes.fill_between([0, fireball_labels.ROOM_WIDTH], 0, len(positions), color="0.9")
    axes.plot(x, range(len(positions)), marker="o", markevery=[0])
    axes.plot(x[hit_frames], hit_frames, "x", color="red")
