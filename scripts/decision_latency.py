"""Times live decisions of several agents, alternating on the same frames of the default game."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from epls.experiments.config_loading import load_config
from epls.utility.numerics.seeds import derive_training_seeds


def measure_decision_latencies(agents: Sequence[Any]) -> np.ndarray:
    """Return each agent's median and 99th percentile in milliseconds, shaped (agents, 2).

    The first agent plays two episodes. Only the frames at which the agents decide are counted.
    """
    config = load_config()
    env, times_ms = gymnasium.make(config.game), []
    for seed in derive_training_seeds(2, "benchmark"):
        (observation, _), is_done, frame_times_ms = env.reset(seed=seed), False, []
        for agent in agents:
            agent.reset(seed)
        while not is_done:
            actions, timestamps = [], [time.perf_counter()]
            for agent in agents:
                actions.append(agent.act(observation))
                timestamps.append(time.perf_counter())
            frame_times_ms.append(1000 * np.diff(timestamps))
            observation, _, is_terminated, is_truncated, _ = env.step(actions[0])
            is_done = is_terminated or is_truncated
        times_ms += frame_times_ms[:: config.action_repeat]
    return np.percentile(times_ms, [50, 99], axis=0).T
