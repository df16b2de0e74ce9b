"""Decides whether a policy's training is finished, resumes, continues or restarts."""

import logging
from pathlib import Path

from epls.environment.episode_runner import RolloutSettings
from epls.environment.exploration import UniformRandomAgent
from epls.environment.lockstep import play_episodes
from epls.environment.replay_check import USER_CODE_CHECK
from epls.experiments.artifact_migration import load_legacy_config
from epls.experiments.config import Config
from epls.experiments.experiment import POLICY_FILE, Experiment
from epls.experiments.identity import describe_policy, find_changes, format_changes
from epls.experiments.records import backup_artifact
from epls.experiments.trainers.networks import load_if_intact
from epls.policies.stored import StoredPolicy
from epls.policies.training import PolicyTraining
from epls.utility.numerics.seeds import derive_training_seeds
from epls.utility.storage.episodes import list_episode_paths, open_intact_episodes
from epls.utility.storage.files import discard_if_corrupt, write_bytes
from epls.utility.storage.tensor_files import CHECKPOINT_FORMAT
from epls.utility.storage.tensor_headers import read_header

logger = logging.getLogger(__name__)

STEP_LIMIT_KEY = "max_environment_steps"
"""It is among a policy's inputs only if it shortened the training."""
_BUDGET_KEYS = {
    STEP_LIMIT_KEY,
    "policy.generations",
    "policy.target_score",
    "policy.learning.frames",
    "policy.learning.validations",
}


def resume_policy_training(
    config: Config, experiment: Experiment, training: PolicyTraining, checkpoint: Path
) -> StoredPolicy | None:
    """Return the stored policy if it is this run's finished result.

    Otherwise restore `training.state` from the checkpoint of the same run or of a shorter one, and
    back up a stored policy that the run will replace.
    """
    _verify_game(config, experiment, training, checkpoint)
    stored, state, inputs, source = (
        load_if_intact(StoredPolicy, experiment.directory / POLICY_FILE),
        training.state,
        describe_policy(config),
        checkpoint,
    )
    changes, step_limit = {}, {STEP_LIMIT_KEY: state.max_frames}
    if stored:
        legacy_config = load_legacy_config(config, experiment.directory)
        stored_inputs = stored.metadata.inputs or describe_policy(legacy_config or config)
        changes = find_changes(stored_inputs, inputs)
        if STEP_LIMIT_KEY in stored_inputs or _exceeds_step_limit(
            training, stored.metadata.frames, checkpoint
        ):
            changes |= find_changes(stored_inputs, step_limit)
        # A learning rate that anneals over `frames` puts that key into the fingerprint.
        if (
            "policy.learning.frames" in changes
            and changes.keys() <= _BUDGET_KEYS
            and not checkpoint.exists()
        ):
            source = checkpoint.with_stem(stored.metadata.fingerprint)
    if _is_beyond_budget(config, training, source):
        experiment.backup_files([checkpoint], is_moving=True)
        checkpoint.with_suffix(".frames").unlink(missing_ok=True)
    elif source.exists():
        with discard_if_corrupt():
            state.restore_state(source)
            logger.info(f"{source} has reached {training.unit} {state.steps}.")
    state.restore_usage()
    is_same_run = stored is not None and stored.metadata.fingerprint == source.stem
    if stored and is_same_run and not changes:
        if stored.metadata.inputs.get("is_finished"):
            return stored
    elif stored:
        logger.info(
            f"Replacing the stored policy. Changed: {format_changes(changes) or 'its inputs'}."
        )
        backup_artifact(experiment, POLICY_FILE)
    budget_changes = (
        find_changes(state.inputs, inputs) if state.inputs else changes if is_same_run else {}
    )
    if STEP_LIMIT_KEY in state.inputs:
        budget_changes |= find_changes(state.inputs, step_limit)
    if state.steps and budget_changes:
        logger.info(f"Continuing that run. Changed: {format_changes(budget_changes)}.")
        state.continuations.append(
            {"stage": "policy", "from": f"{training.unit} {state.steps}", "changes": budget_changes}
        )
    state.inputs = inputs
    return None


def _exceeds_step_limit(training: PolicyTraining, frame_count: int, checkpoint: Path) -> bool:
    """Return whether `frame_count`, or a batch before `checkpoint`, needed a larger step budget."""
    if (max_frames := training.state.max_frames) is None:
        return False
    if checkpoint.exists():
        with discard_if_corrupt():
            header = read_header(checkpoint, CHECKPOINT_FORMAT)
            frame_count = max(frame_count, header["frames"], header.get("required_frames", 0))
    return frame_count > max_frames


def _is_beyond_budget(config: Config, training: PolicyTraining, checkpoint: Path) -> bool:
    """Return whether a run with this config would have stopped before the checkpoint's step."""
    if _exceeds_step_limit(training, 0, checkpoint):
        logger.info(f"Restarting: {checkpoint} needed more than {STEP_LIMIT_KEY} allows.")
        return True
    if checkpoint.exists():
        with discard_if_corrupt():
            header, target = read_header(checkpoint, CHECKPOINT_FORMAT), config.policy.target_score
            step_count = header.get("rounds", len(header["history"]))
            stop_steps = [
                row[training.unit]
                for row in header["validations"]
                if target is not None and row["mean"] >= target
            ]
            if step_count > (last_step := min([training.step_count, *stop_steps])):
                logger.info(
                    f"Restarting: {checkpoint} is past {training.unit} {last_step}, "
                    "where this config stops."
                )
                return True
    return False


def _verify_game(
    config: Config, experiment: Experiment, training: PolicyTraining, checkpoint: Path
) -> None:
    """Replay a few random episodes that were stored when a user's game was first trained on.

    If they differ, the training's files go to the backups.
    """
    if not (config.modules and config.is_verify_episodes):
        return
    if training.state.max_frames is not None:
        logger.info(f"The game's code is not checked for changes: that would use {STEP_LIMIT_KEY}.")
        return
    game, check = training.game, USER_CODE_CHECK
    probe_directory = checkpoint.with_name(f"probes_{training.fingerprint}")
    probes = open_intact_episodes(list_episode_paths(probe_directory))
    changes = (check.find_change(game, probe.load(), check.max_decisions) for probe in probes)
    if change := next(filter(None, changes), None):
        logger.info(f"{game.id} now gives other {change}, so training restarts.")
        backup_artifact(experiment, POLICY_FILE, is_moving=True)
        experiment.backup_files([checkpoint, *checkpoint.parent.glob("start_*")], is_moving=True)
    elif not (probes or checkpoint.exists()):  # nothing shows on which game a stored policy trained
        backup_artifact(experiment, POLICY_FILE, is_moving=True)
    if change or len(probes) < check.episode_count:
        seeds = derive_training_seeds(check.episode_count, config.seed, "probe")
        settings = RolloutSettings(None, max_decisions=check.max_decisions)
        for episode in play_episodes(
            game, UniformRandomAgent(game.action_space, config.seed), seeds, settings
        ):
            write_bytes(probe_directory / f"{episode.info.seed}.npz", episode.serialize())
