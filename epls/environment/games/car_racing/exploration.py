"""CarRacing's exploration policy and the start state distribution of its training episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epls.environment.agent import Agent
from epls.environment.exploration import OrnsteinUhlenbeckNoise
from epls.environment.games.car_racing.labels import TOP_SPEED
from epls.environment.games.car_racing.settings import StartSettings
from epls.utility.numerics.seeds import create_rng
from epls.utility.spaces.actions import ActionSpace

_STANDING_START_PROBABILITY = 0.15
DriverState = tuple[OrnsteinUhlenbeckNoise, np.ndarray]
"""The noise process and its standard deviations for (steering, pedal)."""


@dataclass(frozen=True)
class RandomDriver(Agent[DriverState]):
    """Samples steering and pedal from Ornstein-Uhlenbeck noise, with a bias towards gas."""

    space: ActionSpace
    seed: int

    def begin(self, episode_seed: int) -> DriverState:
        rng = create_rng(self.seed, "driver", episode_seed)
        return OrnsteinUhlenbeckNoise(rng, 2), np.array([rng.uniform(0.1, 0.6), 0.5])

    def act(
        self, agent_states: Sequence[DriverState], observations: Any, previous_actions: np.ndarray
    ) -> np.ndarray:
        actions = np.array([noise.sample() * std for noise, std in agent_states])
        return self.space.project(actions + np.array([0, 0.3]))


def sample_start(settings: StartSettings, rng: np.random.Generator) -> dict[str, Any]:
    """Sample the simulator's reset options. An empty dict selects the default standing start."""
    if not settings.random_intial_car_pos or rng.random() < _STANDING_START_PROBABILITY:
        return {}
    return {
        "tile": int(rng.integers(10_000)),
        "offset": rng.normal(0, 2.5),
        "turn": rng.normal(0, 0.2),
        "speed": rng.uniform(0, TOP_SPEED),
        "skip_zoom": settings.skip_zoom,
    }
