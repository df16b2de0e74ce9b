"""The command line: loads the config and runs its enabled stages in order."""

import argparse
import json
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from epls.experiments.config_loading import find_default_config, list_layers, list_presets
from epls.stages.study import run_layers
from epls.utility.parallel.process_tree import kill_children_at_exit
from epls.utility.runtime.errors import run_with_exit_status
from epls.utility.runtime.logs import log_to_stderr, redirect_output_to_stderr, reserve_stdout
from epls.utility.storage.files import normalize_results

logger = logging.getLogger(__name__)


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Train a world model of a game, and act by planning in it.",
        epilog="Settings are applied in order: defaults, --config, --preset, then each --set.",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: ./config.json")
    parser.add_argument("--preset", metavar="NAME", help=", ".join(list_presets()))
    parser.add_argument("--set", action="append", default=[], metavar="dotted.key=value")
    parser.add_argument("--json", action="store_true", help="print the results on stdout")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, and return its exit status.

    Without `arguments`, it reads `sys.argv` and acts as the whole program: until the process exits,
    only the results reach stdout, and on exit all remaining child processes are killed.
    """
    options = parse_arguments(arguments)
    config_path = options.config or find_default_config()
    is_whole_program = arguments is None
    results_stream = reserve_stdout() if is_whole_program else sys.stdout
    if is_whole_program:
        kill_children_at_exit()

    def run_command() -> None:
        with redirect_output_to_stderr():
            results = run_layers(*list_layers(config_path, options.preset, options.set))
        if options.json:
            print(json.dumps(normalize_results(results)), file=results_stream, flush=True)

    with log_to_stderr():
        exit_status = run_with_exit_status(run_command)
    if is_whole_program and exit_status == 128 + signal.SIGTERM:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one would skip the exit handlers
    return exit_status
