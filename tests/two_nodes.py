"""Runs EPLS on a two-node Ray cluster, and prints the results as JSON.

test_cluster.py starts this in new namespaces, so loopback is the only network, and all its
processes exit with it. A tmpfs mount hides the working directory from the nodes.
"""

import contextlib
import fcntl
import io
import json
import os
import secrets
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

ADDRESS = "127.0.0.1:6399"
RAY_EXECUTABLE = Path(sys.executable).with_name("ray")


def enable_loopback():
    set_flags_request, up_and_running_flags = 0x8914, 0x41
    with socket.socket() as control_socket:
        fcntl.ioctl(
            control_socket, set_flags_request, struct.pack("16sH22x", b"lo", up_and_running_flags)
        )


def start_node(hidden_directory, *arguments):
    mount_prefix = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none "$0" && exec "$@"',
        hidden_directory,
    ]
    node_options = [
        "--num-cpus=1",
        "--object-store-memory=100000000",
        "--node-ip-address=127.0.0.1",
    ]
    command = [
        *mount_prefix,
        RAY_EXECUTABLE,
        "start",
        "--disable-usage-stats",
        *node_options,
        *arguments,
    ]
    subprocess.run(command, check=True, cwd="/", stdout=sys.stderr)


def run_cli(arguments):
    from epls import cli

    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert cli.main(["--json", *arguments, "--set", f"cluster.address={ADDRESS}"]) == 0
    return json.loads(output.getvalue())


def run_fault_scenarios(marker_directory):
    from epls.utility.parallel.cluster import RayWorkers
    from epls.utility.runtime.errors import InputError, RunError

    sys.path.append(str(Path.cwd()))
    import cluster_jobs

    report = {}
    with RayWorkers(ADDRESS, ["cluster_jobs"]) as workers:
        report["node_info"] = list(
            workers.map(cluster_jobs.inspect_node, [str(Path.cwd())] * 6, None)
        )
        report["retried"] = list(
            workers.map(cluster_jobs.crash_worker, [(marker_directory / "once", 1)], None)
        )
        for name, function, job in (
            ("retries_exhausted", cluster_jobs.crash_worker, (marker_directory / "always", 99)),
            ("input_error", cluster_jobs.raise_input_error, None),
        ):
            try:
                list(workers.map(function, [job], None))
            except (InputError, RunError) as error:
                report[name] = [type(error).__name__, str(error)]
        report["attempts"] = len((marker_directory / "always").read_text())
        job_results = list(
            workers.map(cluster_jobs.kill_second_node, [marker_directory / "node"] * 4, None)
        )
        report["after_node_failure"] = [job_results, (marker_directory / "node").exists()]
    return report


if __name__ == "__main__":
    enable_loopback()
    subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)  # a short path for sockets
    os.environ |= {"RAY_TMPDIR": "/mnt", "RAY_health_check_initial_delay_ms": "0"}
    os.environ |= {"RAY_health_check_period_ms": "500", "RAY_health_check_failure_threshold": "3"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    start_node(Path.cwd(), "--head", "--port=6399", "--include-dashboard=false")
    os.environ["IS_SECOND_NODE"] = "1"
    start_node(Path.cwd(), f"--address={ADDRESS}")
    del os.environ["IS_SECOND_NODE"]
    time.sleep(1)
    results = [run_cli(arguments) for arguments in json.loads(sys.argv[1])]
    with contextlib.redirect_stdout(sys.stderr):  # Ray logs each worker crash to stdout
        report = run_fault_scenarios(Path("/mnt"))
    print(json.dumps({"runs": results, **report}))
