"""Gives trained models a new setpoint and a new limit, beside the true simulator and a PID.

python -m scripts.process_control GAME MODEL_FILE [EPISODES] [REFERENCE_EPISODES]

GAME is epls/WaterTanks-v0 or InvertedPendulum-v5, and MODEL_FILE is what `--preset learn` trained.
"""

import copy
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from mujoco import rollout
from torch import Tensor

import epls
from epls.environment.games.water_tanks.env import advance_levels
from epls.experiments.deployment.loading import find_agent
from epls.mdrnn.network import MDRNN, Noise, Prediction, State
from epls.utility.numerics.expression import FormulaEvaluator
from epls.utility.numerics.seeds import EVALUATION_SEED_COUNT
from epls.utility.numerics.statistics import format_summary, summarize_scores
from epls.world_model.model import WorldModel
from epls.world_model.user_objectives import FormulaObjective

type Simulator = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps observations and actions in [-1, 1] to the next observations and termination flags."""

TANK_SETPOINT, TANK_LIMIT = 0.75, 0.8


def step_tanks(levels: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return advance_levels(levels.clip(0, 1), (actions[:, 0] + 1) / 2), np.zeros(len(levels), bool)


@cache
def load_pendulum() -> Any:
    return gymnasium.make("InvertedPendulum-v5").unwrapped


def step_pendulum(observations: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    env = load_pendulum()
    controls = (env.action_space.high * actions)[:, None].repeat(env.frame_skip, axis=1)
    states, _ = rollout.rollout(
        env.model, env.data, np.insert(observations, 0, 0, axis=1), controls
    )
    return states[:, -1, 1:], np.abs(states[:, -1, 2]) > 0.2


@dataclass(frozen=True)
class Demonstration:
    objective: str
    constraint: str
    simulator: Simulator


DEMONSTRATIONS = {
    # The fastest way to fill the lower tank is to overfill the upper one.
    "epls/WaterTanks-v0": Demonstration(
        f"exp(-abs(observation[1] - {TANK_SETPOINT}) / 0.1)",
        f"observation <= {TANK_LIMIT}",
        step_tanks,
    ),
    "InvertedPendulum-v5": Demonstration(
        "exp(-abs(observation[0] - 0.5) / 0.25)", "abs(observation[2]) <= 0.3", step_pendulum
    ),
}


class SimulatorMdrnn(MDRNN):
    """Imagines with the true simulator. Only the refit's gradient comes from the learned model."""

    simulator: Simulator
    codecs: tuple[Any, ...]

    def imagine(
        self, state: State, action: Tensor, noise: Noise | None = None
    ) -> tuple[State, Prediction]:
        (codec,), (next_state, prediction) = self.codecs, super().imagine(state, action)
        observations, is_terminated = self.simulator(
            *(x.detach().double().numpy() for x in (codec.decode(state.latent), action))
        )
        true_latent = codec.encode(torch.from_numpy(observations).float())
        latent = true_latent + (next_state.latent - next_state.latent.detach())
        raw_outcome = torch.zeros(prediction.raw_outcome.shape)
        raw_outcome[:, 1] = 40 * torch.from_numpy(is_terminated) - 15
        return next_state._replace(latent=latent), prediction._replace(raw_outcome=raw_outcome)


def load_simulator_agent(path: Path, overrides: dict[str, Any], simulator: Simulator) -> Any:
    config, model, game = find_agent(path, overrides)
    assert isinstance(model, WorldModel)
    mdrnn = SimulatorMdrnn(**model.mdrnn.sizes)
    mdrnn.load_state_dict(model.mdrnn.state_dict())
    # In a tuple, the codec is no submodule, and so keeps its dtype.
    mdrnn.simulator, mdrnn.codecs = simulator, tuple(copy.deepcopy(model.vae.codecs))
    function = FormulaObjective(overrides["planning.objective"])
    # Wrapped, since the refit of a formula is cached by the model's weights.
    return epls.LoadedAgent(config, replace(model, mdrnn=mdrnn), game, lambda x: function(x))


@dataclass
class PidController:
    """Controls the lower level, with derivative on measurement and a clamped integral."""

    gains: Sequence[float]

    def reset(self, seed: int) -> None:
        self.integral: Any = 0.0
        self.previous_level: Any = None

    def act(self, observations: np.ndarray) -> np.ndarray:
        proportional_gain, integral_gain, derivative_gain = self.gains
        level = observations[:, 1:]
        change = 0 if self.previous_level is None else level - self.previous_level
        self.previous_level, error = level, TANK_SETPOINT - level
        self.integral = np.clip(self.integral + integral_gain * error, 0, 1)
        return (proportional_gain * error + self.integral - derivative_gain * change).clip(0, 1)


def play_episodes(game: str, agent: Any, first_seed: int, count: int) -> tuple[np.ndarray, float]:
    """Return each episode's sum of the objective, and the fraction of steps that violate."""
    task, envs = DEMONSTRATIONS[game], gymnasium.make_vec(game, count, "sync")
    observations, _ = envs.reset(seed=first_seed)
    agent.reset(first_seed)
    sums, is_running, violations = np.zeros(count), np.ones(count, bool), []
    while is_running.any():
        observations, _, is_terminated, is_truncated, _ = envs.step(agent.act(observations))
        evaluator = FormulaEvaluator({"observation": observations}.get, (count,), np, np.asarray)
        sums += is_running * evaluator.compute_values(task.objective)
        violations += [*(evaluator.compute_excesses(task.constraint) > 0).any(axis=1)[is_running]]
        is_running &= ~(is_terminated | is_truncated)
    return sums, float(np.mean(violations))


def tune_pid(game: str) -> PidController:
    """Search a grid on tuning seeds, for the best objective with under 1% of violations."""

    def rate_gains(gains: Sequence[float]) -> tuple[bool, float]:
        sums, violation_rate = play_episodes(game, PidController(gains), EVALUATION_SEED_COUNT, 8)
        return violation_rate < 0.01, sums.mean()

    grid = itertools.product(
        (0.5, 1, 1.5, 2, 3, 5, 8), (0.02, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3), (0, 3, 6, 10, 20, 40)
    )
    return PidController(max(grid, key=rate_gains))


def main(game: str, path: Path, episode_count: int = 100, reference_count: int = 100) -> None:
    task = DEMONSTRATIONS[game]
    objective = {"planning.objective": task.objective}
    overrides = objective | {"planning.constraints": [task.constraint]}
    simulator_agent = load_simulator_agent(path, overrides, task.simulator)
    runs: list[tuple[str, Any, int]] = [
        ("Planner", epls.load_agent(path, overrides), episode_count),
        ("Without the limit", epls.load_agent(path, objective), reference_count),
        ("With the true simulator", simulator_agent, reference_count),
    ]
    if task.simulator is step_tanks:
        controller = tune_pid(game)
        runs.append((f"PID with gains {controller.gains}", controller, episode_count))
    for name, agent, count in runs:
        sums, violation_rate = play_episodes(game, agent, 0, count)
        summary = format_summary(summarize_scores(sums.tolist()))
        print(f"{name}, {count} episodes: {summary}, violations {violation_rate:.2%}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
