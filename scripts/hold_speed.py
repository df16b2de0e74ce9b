"""Has the pretrained CarRacing driver hold a speed, in the simulator, with no retraining.

python -m scripts.hold_speed SPEED [TRACKS] [FIRST_SEED]

The car's top speed is 100. The first 100 frames, in which it accelerates, are not measured.
"""

import sys
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.experiments.deployment.loading import find_agent
from epls.experiments.factories import build_agent

SKIPPED_FRAMES, BATCH_SIZE = 100, 10
OBJECTIVE = (
    "-2 * abs(info['speed'] - {0}) - abs(info['progress'] - {0})"
    " - max(info['off_road'], 0) - 0.5 * max(info['edge'], 0) - 0.5 * max(info['slide'], 0)"
)


def record_car(rows: list[list[tuple[float, bool]]], index: int, runner: EpisodeRunner) -> None:
    """Append the car's true speed, and whether any wheel is on the grass."""
    simulator: Any = runner.env.unwrapped
    if runner.frames_played > SKIPPED_FRAMES:
        is_off_road = any(not wheel.tiles for wheel in simulator.car.wheels)
        rows[index].append((simulator.car.hull.linearVelocity.length, is_off_road))


def main(speed: int, track_count: int = 100, first_seed: int = 0) -> None:
    config, model, _ = find_agent(None, {"planning.objective": OBJECTIVE.format(speed / 100)})
    agent, settings = build_agent(config, model), RolloutSettings(config.scenarios[0])
    tracks = []
    for seeds in batched(range(first_seed, first_seed + track_count), BATCH_SIZE, strict=False):
        rows: list[list[tuple[float, bool]]] = [[] for _ in seeds]
        play_episodes(agent.game, agent, seeds, settings, on_decision=partial(record_car, rows))
        tracks += [np.array(track_rows) for track_rows in rows]
    speeds, is_off_road = np.concatenate(tracks).T
    means = [track[:, 0].mean() for track in tracks]
    print(
        f"Speed {speed}: track means {np.mean(means):.1f} +/- {np.std(means, ddof=1):.1f}, from "
        f"{min(means):.1f} to {max(means):.1f}; {np.mean(abs(speeds / speed - 1) < 0.1):.1%} of "
        f"decisions within 10%; a wheel on the grass in {is_off_road.mean():.2%}"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
