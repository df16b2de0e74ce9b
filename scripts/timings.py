"""Times every stage and agent through the user interfaces, at a base size and at ten times that.

python -m scripts.timings [start] [stages] [data] [agents] [leaks]

Use an idle machine, after one warm-up run has filled Numba's cache.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import epls
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.experiments.config_loading import build_config
from epls.experiments.factories import build_game
from epls.utility.config.sources import read_layer
from epls.utility.storage.text_tables import format_markdown

Settings = dict[str, Any]
MAIN_SCRIPT = Path(__file__).parent.parent / "main.py"
_STUDY = read_layer(MAIN_SCRIPT.with_name("docs") / "studies" / "agents.json")["study"]
GAME_BY_AGENT = {name: overrides["game"] for name, overrides in _STUDY["variants"].items()}
NO_TESTS_OR_VIDEO = {"test_suite.is_run_planning_tests": False, "test_suite.is_video": False}
SHORT_SCENARIO = {"test_suite.scenarios": "planning_forward_test", "visualization.is_render": False}
NEW_EXPERIMENT = {"experiment_name": "Mine"}
POLICY_TRAINING = {
    "is_train_policy": True,
    "policy.validation_trials": 2,
    "policy.target_score": None,
}
SINGLE_ITERATION = {"num_iterations": 1, "max_epochs": 1, "vae_epochs": 1, "test_trials": 2}


def build_evolution_settings(name: str, generations: int, **overrides: Any) -> Settings:
    return (
        POLICY_TRAINING | {"experiment_name": name, "policy.generations": generations} | overrides
    )


def build_learning_settings(game: str, frames: int) -> Settings:
    learning_settings = {"frames": frames, "validations": 1}
    return POLICY_TRAINING | {"game": f"epls/{game}-v0", "policy.learning": learning_settings}


STAGES: dict[str, Callable[[int], Settings]] = {
    "Collecting 100 episodes": lambda scale: (
        NEW_EXPERIMENT | {"is_generate_data": True, "data_generator.rollouts": 100 * scale}
    ),
    "The VAE, one epoch on those": lambda scale: (
        NEW_EXPERIMENT | {"is_train_vae": True, "vae_trainer.max_epochs": 1}
    ),
    "The MDRNN, likewise": lambda scale: (
        NEW_EXPERIMENT | {"is_train_mdrnn": True, "mdrnn_trainer.max_epochs": 1}
    ),
    "An iteration of 16 episodes": lambda scale: {
        "is_iterative_train_mdrnn": True,
        "iterative_trainer": SINGLE_ITERATION | {"num_rollouts": 16 * scale},
    },
    "NTBEA, 2 short evaluations": lambda scale: (
        SHORT_SCENARIO
        | {
            "is_ntbea_param_tune": True,
            "ntbea_tuning": {
                "iterations": 2 * scale,
                "final_trials": 2,
                "generation_options": [1, 5],
            },
        }
    ),
    "Comparing planners, 1 short trial": lambda scale: (
        SHORT_SCENARIO
        | {
            "is_compare_planners": True,
            "test_suite.trials": scale,
            "planner_comparison.budgets": [400],
        }
    ),
    "Scoring 4 short trials": lambda scale: (
        SHORT_SCENARIO | {"test_suite": {"is_run_planning_tests": True, "trials": 4 * scale}}
    ),
    "Replaying those": lambda scale: (
        SHORT_SCENARIO | {"test_suite.is_reload_planning_session": True}
    ),
    "Playing 1 short episode, to video": lambda scale: (
        SHORT_SCENARIO | {"is_play": True, "play.episodes": scale}
    ),
    "An MLP, 30 generations": lambda scale: build_evolution_settings(
        "Mlp", 30 * scale, game="epls/SwingUp-v0"
    ),
    "A controller, 4 generations": lambda scale: build_evolution_settings("Linear", 4 * scale),
    "An AttentionAgent, 2 generations": lambda scale: build_evolution_settings(
        "Eye", 2 * scale, policy={"kind": "attention"}
    ),
    "FTW, 65,536 frames of PongDuel": lambda scale: build_learning_settings(
        "PongDuel", 65_536 * scale
    ),
    "2-simplicial, 8,192 frames": lambda scale: (
        build_learning_settings("BridgeBoxWorld", 8192 * scale)
        | {"policy.learning.envs_per_actor": 64, "policy.learning.batch_size": 16}
    ),
}


def build_study_settings(scale: int) -> Settings:
    study = {"name": "Study", "seeds": list(range(2 * scale))}
    settings = build_evolution_settings("Mlp", 2, game="epls/SwingUp-v0", study=study)
    return settings | {"test_suite.is_run_planning_tests": True}


LOGS = NEW_EXPERIMENT | {"game": "none"}
DATA_STAGES: dict[str, Callable[[int], Settings]] = {
    "Importing 20,000 logged steps, and one VAE epoch": lambda scale: (
        LOGS | {"dataset": "logs", "is_train_vae": True, "vae_trainer.max_epochs": 1}
    ),
    "The MDRNN, one epoch on those": lambda scale: (
        LOGS | {"dataset": "logs", "is_train_mdrnn": True, "mdrnn_trainer.max_epochs": 1}
    ),
    "Exporting those to Minari": lambda scale: LOGS | {"is_export_minari": True},
    "A study of 2 short runs": build_study_settings,
    "The same again, which only summarises": build_study_settings,
}


def write_logs(directory: Path, scale: int) -> None:
    """Write 20 random walks of 1,000 steps per unit of `scale`, as .npz episodes."""
    (directory := directory / "logs").mkdir()
    for seed in range(20 * scale):
        actions = np.random.default_rng(seed).uniform(-1, 1, (1001, 6))
        observations = actions.cumsum(axis=0)
        arrays = {"actions": actions[1:], "rewards": -abs(observations[1:, 0])}
        np.savez(directory / f"{seed}.npz", observations=observations, allow_pickle=False, **arrays)


def start_process(directory: str, settings: Settings, *arguments: str) -> psutil.Popen:
    assignments = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    command = [sys.executable, str(MAIN_SCRIPT), *assignments, *arguments]
    return psutil.Popen(
        command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def measure_command(
    directory: str, settings: Settings, *arguments: str, expected_status: int = 0
) -> tuple[float, float]:
    """Run main.py. Return its wall time in seconds, and the peak RSS of any one process in GB."""
    start_time, process, peak_bytes = (
        time.monotonic(),
        start_process(directory, settings, *arguments),
        0,
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak_bytes = max(
                peak_bytes,
                *(
                    running_process.memory_info().rss
                    for running_process in (process, *process.children())
                ),
            )
        time.sleep(0.02)
    if process.returncode != expected_status:
        raise SystemExit(
            f"Exit status {process.returncode}, expected {expected_status}: {settings}"
        )
    return time.monotonic() - start_time, peak_bytes / 1e9


def time_startup() -> Iterator[list[str]]:
    """Yield table rows of the latency to `--help`, a config error and the first played frame."""
    yield ["From the command line", "Seconds"]
    with tempfile.TemporaryDirectory() as directory:
        yield ["`--help`", f"{measure_command(directory, {}, '--help')[0]:.2f}"]
        yield [
            "A misspelt key",
            f"{measure_command(directory, {'sede': 1}, expected_status=2)[0]:.2f}",
        ]
        play_settings = (
            NO_TESTS_OR_VIDEO | SHORT_SCENARIO | {"is_play": True, "play.screenshot_every": 1}
        )
        start_time, process = time.monotonic(), start_process(directory, play_settings)
        while process.poll() is None and not any(Path(directory).rglob("seed_*.png")):
            time.sleep(0.02)
        yield ["The first frame of play", f"{time.monotonic() - start_time:.2f}"]
        process.wait()


def time_stages(
    stages: Mapping[str, Callable[[int], Settings]],
    prepare_directory: Callable[[Path, int], None] = lambda directory, scale: None,
) -> Iterator[list[str]]:
    """Yield table rows of each stage's wall time and peak memory, at scales 1 and 10."""
    yield ["Stage", "Seconds", "At ten times", "Peak GB", "At ten times"]
    with (
        tempfile.TemporaryDirectory() as small_directory,
        tempfile.TemporaryDirectory() as large_directory,
    ):
        prepare_directory(Path(small_directory), 1)
        prepare_directory(Path(large_directory), 10)
        for name, settings in stages.items():
            small_result, large_result = (
                measure_command(small_directory, NO_TESTS_OR_VIDEO | dict(settings(1))),
                measure_command(large_directory, NO_TESTS_OR_VIDEO | dict(settings(10))),
            )
            yield [
                name,
                f"{small_result[0]:.1f}",
                f"{large_result[0]:.1f}",
                f"{small_result[1]:.2f}",
                f"{large_result[1]:.2f}",
            ]


