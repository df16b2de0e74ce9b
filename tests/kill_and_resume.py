"""Interrupts a pipeline at random times until it completes, checking its files after each signal.

The test suite interrupts each stage once. For 20 times each: python tests/kill_and_resume.py 20
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil
from conftest import format_set_arguments
from safetensors.torch import load_file

from epls.utility.storage.episodes import StoredEpisode

MAIN_SCRIPT = Path(__file__).resolve().parent.parent / "main.py"
WORLD_MODEL_SETTINGS = {
    "data_generator.rollouts": 48,
    "vae_trainer.max_epochs": 6,
    "mdrnn_trainer.max_epochs": 30,
    "iterative_trainer.num_rollouts": 16,
    "iterative_trainer.test_scenario": "planning_forward_test",
    "is_train_policy": True,
    "agent": "planner",
    "policy": {"generations": 12, "validate_every": 6, "validation_trials": 1},
    "policy.controller": {"start_state_count": 1, "dreams": 2, "dream_length": 2},
    "is_ntbea_param_tune": True,
    "ntbea_tuning": {"iterations": 6, "final_trials": 2, "generation_options": [1, 2]},
    "test_suite.scenarios": "planning_forward_test",
    "test_suite.trials": 8,
}
# The text that each stage writes to stderr when it starts, in execution order.
STAGE_MARKERS = [
    "generate_data: ",
    "train_vae: ",
    "train_mdrnn: ",
    "Iteration 0,",
    ": Evolving ",
    "tune: ",
    "planning_tests: ",
]


POLICY_SETTINGS = {"experiment_name": "P", "policy.validation_trials": 2, "test_suite.trials": 2}
POLICY_SETTINGS |= {
    "policy.fixed_cores": 1,
    "test_suite.is_video": False,
    "test_suite.scenarios": [],
}
WARM_START_SETTINGS = {
    "keys": 1,
    "key_generations": 1,
    "rounds": 0,
    "decisions": 1,
    "fitting_steps": 9,
    "trials": 1,
}
LEARNING_SETTINGS = {
    "frames": 4000,
    "envs_per_actor": 8,
    "unroll": 8,
    "validations": 2,
    "max_episode_frames": 20,
}


class Pipeline(NamedTuple):
    preset: str
    settings: dict
    markers: list
    directory: str = "P"


PIPELINES = {
    "world_model": Pipeline("smoke", WORLD_MODEL_SETTINGS, STAGE_MARKERS, "iterative_Smoke"),
    "attention": Pipeline(
        "attention",
        POLICY_SETTINGS
        | {"policy": {"generations": 2, "episodes": 1, "strategy": {"population_size": 4}}}
        | {"policy.validation_trials": 1, "action_repeat": 8}
        | {
            "policy.warm_start": WARM_START_SETTINGS,
            "test_suite.scenarios": "planning_forward_test",
        },
        ["Warm start", ": Evolving "],
    ),
    "population": Pipeline(
        "ftw_flag", POLICY_SETTINGS | {"policy.learning": LEARNING_SETTINGS}, [": Training "]
    ),
    "imitation": Pipeline(
        "boxworld_imitation",
        POLICY_SETTINGS | {"policy.learning": LEARNING_SETTINGS},
        [": Training "],
    ),
}


def start_process(pipeline, directory):
    return subprocess.Popen(
        [
            sys.executable,
            MAIN_SCRIPT,
            "--json",
            "--preset",
            pipeline.preset,
            *format_set_arguments(pipeline.settings),
        ],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell's background job ignores SIGINT, and the child would inherit that disposition.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def run_to_completion(pipeline, directory):
    """Return the weights, frame counts, tuning effects and scores of a completed run."""
    process = start_process(pipeline, directory)
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr.decode()
    result = json.loads(stdout)
    paths = (directory / "runs" / pipeline.directory).glob("*.safetensors")
    weights = {
        (path.name, key): tensor.tolist()
        for path in paths
        for key, tensor in load_file(path).items()
    }
    scores = [entry["returns"] for entry in result["planning_tests"].values()]
    frames = [entry.get("frames") for entry in result.values()]
    assert weights and scores
    return weights, frames, result.get("tune", {}).get("effects"), scores


def interrupt_stage(pipeline, directory, stage_index, delay_seconds, signal_number):
    """Send `signal_number` to a new run, `delay_seconds` after it reaches or passes `stage_index`.

    Return the index of the interrupted stage, or None if the run completed first.
    """
    process, early_stderr = start_process(pipeline, directory), b""
    while find_last_stage_index(pipeline, early_stderr) < stage_index and (
        chunk := process.stderr.read1()
    ):
        early_stderr += chunk
    time.sleep(delay_seconds)
    with contextlib.suppress(ProcessLookupError):
        # Ctrl-C signals the process group; the out-of-memory killer signals one process.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
    _, stderr = process.communicate(timeout=30)
    assert process.returncode in (0, 130 if signal_number == signal.SIGINT else -signal_number), (
        stderr.decode()
    )
    assert signal_number == signal.SIGKILL or b"Traceback" not in stderr, stderr.decode()
    assert_session_exits(process.pid)
    assert_files_are_readable(directory)
    return find_last_stage_index(pipeline, early_stderr + stderr) if process.returncode else None


def find_last_stage_index(pipeline, stderr):
    return max(
        (i for i, marker in enumerate(pipeline.markers) if marker.encode() in stderr), default=-1
    )


def assert_session_exits(session_id):
    def is_alive_in_session(process):
        with contextlib.suppress(OSError, psutil.Error):
            return os.getsid(process.pid) == session_id and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while any(map(is_alive_in_session, psutil.process_iter())):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def assert_files_are_readable(directory):
    readers = {
        "npz": lambda path: StoredEpisode.open(path).load(),
        "safetensors": load_file,
        "json": lambda path: json.loads(path.read_bytes()),
    }
    for suffix, read in readers.items():
        for path in directory.rglob(f"*.{suffix}"):
            read(path)


def run_interruption_trials(pipeline, directory, interruptions_per_stage, max_delay_seconds):
    """Interrupt each stage `interruptions_per_stage` times, and return the counts by marker.

    Uses several runs if necessary. Each must end with the results of an uninterrupted run.
    """
    (directory / "uninterrupted").mkdir()
    expected, rng, interruption_counts = (
        run_to_completion(pipeline, directory / "uninterrupted"),
        random.Random(0),
        Counter(),
    )
    for run_index in range(2 * interruptions_per_stage + 2):
        (run_directory := directory / str(run_index)).mkdir()
        for stage_index, marker in enumerate(pipeline.markers):
            interrupted_index = stage_index
            while (
                interrupted_index == stage_index
                and interruption_counts[marker] < interruptions_per_stage
            ):
                signal_number = (signal.SIGINT, signal.SIGKILL)[interruption_counts.total() % 2]
                interrupted_index = interrupt_stage(
                    pipeline,
                    run_directory,
                    stage_index,
                    rng.uniform(0, max_delay_seconds),
                    signal_number,
                )
                interruption_counts.update(
                    [] if interrupted_index is None else [pipeline.markers[interrupted_index]]
                )
            if interrupted_index is None:
                break
        assert run_to_completion(pipeline, run_directory) == expected
        if (
            min(interruption_counts[marker] for marker in pipeline.markers)
            >= interruptions_per_stage
        ):
            break
    return interruption_counts


if __name__ == "__main__":
    for pipeline in PIPELINES.values():
        with tempfile.TemporaryDirectory() as temporary_directory:
            print(
                dict(
                    run_interruption_trials(
                        pipeline, Path(temporary_directory), int(sys.argv[1]), max_delay_seconds=2.0
                    )
                )
            )
