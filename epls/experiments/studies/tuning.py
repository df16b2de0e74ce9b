"""Tunes the planner's hyperparameters with NTBEA (Lucas et al. 2018)."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from epls.environment.episode_runner import RolloutSettings
from epls.experiments.artifacts import describe_agent, load_experiment_model
from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.factories import build_planning_agent
from epls.experiments.fingerprints import fingerprint_agent, fingerprint_tuning
from epls.experiments.records import open_recorded_session
from epls.experiments.runners import build_benchmark, build_test_runner
from epls.experiments.search_space import SearchSpace
from epls.tests_custom.benchmark import Benchmark, compute_paired_difference, summarize_trials
from epls.tuning.effects import compute_effects, plot_effects
from epls.tuning.ntbea import Ntbea, rank_feasible_first
from epls.tuning.random_search import RandomSearch
from epls.utility.media.plots import encode_figure
from epls.utility.nn.event_writer import open_event_writer
from epls.utility.numerics.seeds import create_rng, derive_training_seeds
from epls.utility.numerics.statistics import format_summary
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.progress import ProgressBar
from epls.utility.storage.files import discard_if_corrupt, read_json, write_json
from epls.utility.storage.sessions import find_sessions, finish_session
from epls.utility.storage.tables import format_task_columns
from epls.world_model.model import WorldModel

logger = logging.getLogger(__name__)

_SESSIONS_DIRECTORY, _HISTORY_FILE = "ntbea_sessions", "history.json"
_DISABLED_IN_BEST_CONFIG = (
    *("is_generate_data", "is_train_vae", "is_train_mdrnn", "is_iterative_train_mdrnn"),
    *("is_train_policy", "is_ntbea_param_tune", "is_compare_planners", "is_export_onnx"),
)


def tune_planner(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Run the search, then compare the best and the initial config on held-out seeds."""
    settings, space = config.ntbea_tuning, SearchSpace(config)
    model = load_experiment_model(config, experiment)
    scenario = config.scenarios[0]
    fingerprint = fingerprint_tuning(config, model)
    history_paths = [
        session_directory / _HISTORY_FILE
        for session_directory in find_sessions(
            experiment.directory / _SESSIONS_DIRECTORY, fingerprint
        )
    ]
    histories = list(filter(None, map(_read_history, history_paths)))
    if settings.is_reload_session and not histories:
        raise InputError(
            f"There is no session {settings.session_name} with this model and these settings to "
            "reload. Set ntbea_tuning.is_reload_session to false to start one."
        )
    with open_recorded_session(
        config,
        experiment.directory / _SESSIONS_DIRECTORY,
        settings.session_name,
        fingerprint,
        describe_agent(model),
    ) as directory:
        history = _read_history(directory / _HISTORY_FILE)
        if settings.is_reload_session:
            history = max(histories, key=len)
        tuner = _run_search(
            config, experiment, workers, model, space, history[: settings.iterations], directory
        )
        best_overrides = space.get_overrides(tuner.result())
        best_config = config.apply_overrides(best_overrides)
        seeds = derive_training_seeds(settings.final_trials, config.seed, "ntbea check")
        final_benchmark = Benchmark(
            build_test_runner(config, workers),
            build_benchmark(config, workers, scenario).rollout_settings,
            seeds,
        )
        scores = {}
        for name, candidate_config in (("start", config), ("winner", best_config)):
            agent = build_planning_agent(candidate_config, model)
            trials_directory = (
                directory / f"{name}_{fingerprint_agent(candidate_config, model)[:6]}"
            )
            scores[name] = final_benchmark.score(agent.game, agent, trials_directory, name)
        if (
            _compute_value_and_excess(config, scores["winner"])[1]
            > _compute_value_and_excess(config, scores["start"])[1]
        ):
            logger.warning(
                f"The search's best config violates the constraints in "
                f"{scores['winner']['violation_rate']:.2%} of held-out decisions, so the initial "
                "config is kept."
            )
            best_overrides, scores["winner"] = (
                space.get_overrides(space.initial_point),
                scores["start"],
            )
        flags = dict.fromkeys(_DISABLED_IN_BEST_CONFIG, False) | {
            "test_suite.is_run_planning_tests": True
        }
        exported_config = config.apply_overrides(best_overrides | flags | {"agent": "planner"})
        write_json(directory / "best_config.json", exported_config.to_json())
        table = compute_effects(space.options, tuner.history)
        difference = compute_paired_difference(scores["winner"], scores["start"])
        result = {"best": best_overrides, **scores, "difference": difference, "effects": table}
        finish_session(directory, result, table, encode_figure(plot_effects(table)))
    for key, value in best_overrides.items():
        logger.info(f"  {key} = {value}")
    logger.info(f"On held-out seeds the best config scores {format_summary(scores['winner'])},")
    logger.info(f"and the initial config {format_summary(scores['start'])}.")
    logger.info(f"Best config: {directory / 'best_config.json'}")
    return result | {"session": str(directory), "config": str(directory / "best_config.json")}


