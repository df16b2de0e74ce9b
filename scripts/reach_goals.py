"""Gives a model of Reacher-v5 a random arm pose as its goal, in each episode.

python -m scripts.reach_goals MODEL_FILE [EPISODES] [FIRST_SEED]

A goal counts as reached if the fingertip ends the episode within 2 cm of the goal's. The arm is
21 cm long.
"""

import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import epls

TOLERANCE = 0.02
FINGERTIP = slice(8, 10)  # its position relative to the game's own target


def create_goal(env: Any, seed: int) -> np.ndarray:
    """Return the observation of the arm at rest in a random pose, in the episode with `seed`."""
    env.reset(seed=seed)
    angles = np.random.default_rng(seed).uniform([-np.pi, -2.5], [np.pi, 2.5])
    simulator = env.unwrapped
    simulator.set_state(np.append(angles, simulator.data.qpos[2:]), np.zeros(4))
    return simulator._get_obs()


def main(path: Path, episode_count: int = 100, first_seed: int = 0) -> None:
    env, agent, distances = gymnasium.make("Reacher-v5"), epls.load_agent(path), []
    for seed in range(first_seed, first_seed + episode_count):
        agent.objective = epls.make_goal_objective(goal := create_goal(env, seed))
        (observation, _), is_truncated = env.reset(seed=seed), False
        agent.reset(seed)
        while not is_truncated:
            observation, _, _, is_truncated, _ = env.step(agent.act(observation))
        distances.append(np.linalg.norm((observation - goal)[FINGERTIP]))
        print(f"Seed {seed}: {100 * distances[-1]:.2f} cm", flush=True)
    success_rate, median = np.mean(np.less(distances, TOLERANCE)), 100 * np.median(distances)
    print(f"Reached {success_rate:.0%} of {episode_count} goals; median distance {median:.2f} cm")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
