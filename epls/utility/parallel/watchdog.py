"""A script that kills a process tree after its stdin reaches EOF. See `process_tree.py`.

It imports nothing from EPLS, so that it starts quickly.
"""

import os
import sys
import time
from contextlib import suppress

import psutil

WATCHDOG_VARIABLE = "EPLS_IS_WATCHDOG"
_EXIT_TIMEOUT_SECONDS = 3


def kill_process_tree(tag: str, root: psutil.Process | None) -> None:
    """Kill the root, let its own watchdogs finish, then kill every other process of the tree."""
    processes = _find_processes(tag, root)
    _kill_processes({process for process in processes if process == root})
    _wait_for_exit({process for process in processes if _has_variable(process, WATCHDOG_VARIABLE)})
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while processes and time.monotonic() < deadline:  # a process may fork before it is killed
        _kill_processes(processes)
        processes = _find_processes(tag, root)


def _find_processes(tag: str, root: psutil.Process | None) -> set[psutil.Process]:
    """Return the processes with the variable `tag` or in the root's session, and their children."""
    candidates = [process for process in psutil.process_iter() if _is_alive(process)]
    processes = {
        process for process in candidates if process == root or _has_variable(process, tag)
    }
    is_pid_reused = root and not root.is_running() and psutil.pid_exists(root.pid)
    if sys.platform != "win32" and root and not is_pid_reused:
        for process in candidates:
            with suppress(OSError):
                if os.getsid(process.pid) == root.pid:
                    processes.add(process)
    for process in list(processes):
        with suppress(psutil.Error):
            processes.update(filter(_is_alive, process.children(recursive=True)))
    return processes - {psutil.Process()}


def _has_variable(process: psutil.Process, name: str) -> bool:
    with suppress(psutil.Error, OSError):
        return name in process.environ()
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _kill_processes(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    _wait_for_exit(processes)


def _wait_for_exit(processes: set[psutil.Process]) -> None:
    """Unlike `psutil.wait_procs`, this does not wait for a zombie's parent to reap it."""
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)


if __name__ == "__main__":
    root_process = None
    for pid_text in sys.stdin:  # blocks until EOF, which any exit of the parent causes
        with suppress(psutil.Error):
            root_process = psutil.Process(int(pid_text))
    kill_process_tree(sys.argv[1], root_process)
