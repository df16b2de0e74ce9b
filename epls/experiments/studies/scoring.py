"""Evaluates the agent on each selected scenario."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from epls.environment.components import GameComponents
from epls.environment.exploration import UniformRandomAgent
from epls.environment.scenario import Scenario
from epls.experiments.aids import list_aids
from epls.experiments.artifacts import (
    TrainedAgent,
    describe_agent,
    get_agent_kind,
    load_experiment_agent,
    load_trained_agent,
)
from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.factories import build_agent
from epls.experiments.fingerprints import fingerprint_benchmark
from epls.experiments.paths import find_compared_path
from epls.experiments.records import open_recorded_session
from epls.experiments.runners import build_benchmark
from epls.tests_custom.benchmark import compute_paired_difference, summarize_by_kind
from epls.tests_custom.replay import write_trial_video
from epls.tests_custom.session import SESSIONS_DIRECTORY, Session, format_agent_name
from epls.utility.nn.event_writer import open_event_writer
from epls.utility.numerics.statistics import format_summary
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import warn_on_failure
from epls.utility.runtime.progress import report_score
from epls.utility.runtime.versions import get_versions
from epls.utility.storage.curves import TEST_TAG
from epls.world_model.model import WorldModel

logger = logging.getLogger(__name__)


def score_agent(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Return the benchmark result of each scenario, by scenario name."""
    trained_agent, compared_artifact = load_experiment_agent(config, experiment), None
    if name := config.test_suite.compare_with:
        path = find_compared_path(config, name)
        compared_artifact = load_trained_agent(path, config)
        logger.info(f"Loaded {path} for test_suite.compare_with.")
    return {
        scenario.name: _evaluate_scenario(
            config, experiment, workers, scenario, trained_agent, compared_artifact
        )
        for scenario in config.scenarios
    }


def _evaluate_scenario(
    config: Config,
    experiment: Experiment,
    workers: Workers,
    scenario: Scenario,
    trained_agent: TrainedAgent,
    compared_artifact: TrainedAgent | None,
) -> dict[str, Any]:
    """Benchmark the agent and the enabled baselines on `scenario`, and store the session."""
    suite_settings = config.test_suite
    agent, benchmark = (
        build_agent(config, trained_agent),
        build_benchmark(config, workers, scenario),
    )
    agent_kind = get_agent_kind(trained_agent)
    fingerprint = fingerprint_benchmark(
        config,
        trained_agent,
        benchmark,
        compared_artifact and compared_artifact.identity,
        suite_settings.is_score_proposal,
        suite_settings.is_score_random,
    )
    model_record = describe_agent(trained_agent)
    agent_path = experiment.find_agent_path(config.chosen_agent)
    with _open_output_directory(
        config, experiment, scenario, fingerprint, model_record
    ) as directory:
        result = benchmark.score(agent.game, agent, directory, scenario.name)
        result["model"], result["conditions"] = (
            model_record,
            {
                "game": config.game_id,
                "game_arguments": agent.game.arguments,
                "wrappers": config.wrappers,
                "observation": config.real_environment.observation,
                "action_repeat": agent.game.action_repeat,
                "opponent": config.opponent,
                "info_keys": config.real_environment.info_keys,
                "objective": config.planning.objective,
                "constraints": config.planning.constraints,
                "cost_budget": config.planning.cost_budget,
                "aids": list_aids(config, trained_agent, agent_path, agent.game),
            },
        )
        agent_name = format_agent_name(agent_kind, config.planning.planning_agent)
        endings = ", ".join(
            f"{count} {ending}" for ending, count in Counter(result["endings"]).items()
        )
        summary = (
            f"{scenario.name}, {agent_name}: score {format_summary(result)} over "
            f"{result['trials']} trials ({endings}); {_format_rates(result)}"
            f"{result['ms_per_decision']:.1f} ms per decision."
        )
        logger.info(summary)
        report_score(result["mean"])
        _log_task_metrics(config, result)
        has_proposal = _can_score_proposal(config, trained_agent)
        if suite_settings.is_score_proposal and has_proposal and config.planning.search:
            proposal_agent = build_agent(
                config.apply_overrides({"planning.planning_agent": "PROPOSAL"}), trained_agent
            )
            proposal_result = benchmark.score(
                proposal_agent.game, proposal_agent, directory / "proposal_alone", "Policy alone"
            )
            result["proposal_alone"] = proposal_result | {
                "difference": compute_paired_difference(result, proposal_result)
            }
            logger.info(f"The proposal policy alone scores {format_summary(proposal_result)}.")
        if suite_settings.is_score_random:
            random_agent = UniformRandomAgent(agent.game.action_space, config.seed)
            random_result = benchmark.score(
                agent.game, random_agent, directory / "random_play", "Random play"
            )
            result["random_play"] = random_result
            logger.info(
                (
                    f"Random play scores {format_summary(random_result)}; "
                    f"{_format_rates(random_result)}"
                ).rstrip(",; ")
                + "."
            )
        if "kinds" in result:
            result["by_kind"] = summarize_by_kind(result)
        if compared_artifact:
            compared_agent = build_agent(config, compared_artifact)
            compared_result = benchmark.score(
                compared_agent.game, compared_agent, directory / "compared", "Compared"
            )
            difference = compute_paired_difference(result, compared_result)
            result["compared"] = compared_result | {
                "experiment": suite_settings.compare_with,
                "model": describe_agent(compared_artifact),
                "difference": difference,
            }
            logger.info(
                f"Paired difference from {suite_settings.compare_with}: "
                f"{format_summary(difference)}."
            )
        if not suite_settings.is_logging:
            return result
        session = Session(
            directory,
            config.game_id,
            agent.game.action_repeat,
            benchmark.rollout_settings,
            trained_agent.identity,
            result,
            config.to_json(),
            get_versions(config.entry.libraries),
            agent_kind,
        )
        paths = {"session": str(directory)}
        session.save()
        if suite_settings.is_video:
            with warn_on_failure("The scores are saved, but the video failed"):
                video_path = directory / f"seed_{suite_settings.first_seed}.mp4"
                _write_videos(session, agent.game, video_path)
                paths["video"] = str(video_path)
    with open_event_writer(experiment.directory / "tensorboard" / directory.name) as event_writer:
        event_writer.add_scalar(TEST_TAG, result["mean"], trained_agent.metadata.frames)
        for seed, score in zip(result["seeds"], result["returns"], strict=True):
            event_writer.add_scalar(f"{scenario.name}/return", score, seed)
        for name, metric in result.get("metrics", {}).items():
            for seed, value in zip(result["seeds"], metric["values"], strict=True):
                if value is not None:
                    event_writer.add_scalar(f"{scenario.name}/{name}", value, seed)
        for name, text in {"benchmark": summary, "task": str(config.planning.task)}.items():
            # Indented, so that Markdown shows it as code.
            event_writer.add_text(f"{scenario.name}/{name}", f"    {' '.join(text.split())}")
    logger.info(
        f"Results: {directory}" + (f"\nVideo: {paths['video']}" if "video" in paths else "")
    )
    return result | paths


