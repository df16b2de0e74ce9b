"""Runs the pipeline once, or once per run of a study, with the runs spread over the workers."""

import logging
import math
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from epls.experiments.config import Config
from epls.experiments.config_loading import Layer, apply_defaults, resolve_layers
from epls.experiments.multirun.records import fingerprint_run, read_record, write_record
from epls.experiments.multirun.runs import (
    StudyRun,
    format_error_prefix,
    get_study_directory,
    list_runs,
)
from epls.experiments.multirun.sharing import (
    SHARED_STAGES,
    SharedStage,
    borrow_artifacts,
    list_stage_keys,
)
from epls.experiments.resources import check_worker_memory
from epls.stages.pipeline import list_phases, plan_stages, run_pipeline, run_stages
from epls.stages.stage import Artifact, Stage
from epls.utility.numerics.statistics import format_score
from epls.utility.parallel.cluster import create_workers
from epls.utility.parallel.cores import count_usable_cores
from epls.utility.parallel.directory_transfer import PackedDirectory, call_in_copy, replace_files
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError, RunError, prefix_input_errors
from epls.utility.runtime.logs import log_to_file, silence_logs
from epls.utility.runtime.progress import Phase, ProgressBar, report_score, track_progress
from epls.utility.storage.locks import lock_directory

logger = logging.getLogger(__name__)

LOG_FILE = "run.log"


def run_layers(layers: Sequence[Layer], is_strict: bool) -> dict[str, Any]:
    """Do what the config of `layers` describes, and return the results."""
    if (
        any(layer.get("study") for layer in layers)
        and (config := apply_defaults(layers)).study.is_enabled
    ):
        return {"study": run_study(config, layers)}
    return run_pipeline(resolve_layers(layers, is_strict))


@dataclass(frozen=True)
class _Job:
    """A run, or its stages up to `last_stage`."""

    run: StudyRun
    fingerprint: str
    last_stage: str | None = None
    core_count: int = 1
    files: Any = None
    """On a cluster, the content of the run's directory."""


@dataclass(frozen=True)
class _PlannedRun:
    job: _Job
    config: Config
    stage_keys: dict[str, str]
    work: list[tuple[str, str, int]]
    """Each stage's name, a key that the runs that share it have in common, and nominal seconds."""

    def read_record(self) -> dict[str, Any] | None:
        return read_record(self.job.run.directory, self.job.fingerprint)


def run_study(config: Config, layers: Sequence[Layer]) -> dict[str, Any]:
    """Finish the runs that have no record of the same settings, and summarize all of them."""
    runs, directory = list_runs(config, layers), get_study_directory(config)
    check_worker_memory(config, config.study.fixed_cores, "study.fixed_cores")
    with lock_directory(directory):
        plans = [_plan_run(config, run) for run in runs]
        pending = [plan for plan in plans if not plan.read_record()]
        logger.info(
            f"The study has {len(plans)} runs, of which {len(plans) - len(pending)} are finished. "
            f"Each has its {LOG_FILE} under {directory / 'runs'}."
        )
        if pending:
            _finish_runs(config, plans, pending)

        from epls.experiments.multirun.outputs import write_outputs  # these import slow libraries
        from epls.experiments.multirun.summary import StudySummary

        records = [
            {"variant": plan.job.run.variant, "seed": plan.job.run.seed}
            | (plan.read_record() or {})
            for plan in plans
        ]
        results = write_outputs(directory, StudySummary(records, config.study.score_ranges))
    for row, run in zip(results["runs"], runs, strict=True):
        row["folder"] = str(run.directory)
    logger.info(
        f"{(directory / 'scores.md').read_text('utf-8')}Report: {directory / 'report.html'}"
    )
    return results | {"folder": str(directory)}


def _plan_run(study_config: Config, run: StudyRun) -> _PlannedRun:
    """Validate the run, so that no fault appears only after the others have trained."""
    with prefix_input_errors(format_error_prefix(run.title)), silence_logs():
        borrowed_paths = borrow_artifacts(apply_defaults(run.layers), run.directory)
        stages = plan_stages(config := run.load_config())
        _check_stages(stages, config, seed_count=len(study_config.study.seeds))
        keys, seconds = list_stage_keys(config, [stage.name for stage in stages]), Counter[str]()
        for phase in list_phases(stages, config):
            seconds[phase.name] += math.ceil(phase.nominal_seconds)
        work = [(name, keys.get(name, f"{run.title} {name}"), x) for name, x in seconds.items()]
        return _PlannedRun(_Job(run, fingerprint_run(config, borrowed_paths)), config, keys, work)


def _check_stages(stages: Sequence[Stage], config: Config, seed_count: int) -> None:
    names = [stage.name for stage in stages]
    if "planning_tests" not in names or config.is_play:
        raise InputError(
            "A study compares scores, so it needs an environment, an agent and "
            "test_suite.is_run_planning_tests, and cannot play or replay."
        )
    outputs = {artifact for stage in stages for artifact in stage.outputs}
    if seed_count > 1 and not outputs & {Artifact.WORLD_MODEL, Artifact.POLICY}:
        raise InputError(
            "study.seeds lists training seeds, but no stage trains an agent, so each would score "
            "the same one. Remove it, and raise test_suite.trials for more episodes."
        )