def _read_history(path: Path) -> list[Any]:
    if path.exists():
        with discard_if_corrupt():
            return list(read_json(path))
    return []


def _compute_value_and_excess(config: Config, result: dict[str, Any]) -> tuple[float, float]:
    """Return a benchmark's mean objective, or else its score, and its excess violation rate."""
    columns, planning = format_task_columns(result), config.planning
    if (planning.objective and "objective" not in columns) or (
        planning.task.is_constrained and "violation_rate" not in columns
    ):
        raise InputError(
            f"Tuning cannot measure {planning.task}: the environment does not report its values."
        )
    excess = planning.compute_excess_rate(columns.get("violation_rate"))
    return columns.get("objective", result["mean"]), excess


def _build_tuner(config: Config, space: SearchSpace, history: list[Any]) -> Ntbea:
    """Each entry of `history` is a point, its value and, if positive, its excess violation rate."""
    tuner_class = RandomSearch if config.ntbea_tuning.is_random_search else Ntbea
    tuner = tuner_class([len(options) for options in space.options.values()], config.ntbea_tuning)
    if history:
        values, excesses = [entry[1] for entry in history], [sum(entry[2:]) for entry in history]
        for entry, fitness in zip(history, rank_feasible_first(values, excesses), strict=True):
            tuner.tell(tuple(entry[0]), fitness)
    return tuner


def _run_search(
    config: Config,
    experiment: Experiment,
    workers: Workers,
    model: WorldModel,
    space: SearchSpace,
    history: list[Any],
    directory: Path,
) -> Ntbea:
    """Restore the evaluations in `history`, and run NTBEA's remaining iterations."""
    settings = config.ntbea_tuning
    tuner = _build_tuner(config, space, history)
    runner, rollout_settings = (
        replace(build_test_runner(config, workers), batch_size=2),
        RolloutSettings(config.scenarios[0]),
    )
    with (
        open_event_writer(
            experiment.directory / "tensorboard" / directory.name, len(history)
        ) as event_writer,
        ProgressBar("NTBEA", settings.iterations, len(history)) as progress_bar,
    ):
        for iteration in range(len(history), settings.iterations):
            point = (
                tuner.ask(create_rng(config.seed, "ntbea", iteration))
                if iteration
                else space.initial_point
            )
            agent = build_planning_agent(config.apply_overrides(space.get_overrides(point)), model)
            seeds = derive_training_seeds(settings.trials, config.seed, "ntbea", iteration)
            trials = runner.play_episodes(agent.game, agent, seeds, rollout_settings)
            value, excess = _compute_value_and_excess(
                config, summarize_trials([x.info for x in trials])
            )
            history = [*history, [point, value, *filter(None, [excess])]]
            if config.planning.task.is_constrained:  # an evaluation shifts every infeasible one
                tuner = _build_tuner(config, space, history)
            else:
                tuner.tell(point, value)
            write_json(directory / _HISTORY_FILE, history)
            event_writer.add_scalar("ntbea/score", value, iteration)
            event_writer.add_scalar(
                "ntbea/best_estimate", tuner.estimate_fitness(tuner.result()), iteration
            )
            event_writer.add_text(
                "ntbea/best", f"    {space.get_overrides(tuner.result())}", iteration
            )
            progress_bar.update()
    return tuner
