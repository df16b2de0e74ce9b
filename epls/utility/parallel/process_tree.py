"""Ensures that the processes of a run do not outlive it, even if it receives SIGKILL."""

import multiprocessing
import multiprocessing.util
import os
import signal
import subprocess
import sys
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from pathlib import Path

from epls.utility.parallel import watchdog
from epls.utility.runtime.errors import STOP_SIGNALS

_watchdogs: weakref.WeakSet[subprocess.Popen[bytes]] = weakref.WeakSet()


class ProcessTree:
    """The processes that inherit the environment `variables`, and all their descendants.

    A watchdog process kills them when `kill` is called or this process exits. The variable
    identifies a process that has lost its parent or started its own session.
    """

    def __init__(self) -> None:
        tag = f"EPLS_PROCESS_TREE_{uuid.uuid4().hex.upper()}"
        self.variables = {tag: "1"}
        self._watchdog = start_watchdog(Path(watchdog.__file__), tag)

    def set_root(self, pid: int) -> None:
        """Include the session that `pid` leads, whose members may have cleared their variables."""
        assert self._watchdog.stdin is not None
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(f"{pid}\n".encode())

    def kill(self) -> None:
        """Kill the processes and wait until they have exited."""
        self._watchdog.communicate()


def kill_children_at_exit() -> None:
    """Kill every process that this one starts from now on, when this one exits in any way."""
    start_resource_tracker()  # outside the tree, since it frees the killed processes' semaphores
    process_tree = ProcessTree()
    os.environ.update(process_tree.variables)

    def kill_children() -> None:
        for child in multiprocessing.active_children():
            child.kill()
        process_tree.kill()

    # Runs after `atexit` handlers and pool finalizers, before multiprocessing joins its children.
    multiprocessing.util.Finalize(None, kill_children, exitpriority=0)


def start_watchdog(script_path: Path, argument: str) -> subprocess.Popen[bytes]:
    """Start a Python script whose stdin reaches EOF when this process exits or closes the pipe."""
    with block_interrupts():  # inherited: a scheduler may send SIGTERM to every process of a job
        process = subprocess.Popen(
            [sys.executable, "-P", script_path, argument],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {watchdog.WATCHDOG_VARIABLE: "1"},
            start_new_session=True,  # does not receive signals sent to this process group
        )
        _watchdogs.add(process)
    return process


def _close_watchdog_pipes() -> None:
    """Close a forked child's copies of the pipes, which would delay EOF until the child exits."""
    for process in _watchdogs:
        assert process.stdin is not None
        process.stdin.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_watchdog_pipes)


def start_resource_tracker() -> None:
    """Start multiprocessing's tracker, without its warning about killed processes' semaphores."""
    if sys.platform != "win32":
        with set_environment_variables({"PYTHONWARNINGS": "ignore:resource_tracker"}):
            resource_tracker.ensure_running()


@contextmanager
def set_environment_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` for the processes that start inside the block."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)


@contextmanager
def block_interrupts() -> Iterator[None]:
    """Block SIGINT and SIGTERM in this thread and the processes it starts, except on Windows."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
