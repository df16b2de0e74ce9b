"""Jobs that start processes, raise unusual exceptions or print natively."""

import atexit
import ctypes
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from epls.utility.runtime.errors import InputError, RunError

SLEEP_COMMAND = ["/bin/sleep", "120"]


def start_children():
    """Start children that are never stopped, in each common way, and return their process ids."""
    pool = multiprocessing.get_context("spawn").Pool(1)
    atexit.register(lambda: pool)  # keeps a reference
    process = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(120,))
    process.start()
    orphan_pid = subprocess.check_output(
        ["/bin/sh", "-c", "/bin/sleep 120 >/dev/null & echo $!"], start_new_session=True
    )
    return [pool.apply(os.getpid), process.pid, int(orphan_pid)]


def start_worker_children(directory):
    """Write the process ids of this worker and its children to a file in `directory`."""
    forked_process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(120,))
    forked_process.start()
    pids = [os.getpid(), forked_process.pid, *start_children()]
    pids.append(subprocess.Popen(SLEEP_COMMAND, env={}).pid)
    write_pids(directory, pids)


def write_pids(directory, pids):
    path = Path(directory, str(os.getpid()))
    path.write_text(" ".join(map(str, pids)))
    path.rename(path.with_suffix(".pids"))


def start_children_and_block(directory):
    start_worker_children(directory)
    ctypes.PyDLL(None).sleep(120)  # holds the GIL


def start_children_and_crash_once(directory):
    if directory is not None and not any(directory.iterdir()):
        start_worker_children(directory)
        os._exit(1)


def print_natively(_):
    libc = ctypes.CDLL(None)
    libc.printf(b"buffered by C\n")
    print("buffered by Python", file=sys.__stdout__)
    atexit.register(os.write, 1, b"written at exit\n")
    atexit.register(libc.printf, b"buffered at exit\n")


class TwoArgumentError(Exception):
    def __init__(self, joint, reason):
        super().__init__(f"{joint} {reason}")


class PrefixingError(Exception):
    def __init__(self, reason):
        super().__init__(f"elbow {reason}")


@dataclass(frozen=True)
class FrozenError(Exception):
    reason: str


class TwoArgumentInputError(TwoArgumentError, InputError):
    pass


class TwoArgumentRunError(TwoArgumentError, RunError):
    pass


def create_error_with_lock():
    error = ValueError("elbow jammed")
    error.lock = threading.Lock()
    return error


ERROR_FACTORIES = {
    "ordinary": lambda: ValueError("elbow jammed"),
    "two_arguments": lambda: TwoArgumentError("elbow", "jammed"),
    "prefixing": lambda: PrefixingError("jammed"),
    "frozen": lambda: FrozenError("elbow jammed"),
    "lock": create_error_with_lock,
    "exit": lambda: SystemExit("elbow jammed"),
    "base": lambda: BaseException("elbow jammed"),
    "input": lambda: TwoArgumentInputError("elbow", "jammed"),
    "run": lambda: TwoArgumentRunError("elbow", "jammed"),
}


def raise_named_error(name):
    raise ERROR_FACTORIES[name]()