def _finish_runs(config: Config, plans: list[_PlannedRun], pending: list[_PlannedRun]) -> None:
    """Compute each shared stage once, and then the rest of every run."""
    core_count = min(config.study.fixed_cores or count_usable_cores(), len(pending))
    seconds_by_key = {key: seconds for plan in pending for _, key, seconds in plan.work}
    total_seconds, unfinished_count = sum(seconds_by_key.values()), len(pending)
    modules = list(dict.fromkeys(name for plan in pending for name in plan.config.modules))
    with (
        create_workers(config.cluster, modules) as workers,
        track_progress([Phase("study", total_seconds / core_count)]),
        ProgressBar(f"{unfinished_count} runs to go,", total_seconds) as progress_bar,
    ):

        def run_plans(selected_plans: list[_PlannedRun], last_stage: str | None) -> None:
            nonlocal unfinished_count
            jobs = [replace(plan.job, last_stage=last_stage) for plan in selected_plans]
            work_by_directory = {plan.job.run.directory: plan.work for plan in selected_plans}
            for run in _run_jobs(config, workers, jobs):
                for stage_name, key, _ in work_by_directory[run.directory]:
                    progress_bar.update(seconds_by_key.pop(key, 0))
                    if stage_name == last_stage:
                        break
                unfinished_count -= not last_stage
                progress_bar.title = f"{unfinished_count} runs to go,"

        for stage in SHARED_STAGES:
            groups = _list_sharing_groups(stage, plans, pending)
            run_plans([source for source, *_ in groups], stage.name)
            for source, *targets in groups:
                for target in targets:
                    stage.copy_artifact(source.config, target.config)
        run_plans(pending, None)


def _list_sharing_groups(
    stage: SharedStage, plans: list[_PlannedRun], pending: list[_PlannedRun]
) -> list[list[_PlannedRun]]:
    """Group the runs that lack the same artifact, after the run that is to supply it."""
    plans_by_key: dict[str, list[_PlannedRun]] = {}
    pending_ids = set(map(id, pending))
    for plan in plans:
        if key := plan.stage_keys.get(stage.name):
            plans_by_key.setdefault(key, []).append(plan)
    groups = []
    for members in plans_by_key.values():
        source = max(
            members, key=lambda x: (id(x) not in pending_ids, stage.has_artifact(x.config))
        )
        if targets := [x for x in members if x is not source and not stage.has_artifact(x.config)]:
            groups.append([source, *targets])
    return groups


def _run_jobs(config: Config, workers: Workers, jobs: list[_Job]) -> Iterator[StudyRun]:
    """Yield each job's run as it ends. Raise the first failure only after all of them."""
    max_count, failures = config.study.fixed_cores, []
    for index, job in enumerate(jobs):
        job.run.directory.mkdir(parents=True, exist_ok=True)
        if config.cluster.address:
            jobs[index] = replace(job, files=PackedDirectory(job.run.directory))
        else:  # with fewer runs than cores, each gets workers of its own
            jobs[index] = replace(job, core_count=(max_count or count_usable_cores()) // len(jobs))
    for job, error, files in workers.map(_run_job, jobs, max_count):
        yield (run := job.run)
        if files:
            replace_files(run.directory, files)
        if error:
            failures.append(type(error)(f"{format_error_prefix(run.title)} {error}"))
            logger.warning(f"{run.title} failed. See {run.directory / LOG_FILE}.")
        elif not job.last_stage and (record := read_record(run.directory, job.fingerprint)):
            report_score(record["mean"])
            logger.info(f"{run.title}: score {format_score(record['mean'])}.")
    if failures:
        raise failures[0]


def _run_job(job: _Job) -> tuple[_Job, Exception | None, Any]:
    if job.files is None:
        return job, _run_in_directory(job, job.run.directory), None
    return replace(job, files=None), *call_in_copy(partial(_run_in_directory, job), job.files)


def _run_in_directory(job: _Job, directory: Path) -> Exception | None:
    """One thread trains, so that no result depends on how many runs share the machine."""
    from epls.utility.nn.devices import use_one_thread

    with (
        log_to_file(directory / LOG_FILE),
        track_progress([Phase("run", 0)], is_shown=False),
        use_one_thread(),
        Workers(max(job.core_count, 1)) as workers,
    ):
        try:
            stages = plan_stages(config := job.run.load_config(directory))
            if job.last_stage:
                last_index = [stage.name for stage in stages].index(job.last_stage)
                run_stages(stages[: last_index + 1], config, workers, is_reported=False)
            else:
                write_record(
                    directory, job.fingerprint, config, run_stages(stages, config, workers)
                )
        except InputError as error:
            logger.error(f"Error: {error}")
            return InputError(str(error))
        except Exception as error:
            logger.error(traceback.format_exc())
            return RunError(f"{type(error).__name__}: {error}")
    return None
