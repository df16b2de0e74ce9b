"""A process pool that maps jobs over CPU cores, and retries a job whose worker dies."""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from types import ModuleType
from typing import Any, Self

import cloudpickle

from epls.utility.parallel.cores import count_usable_cores, get_thread_limit
from epls.utility.parallel.process_tree import (
    ProcessTree,
    block_interrupts,
    set_environment_variables,
    start_resource_tracker,
)
from epls.utility.parallel.replies import create_reply, read_reply
from epls.utility.runtime.errors import STOP_SIGNALS, RunError

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
_JOIN_TIMEOUT_SECONDS = 3
_POLL_TIMEOUT_SECONDS = 1
_SIGTERM_DELAY_SECONDS = 0.2


class Workers:
    """A pool of spawned processes, reused between calls because importing torch takes seconds.

    Each worker has its own pipe. The standard library's pools share one, and deadlock if a worker
    is killed while writing to it.
    """

    def __init__(self, max_cores: int | None = None) -> None:
        self._max_cores = max_cores
        self._idle: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:  # stops every worker, even if the wait is interrupted
            workers, self._idle = self._idle, []
            for worker in workers:
                stack.callback(worker.stop)
                worker.pipe.close()  # the worker exits on EOF, and closes its cached environments
            deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
            for worker in workers:
                worker.process.join(max(deadline - time.monotonic(), 0))

    def map[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], cores: int | None
    ) -> Iterator[Result]:
        """Yield `function(job)` for each job, in completion order. `cores=None` uses all cores.

        With one core or one job, it runs in the calling process.
        """
        worker_count = min(cores or count_usable_cores(), len(jobs), self._max_cores or len(jobs))
        if worker_count <= 1:
            yield from map(function, jobs)
            return
        pickled_function = cloudpickle.dumps(function)  # it may hold a notebook's classes
        pending_jobs = deque((job, MAX_ATTEMPTS) for job in jobs)
        busy_workers: dict[Any, tuple[_Worker, Job, int]] = {}
        try:
            while pending_jobs or busy_workers:
                while len(self._idle) < min(len(pending_jobs), worker_count - len(busy_workers)):
                    self._idle.append(_Worker())
                # The same job gets the same worker where possible, which may have cached its data.
                self._idle.sort(key=lambda worker: -(worker.process.pid or 0))
                while pending_jobs and len(busy_workers) < worker_count:
                    worker, (job, attempts_left) = self._idle.pop(), pending_jobs.popleft()
                    busy_workers[worker.pipe] = worker, job, attempts_left
                    with suppress(OSError):  # a dead worker is detected when its pipe is read
                        worker.pipe.send((pickled_function, pickle.dumps(job)))
                pipe = _wait_for_worker([entry[0] for entry in busy_workers.values()]).pipe
                worker, job, attempts_left = busy_workers[pipe]
                if (reply := worker.receive_reply()) is None:
                    _report_worker_exit(busy_workers.pop(pipe)[0].stop(), attempts_left - 1)
                    pending_jobs.appendleft((job, attempts_left - 1))
                    continue
                self._idle.append(busy_workers.pop(pipe)[0])
                yield read_reply(reply)
        finally:
            with ExitStack() as stack:
                for worker, _, _ in busy_workers.values():
                    stack.callback(worker.stop)


def _wait_for_worker(workers: Sequence[_Worker]) -> _Worker:
    """Return a worker that has replied or died. Its forked child may keep its pipe open."""
    while True:
        ready_pipes = wait([worker.pipe for worker in workers], _POLL_TIMEOUT_SECONDS)
        for worker in workers:
            if worker.pipe in ready_pipes or not worker.process.is_alive():
                return worker


def _report_worker_exit(exit_code: int | None, attempts_left: int) -> None:
    """Log a worker's unexpected exit, or raise `RunError` if its job has no attempts left."""
    if exit_code == -signal.SIGTERM:
        time.sleep(_SIGTERM_DELAY_SECONDS)  # a scheduler signals this process too, in any order
    if not attempts_left:
        raise RunError(
            f"Workers died {MAX_ATTEMPTS} times on one job; the last exit code was {exit_code}. "
            "If memory ran out, use fewer cores."
        )
    logger.warning(f"A worker died with exit code {exit_code}. Its job will be retried.")


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep a spawned process from running the caller's script, which may lack a main guard."""
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        # Not daemonic, since multiprocessing forbids a daemonic process to have children.
        self.process = context.Process(target=_run_worker_loop, args=(child_pipe,), daemon=False)
        start_resource_tracker()  # starting it inside `block_interrupts` would unblock the signals
        self._process_tree = ProcessTree()
        variables = dict(self._process_tree.variables)
        if thread_limit := get_thread_limit():
            variables["OMP_NUM_THREADS"] = str(thread_limit)
        # The child inherits the mask, so SIGINT cannot abort its start-up.
        with block_interrupts(), set_environment_variables(variables), _hide_main_module():
            self.process.start()
            assert self.process.pid is not None
            self._process_tree.set_root(self.process.pid)
        child_pipe.close()
        # If the pool is never closed, multiprocessing would wait for the worker at exit.
        self._kill_processes = Finalize(self, self._process_tree.kill, exitpriority=0)

    def receive_reply(self) -> bytes | None:
        """Return the reply that is ready, or None if the process has died."""
        with suppress(EOFError, OSError):
            if self.pipe.poll():
                return self.pipe.recv_bytes()
        return None

    def stop(self) -> int | None:
        """Kill the process and its descendants, and return its exit code."""
        self._kill_processes()
        self.process.kill()
        self.process.join()
        self.pipe.close()
        return self.process.exitcode


def _run_worker_loop(pipe: Connection) -> None:
    # Only the parent handles Ctrl-C. Unlike SIG_IGN, a handler is not inherited across exec.
    signal.signal(signal.SIGINT, lambda *_: None)
    if sys.platform != "win32":
        os.setsid()  # identifies the descendants, and hides the terminal's signals from them
        os.set_inheritable(pipe.fileno(), False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    sys.stdout = sys.stderr
    with suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(run_pickled_job(*pipe.recv()))


_load_function = lru_cache(maxsize=1)(pickle.loads)


def run_pickled_job(function: bytes, job: bytes) -> bytes:
    """Run a pickled job, and return its result or exception for `read_reply`."""
    return create_reply(lambda: _load_function(function)(pickle.loads(job)))
