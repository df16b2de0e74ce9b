import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import process_jobs
import psutil
import pytest

from epls.utility.parallel import cores
from epls.utility.parallel.replies import WorkerError
from epls.utility.parallel.workers import Workers
from epls.utility.runtime import cgroups
from epls.utility.runtime.errors import InputError, RunError, run_with_exit_status

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses POSIX signals and libc")

TESTS_DIRECTORY = Path(__file__).parent
# The real command, with its stages replaced by the statements in argv[1].
COMMAND_SCRIPT = """
import sys
from unittest.mock import Mock
for name in ("epls.stages.study", "epls.experiments.config_loading"):
    sys.modules[name] = Mock(list_presets=list, list_layers=lambda *_: ())
from epls import cli
from epls.utility.parallel.workers import Workers
from process_jobs import *
statements = sys.argv.pop(1)
cli.run_layers = lambda *layers: exec(statements) or {"scores": [1.5, float("nan"), -1e999]}
sys.exit(cli.main())
"""


def start_command(directory, statements):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.Popen(
        [sys.executable, "-c", COMMAND_SCRIPT, statements, "--json"],
        cwd=directory,
        env=variables | {"PYTHONPATH": f"{TESTS_DIRECTORY}:{TESTS_DIRECTORY.parent}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def list_surviving_pids(directory):
    pids = [int(pid) for path in directory.glob("*.pids") for pid in path.read_text().split()]
    assert pids
    surviving_pids = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                surviving_pids.append(pid)
    return surviving_pids


@pytest.mark.parametrize(
    ("signal_number", "exit_status", "expected_stderr"),
    [
        (signal.SIGINT, 130, "Interrupted. Run the same command again to resume.\n"),
        (signal.SIGTERM, 143, "Stopped by SIGTERM. Run the same command again to resume.\n"),
        (signal.SIGKILL, -signal.SIGKILL, ""),
    ],
)
def test_signal_kills_workers_and_their_children(
    tmp_path, signal_number, exit_status, expected_stderr
):
    process = start_command(
        tmp_path,
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with Workers() as workers: list(workers.map(start_children_and_block, '..', 2))",
    )
    while len(list(tmp_path.glob("*.pids"))) < 2:
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    # SIGKILL to the group would also kill the tracker that removes the pools' semaphores.
    (os.kill if signal_number == signal.SIGKILL else os.killpg)(process.pid, signal_number)
    assert process.communicate(timeout=30) == ("", expected_stderr)
    assert process.returncode == exit_status and list_surviving_pids(tmp_path) == []


def test_finished_command_prints_only_standard_json_and_leaves_no_children(tmp_path):
    process = start_command(
        tmp_path,
        "print_natively(0); write_pids('.', start_children())\n"
        "with Workers() as workers: list(workers.map(print_natively, [0, 1], 2))",
    )
    stdout, stderr = process.communicate(timeout=30)
    assert json.loads(stdout) == {"scores": [1.5, None, None]}
    assert all(text in stderr for text in ("by C", "by Python", "written at", "buffered at"))
    assert process.returncode == 0 and list_surviving_pids(tmp_path) == []


def test_crashed_worker_is_retried_and_its_children_are_killed(tmp_path):
    with Workers() as workers:
        results = workers.map(process_jobs.start_children_and_crash_once, [tmp_path, None], 2)
        assert list(results) == [None, None] and list_surviving_pids(tmp_path) == []


def test_worker_exceptions_keep_message_traceback_and_exit_status():
    expected_types = {"ordinary": ValueError, "input": InputError, "run": RunError}
    with Workers() as workers:
        for name in process_jobs.ERROR_FACTORIES:
            with pytest.raises(expected_types.get(name, WorkerError)) as error_info:
                list(workers.map(process_jobs.raise_named_error, [name] * 2, 2))
            message = str(error_info.value)
            assert message.endswith("elbow jammed") and message.count("elbow") == 1
            assert "in raise_named_error" in error_info.value.__notes__[0]


def test_sys_exit_in_main_process_is_not_reported_as_success():
    with pytest.raises(RuntimeError, match=r"sys.exit\(0\)"):
        run_with_exit_status(lambda: sys.exit(0))


def test_discarded_sigterm_is_repeated_and_second_one_does_not_abort_cleanup():
    completed_steps = []

    def discard_first_request():
        with suppress(BaseException):
            signal.raise_signal(signal.SIGTERM)
        try:
            for _ in range(1000):
                time.sleep(0.01)
        finally:
            signal.raise_signal(signal.SIGTERM)
            completed_steps.append("cleanup")
            raise BrokenPipeError

    previous_handler = signal.getsignal(signal.SIGTERM)
    assert run_with_exit_status(discard_first_request) == 143 and completed_steps == ["cleanup"]
    assert signal.getsignal(signal.SIGTERM) == previous_handler


def format_v1_quota(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100}


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    def write_files(membership, files, mounted_cgroup="/"):
        mounts = f"37 36 0:33 {mounted_cgroup} {tmp_path}/cpu rw - cgroup cgroup rw,cpu"
        for name, content in (files | {"membership": membership, "mounts": mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroups, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_MOUNTS_FILE", tmp_path / "mounts")
    monkeypatch.setattr(cgroups, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "mounted_cgroup", "expected_count"),
    [
        ("0::/", {"cpu.max": "max 100"}, "/", 64),
        ("0::/", {"cpu.max": "9900 100"}, "/", 64),
        ("0::/", {"cpu.max": "20 100"}, "/", 1),
        ("0::/a/b", {"a/cpu.max": "250 100", "a/b/cpu.max": "800 100"}, "/", 3),
        ("1:cpu:/", format_v1_quota("cpu", -1), "/", 64),
        ("1:cpu,cpuacct:/a/b", format_v1_quota("cpu/a", 400), "/", 4),
        ("1:cpu:/docker/a", format_v1_quota("cpu", 200), "/docker/a", 2),
        ("1:cpu:/docker/a/b", format_v1_quota("cpu/b", 500), "/docker/a", 5),
    ],
)
def test_core_count_respects_cpu_quota(
    write_cgroups, membership, files, mounted_cgroup, expected_count
):
    write_cgroups(membership, files, mounted_cgroup)
    assert cores.count_usable_cores() == expected_count


def test_thread_counts_respect_cpu_quota(write_cgroups):
    import torch

    from epls.utility.nn.devices import limit_threads_to_quota

    write_cgroups("0::/", {"cpu.max": "100 100"})
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with limit_threads_to_quota():
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(original_count)
    with Workers() as workers:
        assert list(workers.map(os.getenv, ["OMP_NUM_THREADS"] * 2, 2)) == ["1", "1"]
