"""Jobs that test_cluster.py submits to its local two-node Ray cluster."""

import os
import time
from pathlib import Path

import psutil

from epls.utility.runtime.errors import InputError


def inspect_node(directory):
    """Return whether this is the second node, and whether it sees any file in `directory`."""
    time.sleep(0.5)
    return "IS_SECOND_NODE" in os.environ, any(Path(directory).iterdir())


def crash_worker(job):
    """Exit the worker on the first `crash_count` attempts, which are counted in `marker_path`."""
    marker_path, crash_count = job
    with marker_path.open("a") as file:
        file.write("x")
    if len(marker_path.read_text()) <= crash_count:
        os._exit(1)
    return "survived"


def raise_input_error(_):
    raise InputError("Invalid input.")


def kill_second_node(marker_path):
    if "IS_SECOND_NODE" in os.environ:
        marker_path.touch()
        next(process for process in psutil.Process().parents() if process.name() == "raylet").kill()
        time.sleep(60)
    time.sleep(0.5)
    return "done"
