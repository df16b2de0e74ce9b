"""Selects, orders and validates stages from their declarations."""

import logging
from collections.abc import Callable, Sequence

from epls.environment.task_check import check_task
from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, PRETRAINED_DIRECTORY
from epls.experiments.game_factory import assemble_game
from epls.experiments.paths import (
    find_iteration_source,
    find_opponent_path,
    find_vae_path,
    get_training_directory,
    is_training_on_collection,
)
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import list_episode_paths

logger = logging.getLogger(__name__)


def schedule_stages(stages: Sequence[Stage], config: Config) -> list[Stage]:
    """Return the enabled stages in the given order, each delayed until its producers have run."""
    pending = [stage for stage in stages if config.get_value(stage.flag)]
    if not pending:
        flags = (stage.flag for stage in stages if not hasattr(type(config), stage.flag))
        raise InputError(f"No stage is on. Set one of: {', '.join(flags)}.")
    replaced_names = {stage.replaces for stage in pending}
    pending, schedule = [stage for stage in pending if stage.name not in replaced_names], []

    trains_agent = (
        config.is_train_mdrnn or config.is_iterative_train_mdrnn or config.is_train_policy
    )
    if not config.has_environment and len(pending) > 1:
        pending = [stage for stage in pending if not stage.is_default]
    if (config.is_training or config.is_manual_game_play or config.is_export_minari) and not (
        trains_agent or config.experiment.find_file(MODEL_FILE, POLICY_FILE)
    ):
        for stage in [stage for stage in pending if stage.is_default]:
            logger.info(f"Skipping {stage.name}: {config.experiment.name} has no agent yet.")
            pending.remove(stage)

    def is_ready(stage: Stage) -> bool:
        inputs = set(stage.inputs(config))
        return not any(
            inputs.intersection(other_stage.outputs)
            for other_stage in pending
            if other_stage is not stage
        )

    while pending:
        schedule.append(next(filter(is_ready, pending), pending[0]))
        pending.remove(schedule[-1])
    return schedule


def validate_run(stages: Sequence[Stage], config: Config) -> None:
    """Raise `InputError`, before any stage runs, if an input is missing or a setting is invalid."""
    if config.experiment.directory.resolve().is_relative_to(PRETRAINED_DIRECTORY.resolve()):
        raise InputError(
            f"{PRETRAINED_DIRECTORY} holds the pretrained models. Choose another runs_dir."
        )
    for stage in stages if not config.has_environment else ():
        if stage.needs_environment:
            raise InputError(
                f'{stage.flag} needs an environment, but game is "{config.game}". Without one, '
                "use is_dream_play, is_export_onnx or epls.load_agent."
            )
    _check_game(stages, config)
    if config.forced_vae and not config.is_train_vae:
        find_vae_path(config, config.experiment)
    # Episodes are always checked: collection and training may use different directories.
    produced_artifacts: set[Artifact] = set()
    for stage in stages:
        for artifact in stage.inputs(config):
            if artifact not in produced_artifacts:
                _INPUT_CHECKS[artifact](config)
        stage.validate_config(config)
        produced_artifacts |= set(stage.outputs) - {Artifact.EPISODES}


def _check_game(stages: Sequence[Stage], config: Config) -> None:
    """Check the opponent, and build the game to report an invalid id or space early.

    The default game without `game_arguments` or a task is not built.
    """
    if config.opponent and not config.entry.has_opponent:
        raise InputError(f"{config.game} has no other side to control, so opponent must be unset.")
    find_opponent_path(config)
    artifacts = {
        artifact for stage in stages for artifact in (*stage.inputs(config), *stage.outputs)
    }
    may_use_policy = Artifact.POLICY in artifacts or config.experiment.find_file(POLICY_FILE)
    needs_frames = bool(artifacts - {Artifact.POLICY}) or not may_use_policy
    has_changes = config.game_arguments or config.planning.task or not config.entry.is_default
    if needs_frames and has_changes:
        check_task(assemble_game(config, config.action_repeat))


def _check_episode_count(config: Config) -> None:
    if config.is_importing_data:
        return
    directory = get_training_directory(config)
    episode_count = len(list_episode_paths(directory))
    if is_training_on_collection(config):
        episode_count = config.data_generator.rollouts or 2
    if episode_count < 2:
        raise InputError(
            f"Training needs at least 2 episodes, one of them held out, but {directory} would have "
            f"{episode_count}. Set is_generate_data with enough data_generator.rollouts, or "
            "data_dir to another episode directory."
        )


_INPUT_CHECKS: dict[Artifact, Callable[[Config], object]] = {
    Artifact.EPISODES: _check_episode_count,
    Artifact.VAE: lambda config: find_vae_path(config, config.experiment),
    Artifact.WORLD_MODEL: lambda config: (
        find_iteration_source(config)
        if config.is_iterative_train_mdrnn
        else config.experiment.find_model_path()
    ),
    Artifact.POLICY: lambda config: config.select_agent_experiment().find_agent_path("policy"),
}
