"""Tests the model's predictions on the game's scripted episodes."""

import logging
from typing import Any

from epls.experiments.artifacts import describe_agent, load_experiment_model
from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.factories import build_game, build_inference_model
from epls.experiments.records import open_recorded_session
from epls.tests_custom.model_tests import get_error_limits, plot_errors, run_model_test
from epls.utility.media.plots import encode_figure, encode_frame_grid
from epls.utility.parallel.workers import Workers
from epls.utility.storage.files import write_bytes
from epls.utility.storage.sessions import finish_session

logger = logging.getLogger(__name__)


def run_model_tests(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Run the model test of every script, and store the errors and frame grids as a session."""
    model = load_experiment_model(config, experiment)
    game = build_game(config, model.metadata.action_repeat)
    inference_model = build_inference_model(config, model, game)
    results, table, limits = {}, [], get_error_limits(inference_model, game)
    with open_recorded_session(
        config,
        experiment.directory / "model_test_results",
        "scripts",
        model.identity,
        describe_agent(model),
    ) as directory:
        for script in game.evaluation.list_scripts():
            name, test = script.scenario.name, run_model_test(inference_model, game, script)
            frame_grid_png = encode_frame_grid([test.real_frames, test.dreamed_frames])
            write_bytes(directory / f"{name}.png", frame_grid_png)
            results[name] = metrics = test.metrics
            errors = {f"{kind}_error": error for kind, error in metrics["errors"].items()}
            errors |= {f"{kind}_limit": limit for kind, limit in limits.items()}
            totals = {f"{kind}_reward": total for kind, total in metrics["total_reward"].items()}
            table.append({"test": name, "passed": metrics["is_passed"]} | errors | totals)
            error_text = ", ".join(
                f"{kind} {metrics['errors'][kind]:.2f}/{limit}" for kind, limit in limits.items()
            )
            logger.info(
                f"{'pass' if metrics['is_passed'] else 'FAIL'}  {name:<16} errors: {error_text}"
            )
        finish_session(directory, results, table, encode_figure(plot_errors(results, limits)))
    passed_count = sum(metrics["is_passed"] for metrics in results.values())
    logger.info(f"The model passes {passed_count} of {len(results)} tests. Images: {directory}")
    return {
        "passed": passed_count,
        "failed": len(results) - passed_count,
        "tests": results,
        "session": str(directory),
    }
