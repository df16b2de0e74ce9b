"""Trains an experiment's VAE and MDRNN on its initial episodes."""

import logging
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import Any

from epls.environment.interface import describe_interface
from epls.experiments.artifact_migration import (
    list_legacy_fingerprints,
    migrate_checkpoint,
    migrate_vae_checkpoint,
)
from epls.experiments.artifacts import load_experiment_vae
from epls.experiments.config import Config
from epls.experiments.curve_logs import Rank, open_experiment_log
from epls.experiments.experiment import MODEL_FILE, VAE_FILE, Experiment
from epls.experiments.factories import check_observation_spec, select_planning_cost
from epls.experiments.game_factory import assemble_game
from epls.experiments.identity import (
    RESTART_KEYS,
    Inputs,
    describe_mdrnn,
    describe_vae,
    find_changes,
    fingerprint_inputs,
    format_changes,
    is_under_any,
)
from epls.experiments.records import backup_artifact, record_artifact
from epls.experiments.stored_settings import get_game_settings, read_legacy_settings
from epls.experiments.task_summary import log_task_summary, save_input_image
from epls.experiments.trainers.initial_data import load_initial_dataset
from epls.policies.stored import StoredPolicy
from epls.training.data_check import check_observations
from epls.training.device_check import choose_training_device
from epls.training.loop import TrainingRun
from epls.training.mdrnn_trainer import MdrnnTrainer, compute_reward_scale
from epls.training.vae_trainer import train_vae
from epls.utility.config.settings import TrainerSettings
from epls.utility.nn.curve_log import CurveLog
from epls.utility.numerics.seeds import create_rng
from epls.utility.parallel.workers import Workers
from epls.utility.spaces.observations import FRAME_SPEC, index_observations
from epls.utility.storage.episodes import stream_episodes
from epls.utility.storage.files import discard_if_corrupt
from epls.utility.storage.observation_statistics import compute_statistics
from epls.utility.storage.tensor_files import compute_identity
from epls.vae.network import describe_parts
from epls.world_model.metadata import ModelMetadata
from epls.world_model.model import (
    TrainedVae,
    WorldModel,
    create_mdrnn,
    create_vae,
    upgrade_actor_critic,
)

logger = logging.getLogger(__name__)


def create_training_run(
    config: Config, experiment: Experiment, name: str, fingerprint: str, log: CurveLog
) -> TrainingRun:
    """`fingerprint` keys the checkpoint, so it must hash the inputs and the initial weights."""
    return TrainingRun(
        directory=experiment.directory / "checkpoints",
        fingerprint=fingerprint,
        seed=int(create_rng(config.seed, name).integers(2**31)),
        device=choose_training_device(config.device),
        log=log,
    )


def load_if_intact[Stored: (TrainedVae, WorldModel, StoredPolicy)](
    stored_class: type[Stored], path: Path
) -> Stored | None:
    if path.exists():
        with discard_if_corrupt():
            return stored_class.load(path)
    return None


