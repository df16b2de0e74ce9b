"""Writes the logs of a mediocre hand-written policy, with Minari's own collector.

python -m scripts.write_logs GAME [STEPS]

The dataset's id is epls/<game>/mediocre-v0. It prints the policy's score on seeds 0 to 99.
"""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import minari
import numpy as np

from epls.utility.numerics.seeds import EVALUATION_SEED_COUNT
from epls.utility.numerics.statistics import format_summary, summarize_scores

type Policy = Callable[[np.ndarray, int, np.random.Generator], Any]


def swing_pendulum(observation: np.ndarray, step: int, rng: np.random.Generator) -> Any:
    """Pump energy and balance at the top, with half of the actions random."""
    cosine, sine, velocity = observation
    torque = (
        -10 * sine - 2 * velocity if cosine > 0.9 else -velocity * (velocity**2 / 30 + cosine - 1)
    )
    return np.clip([torque if rng.random() < 0.5 else rng.uniform(-2, 2)], -2, 2, dtype=np.float32)


def balance_pole(observation: np.ndarray, step: int, rng: np.random.Generator) -> Any:
    """Push towards the falling pole, with 60% of the actions random."""
    return int(observation[2] + observation[3] / 4 > 0 if rng.random() < 0.4 else rng.integers(2))


def oscillate_legs(observation: np.ndarray, step: int, rng: np.random.Generator) -> Any:
    """Follow one open-loop gait with a little noise, so that the logs cover few actions."""
    actions = 0.5 * np.sin(0.9 * step + np.array([0, 1, 2, 3, 4, 5])) + rng.normal(0, 0.2, 6)
    return actions.clip(-1, 1).astype(np.float32)


POLICIES: dict[str, Policy] = {
    "Pendulum-v1": swing_pendulum,
    "CartPole-v1": balance_pole,
    "HalfCheetah-v5": oscillate_legs,
}


def play_episode(env: Any, policy: Policy, seed: int) -> list[float]:
    """Return the rewards."""
    (observation, _), rng = env.reset(seed=seed), np.random.default_rng(seed)
    rewards: list[float] = []
    while True:
        observation, reward, *endings, _ = env.step(policy(observation, len(rewards), rng))
        rewards.append(float(reward))
        if any(endings):
            return rewards


def main(game: str, step_count: str = "20000") -> None:
    scores = [sum(play_episode(gymnasium.make(game), POLICIES[game], x)) for x in range(100)]
    print(f"The policy scores {format_summary(summarize_scores(scores))}.")
    env, remaining_count = minari.DataCollector(gymnasium.make(game)), int(step_count)
    seed = EVALUATION_SEED_COUNT
    while remaining_count > 0:
        remaining_count -= len(play_episode(env, POLICIES[game], seed := seed + 1))
    env.create_dataset(f"epls/{game.partition('-')[0]}/mediocre-v0")


if __name__ == "__main__":
    main(*sys.argv[1:])
