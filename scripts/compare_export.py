"""Compares an experiment's exported planner with `act`, on one core.

python -m scripts.compare_export GAME RUNS_DIRECTORY [EPISODES]
"""

import sys
import time
from typing import Any

import gymnasium
import numpy as np

import epls
from epls.experiments.deployment.epls_runtime import OnnxAgent
from epls.utility.numerics.statistics import format_summary, summarize_scores


def play_episode(env: Any, agent: Any, seed: int, seconds: list[float]) -> float:
    """Return the episode's score, and append the duration of each call to `seconds`."""
    (observation, _), score, is_done = env.reset(seed=seed), 0.0, False
    agent.reset(seed)
    while not is_done:
        start_time = time.perf_counter()
        action = agent.act(observation)
        seconds.append(time.perf_counter() - start_time)
        observation, reward, is_terminated, is_truncated, _ = env.step(action)
        score, is_done = score + float(reward), is_terminated or is_truncated
    return score


class PairedAgent:
    """Acts as `agent`, and records whether `exported_agent` agrees from the same state."""

    def __init__(self, agent: Any, exported_agent: OnnxAgent) -> None:
        self.agent, self.exported_agent = agent, exported_agent
        self.matches: list[bool] = []

    def reset(self, seed: int) -> None:
        self.agent.reset(seed)
        self.exported_agent.reset(seed)

    def act(self, observation: Any) -> Any:
        action = self.agent.act(observation)
        self.matches.append(np.allclose(action, self.exported_agent.act(observation), atol=1e-4))
        (episode,) = self.agent._episodes
        self.exported_agent.state = {
            "previous_action": episode.action,
            "history": episode.agent_state.history.context.numpy(),
            "plans": episode.agent_state.planner_state,
        }
        return action


def main(game: str, runs_directory: str, episode_count: int = 5) -> None:
    overrides = {"game": game, "runs_dir": runs_directory}
    stages = {"is_export_onnx": True, "test_suite.is_run_planning_tests": False}
    path = epls.run_experiment(overrides, overrides=stages)["export_onnx"]["planner"]
    env, pair = gymnasium.make(game), PairedAgent(epls.load_agent(None, overrides), OnnxAgent(path))
    for name, agent in (("act", pair.agent), ("ONNX", pair.exported_agent)):
        seconds: list[float] = []
        scores = [play_episode(env, agent, seed, seconds) for seed in range(episode_count)]
        print(
            f"{name}: {format_summary(summarize_scores(scores))}, {1000 * np.mean(seconds):.2f} ms"
        )
    for seed in range(episode_count):
        play_episode(env, pair, seed, [])
    print(f"Equal actions in {sum(pair.matches)} of {len(pair.matches)} decisions")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
