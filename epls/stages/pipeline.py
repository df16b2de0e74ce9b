"""The list of all stages, and the loop that runs the enabled ones."""

import logging
import pkgutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from epls.experiments.config import Config
from epls.experiments.durations import Workload
from epls.experiments.experiment import Experiment
from epls.experiments.paths import get_iteration_start_path
from epls.stages import (
    compare_planners,
    export_minari,
    export_onnx,
    generate_data,
    import_data,
    iterate,
    model_tests,
    planning_tests,
    play,
    replay,
    retest,
    train_mdrnn,
    train_policy,
    train_vae,
    tune,
)
from epls.stages.scheduling import schedule_stages, validate_run
from epls.stages.stage import Stage
from epls.utility.parallel.cluster import create_workers
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import warn_on_failure
from epls.utility.runtime.progress import Phase, begin_phase, track_progress
from epls.utility.storage.locks import lock_directory

logger = logging.getLogger(__name__)

STAGES = [
    import_data.STAGE,
    generate_data.STAGE,
    train_vae.STAGE,
    train_mdrnn.STAGE,
    iterate.STAGE,
    train_policy.STAGE,
    model_tests.STAGE,
    tune.STAGE,
    compare_planners.STAGE,
    retest.STAGE,
    export_onnx.STAGE,
    export_minari.STAGE,
    planning_tests.STAGE,
    replay.STAGE,
    play.STAGE,
]


def plan_stages(config: Config) -> list[Stage]:
    """Return the enabled stages in order. Raise `InputError` if they cannot run."""
    stages = schedule_stages(STAGES, config)
    validate_run(stages, config)
    return stages


def list_phases(stages: Sequence[Stage], config: Config) -> list[Phase]:
    workload = Workload.from_config(config)
    return [phase for stage in stages for phase in stage.list_phases(workload)]


def run_pipeline(config: Config) -> dict[str, Any]:
    """Validate and run the enabled stages, write the report, and return results by stage name."""
    stages = plan_stages(config)
    with (
        create_workers(config.cluster, config.modules) as workers,
        track_progress(list_phases(stages, config)),
    ):
        return run_stages(stages, config, workers)


def run_stages(
    stages: Sequence[Stage], config: Config, workers: Workers, is_reported: bool = True
) -> dict[str, Any]:
    # Imported after validation: importing torch takes seconds, which would delay config errors.
    from epls.experiments.report import write_report
    from epls.utility.nn.devices import choose_device, limit_threads_to_quota

    if config.device != "auto":
        choose_device(config.device)  # raises for a missing GPU before any file is written
    for stage in stages:  # again, since torch's libraries count towards `ulimit -v`
        stage.validate_config(config)
    results, durations = {}, {}
    with limit_threads_to_quota(), ExitStack() as locks:
        for experiment in _list_written_experiments(stages, config):
            locks.enter_context(lock_directory(experiment.directory))
        for stage in stages:
            begin_phase(stage.name)
            start_time, function = time.monotonic(), stage.function
            function = pkgutil.resolve_name(function) if isinstance(function, str) else function
            results[stage.name] = function(
                config, experiment := stage.select_experiment(config), workers
            )
            durations[stage.name] = time.monotonic() - start_time
            logger.info(f"Stage {stage.name} took {durations[stage.name]:.0f} s.")
        if config.is_iterative_train_mdrnn:
            get_iteration_start_path(config.experiment).unlink(missing_ok=True)
        if is_reported:
            experiment = experiment.iterative if stage.is_iterating else experiment
            with warn_on_failure("The results are saved, but the report failed"):
                write_report(config, experiment, durations)
    return results


def _list_written_experiments(stages: Sequence[Stage], config: Config) -> list[Experiment]:
    """A new baseline moves the iterated model to its backups, so that directory is written too."""
    experiments = [
        config.experiment.iterative if stage.is_iterating else stage.select_experiment(config)
        for stage in stages
        if stage.outputs
    ]
    if config.is_train_mdrnn and config.experiment.iterative.directory.exists():
        experiments.append(config.experiment.iterative)
    return list(dict.fromkeys(experiments))