def train_experiment_vae(
    config: Config, experiment: Experiment, workers: Workers
) -> dict[str, Any]:
    """Train and store the VAE, unless the stored one has the same inputs."""
    game, path = assemble_game(config, config.action_repeat), experiment.directory / VAE_FILE
    dataset = load_initial_dataset(config, game)
    inputs, continuations = describe_vae(config, dataset.episodes), []
    get_statistics = cache(partial(compute_statistics, dataset.episodes))
    spec = game.observation_adapter.spec
    parts = [] if spec == FRAME_SPEC else describe_parts(spec, get_statistics())
    vae = create_vae(config.latent_size, config.vae, len(game.labels.names), config.seed, parts)
    stored_path = path if path.exists() else path.with_name(MODEL_FILE)
    if stored := load_if_intact(TrainedVae, stored_path):
        legacy_fingerprints = list_legacy_fingerprints(config, "vae", dataset)
        changes = _find_stored_changes(stored.metadata, inputs, stored_path, legacy_fingerprints)
        changes |= {} if stored_path == path else {"file": [MODEL_FILE, VAE_FILE]}
        changes |= _find_size_changes("vae", stored.network.sizes, vae.sizes)
        if _is_finished(stored.metadata, changes, config.vae_trainer, "VAE"):
            return _report_already_trained(stored_path, stored.metadata)
        if _should_continue("VAE", stored_path, changes, config.vae_trainer):
            vae = stored.network
            continuations = add_continuation(stored.metadata, "VAE", compute_identity(vae), changes)
    if not config.is_generate_data:
        log_task_summary(game)
    (episode,) = stream_episodes(dataset.training[:1])
    save_input_image(experiment, episode.observations)
    check_observations(game, get_statistics())
    # Fingerprint the weights before `adapt_to_data`, whose rounding depends on the BLAS build.
    fingerprint = fingerprint_inputs(inputs, "vae", compute_identity(vae))
    with open_experiment_log(config, experiment, Rank.VAE, fingerprint) as log:
        run = create_training_run(config, experiment, "vae", fingerprint, log)
        if not continuations:
            first_observations = index_observations(episode.observations, slice(256))
            vae.adapt_to_data(get_statistics(), first_observations)
            migrate_vae_checkpoint(config, run.checkpoint)
        metrics = train_vae(vae, game, dataset, config.vae_trainer, run)
    backup_artifact(experiment, VAE_FILE)
    metadata = ModelMetadata.from_game(
        game,
        fingerprint_inputs(inputs),
        dataset.frames,
        held_out=metrics,
        inputs=inputs,
        continuations=continuations,
    )
    TrainedVae(vae, metadata).save(path)
    record_artifact(config, experiment, VAE_FILE)
    run.checkpoint.unlink(missing_ok=not vae.is_trainable)
    return {"path": str(path), "held_out": metrics, "continuations": continuations}


def train_experiment_mdrnn(
    config: Config, experiment: Experiment, workers: Workers
) -> dict[str, Any]:
    """Train the MDRNN and store it with its VAE, unless the stored model has the same inputs."""
    game, path = assemble_game(config, config.action_repeat), experiment.directory / MODEL_FILE
    dataset, trained_vae = (
        load_initial_dataset(config, game),
        load_experiment_vae(config, experiment),
    )
    vae, vae_identity = trained_vae.network, compute_identity(trained_vae.network)
    check_observation_spec(vae, trained_vae.metadata, game)
    is_value_of_cost = select_planning_cost(config, vae, game) is not None
    inputs = describe_mdrnn(config, dataset.episodes, vae_identity, is_value_of_cost)
    create_network = partial(
        create_mdrnn,
        vae,
        game.action_space,
        compute_reward_scale(game, dataset),
        config.mdrnn,
        config.seed,
        is_value_of_cost,
        info_keys=game.info_keys,
    )
    mdrnn = new_mdrnn = create_network()
    continuations = [
        record for record in trained_vae.metadata.continuations if record["stage"] == "VAE"
    ]
    legacy_fingerprints = list_legacy_fingerprints(config, "mdrnn", dataset, vae_identity)
    if stored := load_if_intact(WorldModel, path):
        changes = _find_stored_changes(stored.metadata, inputs, path, legacy_fingerprints)
        changes |= _find_size_changes("mdrnn", stored.mdrnn.trained_sizes, mdrnn.trained_sizes)
        if stored.metadata.fingerprint in legacy_fingerprints:
            changes.pop("mdrnn.is_value_of_cost", None)  # an upgrade alone retrains nothing
        changes |= find_changes(
            {"vae_weights": compute_identity(stored.vae)}, {"vae_weights": vae_identity}
        )
        if _is_finished(stored.metadata, changes, config.mdrnn_trainer, "MDRNN"):
            return _report_already_trained(path, stored.metadata)
        if _should_continue("MDRNN", path, changes, config.mdrnn_trainer):
            mdrnn = stored.mdrnn
            continuations = add_continuation(stored.metadata, "MDRNN", stored.identity, changes)
    fingerprint = fingerprint_inputs(inputs, "mdrnn", compute_identity(mdrnn))
    is_new = mdrnn is new_mdrnn
    legacy_identity = compute_identity(create_network(has_q_critics=False) if is_new else mdrnn)
    legacy_keys = [(key, legacy_identity) for key in legacy_fingerprints]
    upgrade_actor_critic(mdrnn, game.action_space, config.seed)
    with open_experiment_log(config, experiment, Rank.MDRNN, fingerprint) as log:
        run = create_training_run(config, experiment, "mdrnn", fingerprint, log)
        settings = config.mdrnn_trainer
        migrate_checkpoint(config, settings, "mdrnn", legacy_keys, run.checkpoint, mdrnn)
        trainer = MdrnnTrainer(mdrnn, vae, game, dataset, settings, run)
        if is_new:
            trainer.task.set_delta_units()
        metrics = trainer.train()
    if not experiment.is_iterative:
        retire_iterated_model(experiment.iterative)
    backup_artifact(experiment, MODEL_FILE)
    metadata = ModelMetadata.from_game(
        game,
        fingerprint_inputs(inputs),
        dataset.frames,
        held_out=metrics,
        inputs=inputs,
        continuations=continuations,
        interface=describe_interface(game),
    )
    WorldModel(vae, mdrnn, metadata, trainer.draw_samples()).save(path)
    record_artifact(config, experiment, MODEL_FILE)
    run.checkpoint.unlink()
    return {"path": str(path), "held_out": metrics, "continuations": continuations}


