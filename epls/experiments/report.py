"""Writes an experiment's `report.html` at the end of every run."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from epls.experiments.config import Config, build_config_type
from epls.experiments.curve_logs import get_curve_directory
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, VAE_FILE, Experiment
from epls.experiments.factories import build_agent, build_game, build_inference_model
from epls.experiments.game_factory import get_observation_type
from epls.experiments.reference import load_reference_curve
from epls.experiments.trainers.replay_buffer import list_training_paths
from epls.policies.registry import POLICY_KINDS
from epls.policies.stored import StoredPolicy
from epls.policies.training import HISTORY_PLOT
from epls.tests_custom import report_episodes as episode_sections
from epls.tests_custom import report_overview as overview
from epls.tests_custom import report_sections as sections
from epls.tests_custom import report_training as training
from epls.tests_custom.report import Section, render_report
from epls.tests_custom.session import SESSIONS_DIRECTORY, Session
from epls.utility.config.credentials import redact_credentials
from epls.utility.config.layers import list_fields
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.versions import get_versions
from epls.utility.spaces.observations import index_observations
from epls.utility.storage.curves import Curves
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.episodes import StoredEpisode
from epls.utility.storage.files import write_bytes
from epls.utility.storage.sessions import list_finished_sessions
from epls.utility.storage.tables import write_table
from epls.world_model.inference import InferenceModel
from epls.world_model.model import TrainedVae, WorldModel

logger = logging.getLogger(__name__)


def write_report(
    config: Config, experiment: Experiment, seconds_by_stage: dict[str, float]
) -> None:
    """Write the experiment's results, this run's stage durations and its settings as HTML."""
    directory, experiment = experiment.directory, config.get_experiment(experiment.name)
    redacted_config = config.model_copy(
        update={"game_arguments": redact_credentials(config.game_arguments)}
    )
    setting_rows = [
        {"key": key, "value": json.dumps(redacted_config.get_value(key), ensure_ascii=False)}
        for key, _ in list_fields(build_config_type())
    ]
    run_section = Section(
        "This run",
        ", ".join(
            f"{name} {version}" for name, version in get_versions(config.entry.libraries).items()
        ),
        rows=[{"stage": name, "seconds": seconds} for name, seconds in seconds_by_stage.items()],
        collapsed_tables={"Settings": setting_rows},
    )
    page = render_report(
        experiment.name, [*_build_result_sections(config, experiment), run_section]
    )
    write_bytes(directory / "report.html", page.encode())
    logger.info(f"Report: {directory / 'report.html'}")


def _build_result_sections(config: Config, experiment: Experiment) -> list[Section]:
    directory, sessions, model, policy = experiment.directory, [], None, None
    for session_directory in list_finished_sessions(directory / SESSIONS_DIRECTORY):
        with _skip_if_unreadable():
            sessions.append(Session.load(session_directory))
    if path := experiment.find_file(MODEL_FILE):
        with _skip_if_unreadable():
            model = WorldModel.load(path)
    if policy_path := experiment.find_file(POLICY_FILE):
        with _skip_if_unreadable():
            policy = StoredPolicy.load(policy_path)
    current_models = [agent.identity for agent in (model, policy) if agent]
    session = _select_session(config, [x for x in sessions if x.model in current_models])
    episodes: list[StoredEpisode] = []
    with _skip_if_unreadable():
        paths = list_training_paths(config, experiment, model.metadata if model else None)
        episodes = [x for x in map(StoredEpisode.open, paths) if x.info.game == config.game_id]
    warnings = [*overview.diagnose_model(model.metadata.held_out if model else {})]
    with _skip_if_unreadable():
        warnings[:0] = overview.diagnose_rewards(episodes)
    warnings += overview.diagnose_score(session) if session else ()
    curves = Curves.read(get_curve_directory(experiment)).join_segments()
    result_sections = [overview.build_overview_section(session, warnings)]
    if policy and policy_path:
        plot_path = next(policy_path.parent.glob(HISTORY_PLOT), None)
        validations = policy.metadata.iterations
        result_sections.append(training.build_policy_training_section(plot_path, validations))
    iterations, reference = model.metadata.iterations if model else [], load_reference_curve(config)
    result_sections += training.build_learning_sections(iterations, reference, curves)
    with _skip_if_unreadable():
        if session:
            result_sections += _build_trial_sections(config, session, model, policy)
        elif episodes:
            result_sections += _build_data_sections(config, experiment, episodes, model)
    result_sections += (
        _build_score_sections(sessions, directory, current_models) if sessions else ()
    )
    result_sections += training.build_loss_sections(curves)
    with _skip_if_unreadable():
        result_sections += sections.build_study_sections(directory, current_models)
    return result_sections


@contextmanager
def _skip_if_unreadable() -> Iterator[None]:
    """Log and skip a corrupt or missing file, so that it cannot fail a run that did not use it."""
    try:
        yield
    except (InputError, FileNotFoundError) as error:
        logger.info(f"Left out of the report: {error}")


def _build_score_sections(
    sessions: list[Session], directory: Path, current_models: list[str]
) -> Iterator[Section]:
    """Yield the score tables. Also write the scores and paired differences to `directory`."""
    score_rows = sections.format_score_rows(sessions, current_models)
    write_table(directory / "scores.csv", score_rows)
    note = "Means and standard deviations over episodes. scores.csv also has the intervals."
    yield Section("All scores", note, sections.condense_score_rows(score_rows))
    if metric_rows := sections.format_metric_rows(sessions):
        write_table(directory / "metrics.csv", metric_rows)
        yield Section("Metrics", "Each is one value per episode, averaged over them.", metric_rows)
    if kind_rows := [
        row
        for latest_session in {session.scenario.name: session for session in sessions}.values()
        for row in latest_session.result.get("by_kind", [])
    ]:
        yield Section("Successes by kind", "From each scenario's latest session.", kind_rows)
    if paired_rows := sections.format_paired_rows(sessions):
        write_table(directory / "paired_differences.csv", paired_rows)
        yield Section(
            "Paired differences",
            "This experiment's return minus the compared experiment's, on the same seeds.",
            paired_rows,
        )


def _select_session(config: Config, sessions: list[Session]) -> Session | None:
    """Return the latest session with the config's game conditions.

    A session of the game's first scenario takes precedence.
    """
    conditions = config.game_id, redact_credentials(config.game_arguments), config.opponent
    sessions = [x for x in sessions if (x.game, x.game_arguments, x.opponent) == conditions]
    default_sessions = [x for x in sessions if x.scenario.name == config.entry.scenarios[0].name]
    return next(reversed(default_sessions or sessions), None)


def _build_trial_sections(
    config: Config, session: Session, model: WorldModel | None, policy: StoredPolicy | None
) -> Iterator[Section]:
    game = build_game(config, session.action_repeat, get_observation_type(session.agent))
    source = f"the trial with seed {(seed := session.result['seeds'][0])}"
    yield from episode_sections.build_video_sections(session)
    if session.agent != "planner" and not POLICY_KINDS[session.agent].uses_world_model:
        if policy and policy.identity == session.model:
            agent = build_agent(config, policy)
            yield from episode_sections.build_attention_sections(session, game, agent)
    elif model and (model.metadata.game, model.metadata.action_repeat) == (
        game.id,
        game.action_repeat,
    ):
        steps = episode_sections.replay_dream_steps(session, game)
        inference_model = build_inference_model(config, model, game)
        yield episode_sections.build_dream_section(inference_model, *steps, source)
    yield episode_sections.build_actions_section(session.load_trial(seed), source)
    yield episode_sections.build_worst_trials_section(session, game)


def _build_data_sections(
    config: Config, experiment: Experiment, episodes: list[StoredEpisode], model: WorldModel | None
) -> Iterator[Section]:
    """Without a session, show a held-out episode through the stored networks."""
    if len(episodes) < 2:
        return
    held_out = Dataset.split(episodes, config.mdrnn_trainer.train_test_files_ratio).held_out
    episode, source = held_out[-1].load(), "a held-out episode"
    vae = TrainedVae.load(path).network if (path := experiment.find_file(VAE_FILE)) else None
    if model and model.vae.accepts(episode.info.observation_spec):
        inference_model = InferenceModel(model, torch.device("cpu"))
        yield episode_sections.build_dream_section(
            inference_model, episode.observations, episode.actions, source
        )
    elif vae and vae.accepts(episode.info.observation_spec):
        steps = episode_sections.select_dream_steps(len(episode.actions))
        observations = index_observations(episode.observations, slice(steps.start, steps.stop + 1))
        yield episode_sections.build_reconstruction_section(vae, observations, source)
    yield episode_sections.build_actions_section(episode, source)
