"""Trains Stable-Baselines3's PPO for the wall time of `--preset quick`, and plots both curves.

pip install stable-baselines3
python -m scripts.ppo_peer OUTPUT_DIRECTORY

OUTPUT_DIRECTORY must not contain an earlier run. PPO uses the RL Zoo's CarRacing hyperparameters
and eight stock environments, one per process. Its curve is the return of its training episodes, up
to the first rollout that ends after the time budget.
"""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from epls.utility.media.plots import create_figure, encode_figure, plot_scores
from epls.utility.numerics.seeds import EVALUATION_SEED_COUNT
from epls.utility.numerics.statistics import summarize_scores
from epls.utility.storage.files import read_json, write_bytes, write_json

ENV_COUNT, ROLLOUT_STEPS, ACTION_REPEAT = 8, 512, 2
SCHEDULE_STEPS = 4e6  # the RL Zoo's learning rate decays to zero over this many steps


class ZooPreprocessingWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The RL Zoo's preprocessing: an action repeat of 2, and 64x64 grayscale frames."""

    observation_space: Any = gymnasium.spaces.Box(0, 255, (64, 64, 1), np.uint8)

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return self._preprocess_frame(observation), info

    def step(self, action: Any) -> Any:
        total_reward = 0.0
        for _ in range(ACTION_REPEAT):
            observation, reward, is_terminated, is_truncated, info = self.env.step(action)
            total_reward += float(reward)
            if is_terminated or is_truncated:
                break
        return self._preprocess_frame(observation), total_reward, is_terminated, is_truncated, info

    def _preprocess_frame(self, observation: np.ndarray) -> np.ndarray:
        resized = Image.fromarray(observation).resize((64, 64), Image.Resampling.BOX)
        return np.array(resized.convert("L"))[..., None]


def make_env() -> Any:
    return Monitor(ZooPreprocessingWrapper(gymnasium.make("CarRacing-v3")))


def train_ppo(time_budget_seconds: float) -> list[dict[str, Any]]:
    """Train PPO until the time budget is exceeded, and return one row of metrics per rollout."""
    start_time = time.monotonic()
    rows: list[dict[str, Any]] = []
    envs = VecFrameStack(SubprocVecEnv([make_env] * ENV_COUNT), 2)
    agent = PPO(
        "CnnPolicy",
        VecNormalize(envs, norm_obs=False),
        learning_rate=lambda _: 1e-4 * (1 - len(rows) * ENV_COUNT * ROLLOUT_STEPS / SCHEDULE_STEPS),
        n_steps=ROLLOUT_STEPS,
        batch_size=128,
        use_sde=True,
        sde_sample_freq=4,
        policy_kwargs={
            "log_std_init": -2,
            "ortho_init": False,
            "activation_fn": torch.nn.GELU,
            "net_arch": {"pi": [256], "vf": [256]},
        },
        seed=EVALUATION_SEED_COUNT,
    )
    while time.monotonic() - start_time < time_budget_seconds:
        agent.learn(ENV_COUNT * ROLLOUT_STEPS, reset_num_timesteps=False)
        returns = [episode["r"] for episode in agent.ep_info_buffer]
        agent.ep_info_buffer.clear()
        progress = {
            "frames": agent.num_timesteps * ACTION_REPEAT,
            "elapsed": time.monotonic() - start_time,
        }
        rows.append(progress | summarize_scores(returns) | {"returns": returns})
        print(rows[-1], flush=True)
    envs.close()
    return rows


def train_epls(runs_directory: Path) -> list[dict[str, Any]]:
    """Run `--preset quick`, and return one row per iteration, with its `elapsed` seconds."""
    # Fails if the directory exists, because a resumed run would understate the time.
    runs_directory.mkdir(parents=True)
    settings = [
        "--set",
        f"runs_dir={runs_directory}",
        "--set",
        "test_suite.is_run_planning_tests=false",
    ]
    start_time = time.monotonic()
    subprocess.run([sys.executable, "-m", "main", "--preset", "quick", *settings], check=True)
    elapsed = time.monotonic() - start_time
    rows: list[dict[str, Any]] = read_json(runs_directory / "iterative_Quick" / "iterations.json")
    for row in reversed(rows):
        row["elapsed"], elapsed = elapsed, elapsed - row["seconds"]
    return rows


def main(output_directory: Path) -> None:
    epls_rows = train_epls(output_directory / "runs")
    ppo_rows = train_ppo(epls_rows[-1]["elapsed"])
    write_json(output_directory / "curves.json", {"epls": epls_rows, "ppo": ppo_rows})
    figure, (axes,) = create_figure()
    for label, rows in (
        ("EPLS, validation tracks", epls_rows),
        ("PPO, training episodes", ppo_rows),
    ):
        plot_scores(axes, [row["elapsed"] / 60 for row in rows], rows, label)
    axes.set(xlabel="Minutes from scratch", xlim=(0, None))
    axes.legend()
    write_bytes(output_directory / "ppo.png", encode_figure(figure))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
