"""A watchdog script that cleans up its parent's Doom engines after the parent exits.

An engine is a child process that keeps running if its parent is killed. Each engine's command line
names a file in the parent's scratch directory, which is this script's argument.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def unlink_shared_memory(instance_id: str) -> None:
    for path in Path("/dev/shm").glob(f"ViZDoom*{instance_id}"):
        path.unlink(missing_ok=True)


def clean_up_engines(scratch_directory: Path) -> None:
    """Kill the engines that use `scratch_directory`, then delete it and their shared memory."""
    for process in psutil.process_iter(["cmdline"]):
        args = process.info["cmdline"] or []
        if "+viz_instance_id" in args and any(
            Path(arg).parent == scratch_directory for arg in args
        ):
            with suppress(psutil.NoSuchProcess):
                process.kill()
            unlink_shared_memory(args[args.index("+viz_instance_id") + 1])
    shutil.rmtree(scratch_directory, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()  # blocks until EOF, which any exit of the parent causes
    clean_up_engines(Path(sys.argv[1]))
