"""Trains SheepRL's DreamerV3 on a DeepMind Control task for a fixed time, and then scores it.

python -m scripts.sheeprl_peer TASK MINUTES OUTPUT_DIRECTORY [HYDRA_OVERRIDE]...

SheepRL needs Python 3.13 or older, so this file imports nothing from EPLS. Run it in an environment
with `sheeprl` and `dm-control`, with MUJOCO_GL=egl. TASK is a name such as walker-walk.
OUTPUT_DIRECTORY must not exist. It gets `episodes.csv`, with the minute and return of each training
episode, and `trials.csv`, with the last checkpoint's returns on seeds 0 to 19.
"""

import contextlib
import csv
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from cv2 import INTER_AREA, resize
from lightning import Fabric
from omegaconf import OmegaConf
from sheeprl.algos.dreamer_v3_5.agent import build_agent
from sheeprl.algos.dreamer_v3_5.utils import test
from sheeprl.envs.dmc import DMCWrapper
from sheeprl.utils.env import make_env
from sheeprl.utils.utils import dotdict

ACTION_REPEAT, TRIAL_COUNT, TRAINING_SEED = 2, 20, 1_000_000
OVERRIDES = [
    "exp=dreamer_v3_5_dmc_walker_walk",
    "algo=dreamer_v3_5_1M",
    # With the paper's batch of 16 x 64 frames, one update takes a core several seconds.
    "algo.per_rank_batch_size=8",
    "algo.per_rank_sequence_length=16",
    "algo.replay_ratio=0.125",
    "algo.total_steps=50000",
    "algo.run_test=False",
    "fabric.accelerator=cpu",
    "fabric.precision=32-true",
    "env.num_envs=2",
    "env.capture_video=False",
    "env.wrapper._target_=scripts.sheeprl_peer.FastRenderingEnv",
    "buffer.size=50000",
    "buffer.checkpoint=False",
    "checkpoint.every=200",
    "checkpoint.keep_last=2",
    f"seed={TRAINING_SEED}",
]


class FastRenderingEnv(DMCWrapper):
    """Renders as cheaply as EPLS does, once per decision, and logs each episode's return."""

    def __init__(self, log_path: str, start_time: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.log_path, self.start_time = Path(log_path), start_time
        model = self.env.physics.model
        model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
        model.mat_reflectance[:] = 0

    def reset(self, **arguments: Any) -> Any:
        self.step_count, self.episode_return = 0, 0.0
        return super().reset(**arguments)

    def step(self, action: Any) -> Any:
        self.step_count += 1
        _, reward, is_terminated, is_truncated, _ = result = super().step(action)
        self.episode_return += float(reward)
        if is_terminated or is_truncated:
            with self.log_path.open("a") as file:
                print((time.time() - self.start_time) / 60, self.episode_return, sep=",", file=file)
        return result

    def render(self, camera_id: int | None = None) -> Any:
        if self.step_count % ACTION_REPEAT == 0:
            image = self.env.physics.render(2 * self._height, 2 * self._width, camera_id=0)
            self.image = resize(image, (self._width, self._height), interpolation=INTER_AREA)
        return self.image


def train_agent(task: str, minutes: float, directory: Path, overrides: list[str]) -> Path:
    """Train until the time limit, and return the path of the last complete checkpoint."""
    domain_name, task_name = task.split("-")
    (directory / "episodes.csv").write_text("minutes,return\n")
    arguments = [
        f"env.wrapper.domain_name={domain_name}",
        f"env.wrapper.task_name={task_name}",
        f"+env.wrapper.log_path='{directory / 'episodes.csv'}'",
        f"+env.wrapper.start_time={time.time()}",
        f"log_root='{directory / 'logs'}'",
    ]
    command = [sys.executable, "-m", "sheeprl", *OVERRIDES, *arguments, *overrides]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, check=True, timeout=60 * minutes)
    return max(filter(is_zipfile, directory.rglob("*.ckpt")), key=lambda path: path.stat().st_mtime)


def score_checkpoint(checkpoint: Path, directory: Path) -> None:
    """Play the evaluation seeds without exploration noise."""
    config = dotdict(
        OmegaConf.to_container(OmegaConf.load(checkpoint.parents[1] / "config.yaml"), resolve=True)
    )
    config.env.wrapper.log_path = str(log_path := directory / "logs" / "trials.csv")
    config.env.num_envs, config.metric.log_level = 1, 0
    fabric, env = Fabric(accelerator="cpu", devices=1), make_env(config, 0, 0)()
    state = fabric.load(checkpoint, weights_only=False)  # written by this run
    *_, player = build_agent(
        fabric,
        env.action_space.shape,
        True,
        config,
        env.observation_space,
        state["world_model"],
        state["actor"],
    )
    for config.seed in range(TRIAL_COUNT):
        test(player, fabric, config, str(directory / "logs"), greedy=True)
    with log_path.open() as log_file, (directory / "trials.csv").open("w") as file:
        rows = [(seed, row[1]) for seed, row in enumerate(csv.reader(log_file))]
        csv.writer(file, lineterminator="\n").writerows([("seed", "return"), *rows])


if __name__ == "__main__":
    (output_directory := Path(sys.argv[3]).resolve()).mkdir(parents=True)
    score_checkpoint(
        train_agent(sys.argv[1], float(sys.argv[2]), output_directory, sys.argv[4:]),
        output_directory,
    )