def _can_score_proposal(config: Config, trained_agent: TrainedAgent) -> bool:
    """The policy alone honours no constraints, and an objective only if it can be refitted."""
    if not (isinstance(trained_agent, WorldModel) and trained_agent.mdrnn.actor_critic):
        return False
    task = config.planning.task
    return not task or (trained_agent.can_refit and not task.is_constrained)


def _log_task_metrics(config: Config, result: dict[str, Any]) -> None:
    planning, metrics = config.planning, result.get("metrics", {})
    if "objective" in metrics:
        logger.info(
            f"The objective {planning.objective} sums to {format_summary(metrics['objective'])}."
        )
    if planning.task.is_constrained:
        rate = result.get("violation_rate")
        message = (
            "The constraints read values that the environment does not report"
            if rate is None
            else f"The constraints were violated in {rate:.2%} of decisions"
        )
        infeasible_rate = metrics["infeasible_rate"]["mean"]
        logger.log(
            logging.WARNING if (rate or 0) > planning.max_violation_rate else logging.INFO,
            f"{message}, and no plan was feasible in {infeasible_rate:.2%}.",
        )


def _format_rates(result: dict[str, Any]) -> str:
    rates = {"success": result["success_rate"], "coverage": result["coverage"]}
    return "".join(f"{name} {rate:.1%}, " for name, rate in rates.items() if rate is not None)


def _write_videos(session: Session, game: GameComponents, path: Path) -> None:
    """Write the first trial's video to `path`, and one video for the first trial of each kind."""
    seeds = session.result["seeds"]
    first_seed_by_kind = dict(
        reversed(list(zip(session.result.get("kinds", []), seeds, strict=False)))
    )
    seed_by_path = {
        path.parent / "videos" / kind / f"seed_{seed}.mp4": seed
        for kind, seed in first_seed_by_kind.items()
    }
    for video_path, seed in ({path: seeds[0]} | seed_by_path).items():
        write_trial_video(game, session.rollout_settings, session.load_trial(seed), video_path)


@contextmanager
def _open_output_directory(
    config: Config,
    experiment: Experiment,
    scenario: Scenario,
    fingerprint: str,
    model_record: dict[str, Any],
) -> Iterator[Path]:
    """Yield a session directory, or a temporary directory if `is_logging` is false."""
    if config.test_suite.is_logging:
        with open_recorded_session(
            config,
            experiment.directory / SESSIONS_DIRECTORY,
            scenario.name,
            fingerprint,
            model_record,
        ) as directory:
            yield directory
    else:
        experiment.directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=experiment.directory) as temporary_directory:
            yield Path(temporary_directory)
