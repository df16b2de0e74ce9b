"""After any history of runs, a result is a fresh run's, a recorded continuation or a refusal."""

import itertools
import json
import random
import shutil
from pathlib import Path
from typing import Literal, get_args, get_origin

import corridor
import pytest
from conftest import read_files

from epls.experiments.config import build_config_type
from epls.experiments.config_loading import build_config
from epls.utility.config.layers import list_fields
from epls.utility.config.settings import Hashing
from epls.utility.storage import files

FIELDS = dict(list_fields(build_config_type()))
# These select other work, or other hardware, rather than change this work.
FIXED_KEYS = ("is_", "test_suite.is_re", "test_suite.is_run", "cluster", "agent", "policy.kind")


def test_every_setting_declares_whether_it_affects_results():
    undeclared_keys = [
        key
        for key, field in FIELDS.items()
        if not set(Hashing).intersection(map(get_hashing, field.metadata))
    ]
    assert undeclared_keys == []


def get_hashing(item):
    return item if isinstance(item, Hashing) else None


def change_value(key, value, rng):
    """Return another value of a similar size, or None if the key's type offers none."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + rng.choice([-1, 1]) if value > 2 else value + 1
    if isinstance(value, float):
        return value / 2 or 0.1
    if get_origin(annotation := FIELDS[key].annotation) is Literal:
        return rng.choice([choice for choice in get_args(annotation) if choice != value])
    return None


def change_setting(settings, blocks, rng):
    """Change one key of the schema: usually in `blocks`, where it is most likely to matter."""
    values, blocks = (
        build_config(corridor.SETTINGS | corridor.TRAIN),
        blocks if rng.random() < 0.8 else ("",),
    )
    keys = [
        key
        for key in FIELDS
        if key.startswith(blocks) and not key.startswith(FIXED_KEYS) and "cores" not in key
    ]
    while True:
        key = rng.choice(keys)
        if (value := change_value(key, settings.get(key, values.get_value(key)), rng)) is not None:
            return settings | {key: value}


def run_interrupted(command, monkeypatch, settings, write_count):
    """Imitate Ctrl-C just before the run's write with this number."""
    counter, fsync = itertools.count(), files.os.fsync

    def interrupt_write(descriptor):
        if next(counter) == write_count:
            raise KeyboardInterrupt
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", interrupt_write)
        assert command.get_exit_status(settings) in (0, 2, 130)


def summarize_result(output):
    (score,) = json.loads(output)["planning_tests"].values()
    return score["model"]["identity"], score["returns"], score["model"]["continuations"]


MODEL_BLOCKS = (
    *(
        "seed",
        "latent_size",
        "action_repeat",
        "data_generator",
        "real_environment.observation",
        "vae",
    ),
    *("mdrnn", "iterative_trainer", "exploration", "planning.rolling_horizon"),
)
POLICY_BLOCKS = (
    "seed",
    "action_repeat",
    "policy.gen",
    "policy.val",
    "policy.strategy",
    "policy.mlp",
)


def check_history(command, monkeypatch, seed):
    rng, is_policy = random.Random(seed), seed % 4 == 3
    flags = {"is_train_policy": True} if is_policy else corridor.TRAIN | corridor.ITERATE
    settings, history = corridor.SETTINGS | flags, []
    actions = ["change"] * 4 + ["edit", "copy", "delete", "evaluate"]
    for action in rng.choices(actions, k=3):
        run_interrupted(command, monkeypatch, settings, rng.choice([rng.randrange(36), None]))
        name = settings["experiment_name"]
        if action == "change":
            settings = change_setting(settings, POLICY_BLOCKS if is_policy else MODEL_BLOCKS, rng)
        elif action == "edit":
            attribute = rng.choice(["REWARD_SCALE", "BRIGHTNESS"])
            monkeypatch.setattr(corridor, attribute, getattr(corridor, attribute) * 0.5)
        elif action == "copy":
            for directory in list(Path("runs").glob(f"*{name}")):
                shutil.copytree(directory, f"{directory}c")
            settings |= {"experiment_name": f"{name}c"}
        elif action == "delete":
            directories = sorted(
                [*Path("runs").glob(f"*{name}"), *Path("runs").glob(f"*{name}/*/")]
            )
            shutil.rmtree(rng.choice(directories or ["runs"]), ignore_errors=True)
        else:
            assert command.get_exit_status(settings | dict.fromkeys(flags, False)) in (0, 2)
        history.append(
            (
                action,
                {
                    key: value
                    for key, value in settings.items()
                    if corridor.SETTINGS.get(key) != value
                },
            )
        )

    files_before = read_files("runs")
    if command.get_exit_status(settings) == 2:
        assert read_files("runs") == files_before, history
        assert command.get_exit_status(settings | {"runs_dir": "fresh"}) == 2, history
        return
    result, messages = summarize_result(command.stdout), command.stderr
    assert command.get_exit_status(settings | {"runs_dir": "fresh"}) == 0, command.stderr
    if result != summarize_result(command.stdout):
        assert result[2], (history, messages)


@pytest.mark.parametrize("seed", range(12))
def test_history_ends_as_fresh_run_or_recorded_continuation_or_refusal(
    command, run_corridor, monkeypatch, seed
):
    check_history(command, monkeypatch, seed)
