"""The episode interface of the play loop, and its implementation for dream rollouts."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch

from epls.environment.components import GameComponents
from epls.utility.media.observations import visualize_observation
from epls.utility.nn.devices import use_one_thread
from epls.utility.spaces.observations import Observation
from epls.world_model.dream import Dream


class Scene(Protocol):
    """An episode that `PlayLoop` can step and render: an `EpisodeRunner` or a `DreamScene`."""

    observation: Observation
    mask: np.ndarray | None
    action: np.ndarray
    is_done: bool

    @property
    def score(self) -> float: ...

    @property
    def frames_played(self) -> int: ...

    @property
    def spent_cost(self) -> float: ...

    @property
    def last_reward(self) -> float: ...

    def step_frames(self, action: np.ndarray) -> Iterator[None]: ...

    def render_frame(self) -> np.ndarray: ...


class DreamScene:
    """A dream rollout. The model steps once per decision, so other frames are cross-faded."""

    def __init__(
        self, dream: Dream, game: GameComponents, frames_played: int, max_frames: int
    ) -> None:
        self.dream, self.action_repeat = dream, game.action_repeat
        self.frames_played, self.max_frames = frames_played, max_frames
        self.observation = dream.observation
        self.displayed_image = visualize_observation(self.observation)
        self.action = np.zeros(game.action_space.size, np.float32)
        self.mask: np.ndarray | None = None
        self.score, self.spent_cost, self.last_reward, self.is_done = 0.0, 0.0, 0.0, False

    def step_frames(self, action: np.ndarray) -> Iterator[None]:
        self.action, previous_image = (
            action.astype(np.float32),
            visualize_observation(self.observation),
        )
        with use_one_thread(), torch.inference_mode():
            self.observation = self.dream.step(self.action)
        next_image = visualize_observation(self.observation)
        self.last_reward = self.dream.score - self.score
        self.score, self.spent_cost = self.dream.score, self.dream.spent_cost
        for blend_weight in np.arange(1, self.action_repeat + 1) / self.action_repeat:
            self.displayed_image = (
                previous_image * (1 - blend_weight) + next_image * blend_weight
            ).astype(np.uint8)
            self.frames_played += 1
            yield
        self.is_done = self.dream.is_done or self.frames_played >= self.max_frames

    def render_frame(self) -> np.ndarray:
        return self.displayed_image
