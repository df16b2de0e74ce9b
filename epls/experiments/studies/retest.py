"""Evaluates the backup of every training iteration."""

import logging
from typing import Any

from epls.experiments.artifacts import describe_agent, load_experiment_model, load_model
from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.factories import build_planning_agent
from epls.experiments.fingerprints import fingerprint_benchmark
from epls.experiments.records import open_recorded_session
from epls.experiments.runners import build_benchmark
from epls.utility.media.plots import encode_figure, plot_score_curve
from epls.utility.numerics.statistics import format_summary
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.storage.sessions import finish_session
from epls.utility.storage.tables import format_score_columns, format_task_columns

logger = logging.getLogger(__name__)


def retest_iterations(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Benchmark each backup on the first scenario's test seeds, and plot the scores."""
    model = load_experiment_model(config, experiment)
    metadata = model.metadata
    backups = [
        (metadata.iterations[index], path)
        for index, path in experiment.find_backups(metadata).items()
    ]
    if not backups:
        raise InputError(
            f"{experiment.directory} has no iteration backups. Set is_iterative_train_mdrnn to "
            "create them, or experiment_name to an iterative_ experiment in runs_dir."
        )
    benchmark = build_benchmark(config, workers, config.scenarios[0])
    rows, table = [], []
    with open_recorded_session(
        config,
        experiment.directory / "retests",
        "iterations",
        fingerprint_benchmark(config, model, benchmark),
        describe_agent(model),
    ) as directory:
        for validation_row, path in backups:
            agent, name = build_planning_agent(config, load_model(path, config)), path.parent.name
            result = benchmark.score(agent.game, agent, directory / name, name)
            key_columns = {
                "iteration": validation_row["iteration"],
                "frames": validation_row["frames"],
            }
            rows.append(key_columns | result)
            table.append(key_columns | format_score_columns(result) | format_task_columns(result))
            logger.info(f"Iteration {validation_row['iteration']}: {format_summary(result)}")
        finish_session(directory, rows, table, encode_figure(plot_score_curve(rows, "Test seeds")))
    logger.info(f"Table and plot: {directory}")
    return {"rows": rows, "session": str(directory)}