def time_agents() -> Iterator[list[str]]:
    """Yield table rows of each pretrained agent's evaluation time and `act` time."""
    yield ["Agent", "Scoring 2 trials, s", "20", "`act` over 100 frames, ms", "1,000"]
    with tempfile.TemporaryDirectory() as directory:
        for name, game in GAME_BY_AGENT.items():
            settings: dict[str, Any] = {
                "game": game,
                "experiment_name": name,
                "test_suite.is_video": False,
            }
            settings |= {"test_suite.is_stock_environment": False, "test_suite.scenarios": []}
            durations = [
                measure_command(directory, settings | {"test_suite.trials": count})[0]
                for count in (2, 20)
            ]
            agent, env = epls.load_agent(name), epls.make_env(game)
            observation = env.reset(seed=0)[0]
            env.close()
            agent.act(observation)
            for frame_count in (100, 1000):
                start_time = time.perf_counter()
                for _ in range(frame_count):
                    agent.act(observation)
                durations.append(1000 * (time.perf_counter() - start_time))
            yield [f"`{name}`", *(f"{duration:,.1f}" for duration in durations)]


def measure_memory_leaks() -> Iterator[list[str]]:
    """Yield table rows of each game's RSS growth over 500 resets, after 20 warm-up resets."""
    yield ["Game", "MB gained over 500 episodes' resets"]
    for name in dict.fromkeys(GAME_BY_AGENT.values()):
        config, rss_bytes = build_config({"game": name}), []
        game, rollout_settings = build_game(config, 1), RolloutSettings(config.scenarios[0])
        for reset_count in (20, 500):
            for seed in range(reset_count):
                with EpisodeRunner(game, seed, rollout_settings):
                    pass
            rss_bytes.append(psutil.Process().memory_info().rss)
        yield [f"`{name}`", f"{(rss_bytes[1] - rss_bytes[0]) / 1e6:.1f}"]


if __name__ == "__main__":
    parts: dict[str, Callable[[], Iterator[list[str]]]] = {
        "start": time_startup,
        "stages": lambda: time_stages(STAGES),
        "data": lambda: time_stages(DATA_STAGES, write_logs),
        "agents": time_agents,
        "leaks": measure_memory_leaks,
    }
    for part_name in sys.argv[1:] or parts:
        print(format_markdown(list(parts[part_name]())), flush=True)