def retire_iterated_model(experiment: Experiment) -> None:
    """Move an iterated model and its curve to the backups, so that no name selects it."""
    backup_artifact(experiment, MODEL_FILE, is_moving=True)
    for path in list(experiment.directory.glob("iterations.*")):
        path.unlink()  # the backup's metadata holds the same rows


def add_continuation(
    metadata: ModelMetadata, stage: str, identity: str, changes: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return the stored continuations, plus one from the weights with this `identity`."""
    return [*metadata.continuations, {"stage": stage, "from": identity, "changes": changes}]


def _find_stored_changes(
    metadata: ModelMetadata, inputs: Inputs, path: Path, legacy_fingerprints: Collection[str]
) -> dict[str, Any]:
    if metadata.inputs:
        return find_changes(metadata.inputs, inputs)
    seed = read_legacy_settings(path.parent).get("seed", inputs["seed"])
    changes = find_changes(inputs | get_game_settings(metadata), inputs)
    if metadata.fingerprint in legacy_fingerprints:
        return changes
    return changes | find_changes(inputs | {"seed": seed, "episodes": "not recorded"}, inputs)


def _find_size_changes(
    block: str, stored_sizes: dict[str, Any], sizes: dict[str, Any]
) -> dict[str, Any]:
    return {
        f"{block}.{name}": [stored_sizes.get(name), sizes.get(name)]
        for name in sizes | stored_sizes
        if stored_sizes.get(name) != sizes.get(name)
    }


def _is_finished(
    metadata: ModelMetadata, changes: dict[str, Any], settings: TrainerSettings, stage: str
) -> bool:
    is_continued = any(record["stage"] == stage for record in metadata.continuations)
    return not changes and (settings.is_continue_model or not is_continued)


def _should_continue(
    name: str, path: Path, changes: dict[str, Any], settings: TrainerSettings
) -> bool:
    """Decide whether training starts from the stored weights, and log the decision."""
    is_continuing = settings.is_continue_model and not any(
        is_under_any(key, RESTART_KEYS) for key in changes
    )
    action = (
        f"Continuing from the {name} in"
        if is_continuing
        else f"Restarting with a new {name}, to replace"
    )
    logger.info(f"{action} {path}. Changed: {format_changes(changes) or 'is_continue_model'}.")
    return is_continuing


def _report_already_trained(path: Path, metadata: ModelMetadata) -> dict[str, Any]:
    logger.info(f"{path} is already trained on this data with these settings.")
    return {
        "path": str(path),
        "held_out": metadata.held_out,
        "continuations": metadata.continuations,
    }
