"""Verifies a stored session by replay, then records and displays one of its trials."""

import json
import logging
from contextlib import closing
from typing import Any

from epls.environment.components import GameComponents
from epls.experiments.artifacts import load_experiment_model
from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, Experiment
from epls.experiments.factories import build_game, build_inference_model
from epls.experiments.game_factory import get_observation_type
from epls.experiments.runners import build_test_runner
from epls.play.display import should_open_window
from epls.play.loop import PLAYBACK_HELP, PlayLoop
from epls.play.screens import Screen, VideoSink, Window
from epls.play.view import View
from epls.tests_custom.replay import ReplayAgent, open_replay, verify_session
from epls.tests_custom.session import SESSIONS_DIRECTORY, Session, find_session
from epls.utility.config.credentials import redact_credentials
from epls.utility.media.video import open_video_writer
from epls.utility.numerics.statistics import format_score
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.storage.sessions import list_finished_sessions
from epls.world_model.inference import InferenceModel

logger = logging.getLogger(__name__)


def replay_session(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Verify every trial's return, then render the trial that `replay_trial` selects."""
    suite_settings = config.test_suite
    if not list_finished_sessions(experiment.directory / SESSIONS_DIRECTORY):
        experiment = config.experiment  # it was evaluated only before it was iterated
    session = find_session(experiment.directory, suite_settings.planning_session_to_load)
    if session.game != config.game_id:
        raise InputError(f"{session.directory} is a session of {session.game}, not {config.game}.")
    if (arguments := session.game_arguments) != redact_credentials(config.game_arguments):
        raise InputError(
            f"To replay {session.directory}, set game_arguments to {json.dumps(arguments)}."
        )
    if (wrappers := session.config.get("wrappers", [])) != config.wrappers:
        raise InputError(f"{session.directory} was played with wrappers={json.dumps(wrappers)}.")
    if session.opponent != config.opponent:
        raise InputError(
            f"To replay {session.directory}, set opponent to {json.dumps(session.opponent)}."
        )
    game = build_game(config, session.action_repeat, get_observation_type(session.agent))
    seed = session.resolve_seed(suite_settings.replay_trial)
    returns = verify_session(session, game, build_test_runner(config, workers))
    logger.info(
        f"All {len(returns)} trials of {session.directory} replay to exactly their stored returns."
    )

    replay_agent, model = (
        ReplayAgent(session.load_trial(seed)),
        _load_session_model(config, experiment, session, game),
    )

    def play_trial(screen: Screen, help_line: str) -> None:
        view = View(config.visualization, help_line)
        play_loop = PlayLoop(
            game.key_bindings,
            game.rendering,
            replay_agent,
            model,
            view,
            screen,
            "Replay",
            allows_manual_control=False,
        )
        play_loop.run_episodes(
            lambda seed: open_replay(game, seed, session.rollout_settings, is_rendered=True), [seed]
        )

    video_path = experiment.directory / "replays" / f"{session.directory.name}_seed_{seed}.mp4"
    with open_video_writer(video_path, game.env_factory.info.frames_per_second) as write_frame:
        play_trial(VideoSink(write_frame), "")
    score_text = format_score(replay_agent.trial.info.score)
    logger.info(f"Seed {seed} scored {score_text}. Video: {video_path}")
    if should_open_window(config.visualization):
        with closing(Window(game.env_factory.info.frames_per_second)) as window:
            play_trial(window, PLAYBACK_HELP)
    result = {"seeds": session.result["seeds"], "returns": returns, "shown_seed": seed}
    return result | {"session": str(session.directory), "video": str(video_path)}


def _load_session_model(
    config: Config, experiment: Experiment, session: Session, game: GameComponents
) -> InferenceModel | None:
    """Return the world model that planned `session`, or None if the experiment lacks it."""
    if session.agent != "planner":
        return None
    model = load_experiment_model(config, experiment) if experiment.find_file(MODEL_FILE) else None
    if model and model.identity == session.model:
        return build_inference_model(config, model, game)
    logger.info("The session was recorded with another model, so its plans cannot be visualized.")
    return None
