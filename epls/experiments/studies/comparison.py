"""Evaluates planners on the same seeds, at equal budgets of model steps."""

import logging
from typing import Any

from epls.experiments.artifacts import describe_agent, load_experiment_model
from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.factories import build_planning_agent
from epls.experiments.fingerprints import fingerprint_benchmark
from epls.experiments.records import open_recorded_session
from epls.experiments.runners import build_benchmark
from epls.tests_custom.comparison import plot_comparison
from epls.utility.media.plots import encode_figure
from epls.utility.numerics.statistics import format_summary
from epls.utility.parallel.workers import Workers
from epls.utility.storage.sessions import finish_session
from epls.utility.storage.tables import format_score_columns, format_task_columns

logger = logging.getLogger(__name__)


def compare_planners(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Benchmark every planner and budget in `planner_comparison` on the first scenario."""
    settings = config.planner_comparison
    benchmark = build_benchmark(config, workers, config.scenarios[0])
    model = load_experiment_model(config, experiment)
    rows, table = [], []
    fingerprint = fingerprint_benchmark(config, model, benchmark, settings)
    with open_recorded_session(
        config, experiment.directory / "comparisons", "planners", fingerprint, describe_agent(model)
    ) as directory:
        for planner in dict.fromkeys(settings.planners):
            for budget in sorted(set(settings.budgets)):
                planning = config.planning.select_planner(planner, budget)
                search, name = planning.search, f"{planner}_{budget}"
                agent = build_planning_agent(
                    config.model_copy(update={"planning": planning}), model
                )
                result = benchmark.score(agent.game, agent, directory / name, name)
                steps_per_decision = search.steps_per_decision if search else 0
                key_columns = {"planner": planner, "budget": budget, "steps": steps_per_decision}
                rows.append(
                    key_columns | result | {"settings": search.model_dump() if search else {}}
                )
                table.append(
                    key_columns
                    | format_score_columns(result)
                    | format_task_columns(result)
                    | {"ms": result["ms_per_decision"]}
                )
        finish_session(directory, rows, table, encode_figure(plot_comparison(rows)))
    for row in rows:
        cost_text = f"{row['steps']:>6} steps {row['ms_per_decision']:6.1f} ms"
        logger.info(f"{row['planner']:<7}{cost_text}  {format_summary(row)}")
    logger.info(f"Table and plot: {directory}")
    return {"rows": rows, "session": str(directory), "model": describe_agent(model)}
