"""Maps jobs over a Ray cluster. Jobs and results are serialized, so no shared disk is needed."""

import itertools
import logging
import pickle
import socket
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from epls.utility.config.user_code import import_user_module
from epls.utility.parallel.replies import create_reply, read_reply
from epls.utility.parallel.settings import ClusterSettings
from epls.utility.parallel.workers import MAX_ATTEMPTS, Workers, run_pickled_job
from epls.utility.runtime.errors import InputError, RunError, preserve_signal_handlers
from epls.utility.runtime.libraries import explain_missing_library
from epls.utility.runtime.versions import get_versions

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 5
_POLL_TIMEOUT_SECONDS = 2


def create_workers(settings: ClusterSettings, modules: Sequence[str]) -> Workers:
    """Return a Ray-backed pool if `settings.address` is set, else a local process pool."""
    return RayWorkers(settings.address, modules) if settings.address else Workers()


class RayWorkers(Workers):
    """Runs jobs as Ray tasks, and uploads the user `modules` that are not installed packages."""

    def __init__(self, address: str, modules: Sequence[str]) -> None:
        super().__init__()
        with explain_missing_library("cluster.address"):
            import ray
        self._ray = ray
        host, _, port = address.partition(":")
        try:
            # Fail fast: ray.init retries an unreachable address for minutes.
            socket.create_connection((host, port), _CONNECT_TIMEOUT_SECONDS).close()
            module_paths = _find_uninstalled_modules(modules)
            runtime_env = {"py_modules": module_paths} if module_paths else None
            with preserve_signal_handlers():  # Ray's SIGTERM handler calls sys.exit
                ray.init(
                    address,
                    runtime_env=runtime_env,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"Cannot join a Ray cluster at {address}: {error}") from error
        self._task = ray.remote(num_cpus=1, max_retries=MAX_ATTEMPTS - 1)(_run_remote_job)
        self._versions = _get_required_versions()
        logger.info(f"Joined the Ray cluster at {address}, with {self._count_cores()} cores.")

    def __exit__(self, *_: object) -> None:
        self._ray.shutdown()

    def _count_cores(self) -> int:
        return int(self._ray.cluster_resources().get("CPU", 0))

    def map[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], cores: int | None
    ) -> Iterator[Result]:
        ray, pending_jobs = self._ray, iter(jobs)
        function_ref = ray.put(cloudpickle.dumps(function))
        running_tasks: list[Any] = []
        try:
            while True:
                # By default, submit more tasks than there are cores, so the cluster can scale up.
                free_slots = (cores or 2 * self._count_cores() + 2) - len(running_tasks)
                for job in itertools.islice(pending_jobs, max(free_slots, 0)):
                    running_tasks.append(
                        self._task.remote(self._versions, function_ref, pickle.dumps(job))
                    )
                if not running_tasks:
                    return
                finished_tasks, running_tasks = ray.wait(
                    running_tasks, timeout=_POLL_TIMEOUT_SECONDS
                )
                yield from map(read_reply, ray.get(finished_tasks))
        except ray.exceptions.RayError as error:
            raise RunError(
                f"A job failed on the cluster (up to {MAX_ATTEMPTS} attempts per job). "
                f"Check that every node has EPLS and enough memory. Ray error: {error}"
            ) from error
        finally:
            for task in running_tasks:
                ray.cancel(task)


def _find_uninstalled_modules(modules: Sequence[str]) -> list[str]:
    """Return the paths of user modules outside site-packages, which the nodes must be sent."""
    paths = []
    for name in modules:
        top_module = import_user_module(import_user_module(name).__name__.partition(".")[0])
        path = Path(
            next(iter(getattr(top_module, "__path__", ())), None) or top_module.__file__ or ""
        )
        if not {"site-packages", "dist-packages"} & set(path.parts):
            paths.append(str(path))
    return list(dict.fromkeys(paths))


@cache
def _get_required_versions() -> dict[str, str]:
    """Return the EPLS and library versions that must match between the driver and every node."""
    versions = {
        name: version
        for name, version in get_versions().items()
        if name not in ("python", "system")
    }
    # Drop local version labels such as +cpu, to accept any build of torch.
    return {name: version.partition("+")[0] for name, version in versions.items()}


def _check_versions(expected: dict[str, str]) -> None:
    if (actual := _get_required_versions()) != expected:
        mismatches = ", ".join(
            f"{name} {actual.get(name)}, not {version}"
            for name, version in expected.items()
            if actual.get(name) != version
        )
        raise InputError(f"The node {socket.gethostname()} has {mismatches}.")


def _run_remote_job(expected: dict[str, str], function: bytes, job: bytes) -> bytes:
    """Run a pickled job on a node, or return an error if its versions differ from `expected`."""
    if _get_required_versions() != expected:
        return create_reply(lambda: _check_versions(expected))
    return run_pickled_job(function, job)
