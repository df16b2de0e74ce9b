"""The default success criterion, model-test scripts and renderer of a game."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from epls.environment.agent import Agent
from epls.environment.env_factory import Env
from epls.environment.observation_adapters import ObservationAdapter
from epls.environment.observation_parts import RenderingPart
from epls.environment.scenario import Scenario, Script
from epls.utility.numerics.seeds import EVALUATION_SEED_COUNT
from epls.utility.spaces.observations import ObservationSpec

logger = logging.getLogger(__name__)

DEFAULT_ERROR_LIMITS = {"stillness": 1.0, "blindness": 1.0}
_SCRIPT_COUNT, _SCRIPT_DECISIONS = 4, 24


def compute_threshold_outcome(
    reward_threshold: float | None, env: Env, scenario: Scenario, score: float, is_terminated: bool
) -> dict[str, Any]:
    """Return outcome metrics. Success is reaching `scenario.target`, or else `reward_threshold`."""
    target = reward_threshold if scenario.target is None else scenario.target
    return {
        "is_success": None if target is None else score >= target,
        "coverage": None,
        "ending": "game over" if is_terminated else "time limit",
    }


def record_explorer_scripts(
    explorer: Agent[Any], spec: ObservationSpec, action_size: int, action_repeat: int
) -> list[Script]:
    """Return model-test scripts of the actions that `explorer` takes on all-zero observations."""
    observations = {key: np.zeros((1, *array.shape), array.dtype) for key, array in spec.items()}
    previous_actions, scripts = np.zeros((1, action_size), np.float32), []
    for script_number in range(1, _SCRIPT_COUNT + 1):
        agent_states = [explorer.begin(script_number)]
        actions = [
            explorer.act(agent_states, observations, previous_actions)[0]
            for _ in range(_SCRIPT_DECISIONS)
        ]
        moves = [(action.tolist(), action_repeat) for action in actions]
        scripts.append(
            Script(
                Scenario(f"random_{script_number}", EVALUATION_SEED_COUNT - script_number), moves
            )
        )
    return scripts


@dataclass
class FrameRenderer:
    """Calls `env.render`, or visualises the observation if the environment cannot render."""

    game_id: str
    adapter: ObservationAdapter
    can_render: bool

    def __call__(self, env: Env, raw_observation: Any) -> np.ndarray:
        if self.can_render:
            try:
                return RenderingPart(self.game_id).convert_to_bytes(env.render())
            except Exception as error:  # a physics engine may need OpenGL on a headless host
                if self.adapter.reads_rendering:
                    raise
                logger.warning(
                    f"env.render() failed for {self.game_id}; showing its observation: {error}"
                )
                self.can_render = False
        return self.adapter.render_observation(raw_observation)
