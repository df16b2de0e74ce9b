"""One iteration: alternate collection with training on the replay buffer, and then validate."""

import logging
import math
import time
from dataclasses import replace

import torch

from epls.environment.interface import describe_interface
from epls.experiments.artifact_migration import list_legacy_iteration_keys, migrate_checkpoint
from epls.experiments.budgets import IterationBudget
from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.game_factory import assemble_game
from epls.experiments.identity import describe_episodes, fingerprint_inputs
from epls.experiments.trainers.networks import add_continuation, create_training_run
from epls.experiments.trainers.replay_buffer import open_replay_buffer
from epls.experiments.trainers.rounds import RoundCollector
from epls.experiments.trainers.validation import evaluate_iteration
from epls.training.loop import TrainingRun
from epls.training.mdrnn_trainer import MdrnnTrainer
from epls.training.replay_buffer import format_tag, list_tags
from epls.training.vae_trainer import train_vae
from epls.utility.config.settings import TrainerSettings
from epls.utility.nn.curve_log import CurveLog
from epls.utility.parallel.workers import Workers
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.episodes import StoredEpisode, count_frames, open_intact_episodes
from epls.world_model.model import WorldModel, upgrade_actor_critic

logger = logging.getLogger(__name__)

_DEFAULT_VAE_EPOCHS = 3


def run_iteration(
    config: Config,
    experiment: Experiment,
    workers: Workers,
    model: WorldModel,
    initial_episodes: list[StoredEpisode],
    is_legacy: bool,
    budget: IterationBudget | None,
    log: CurveLog,
) -> WorldModel:
    """Train the networks of `model` in place, and return it with a new validation row.

    With `is_legacy`, the episodes that a release before 0.4.0 collected for it are reused.
    """
    start_time, settings, metadata = time.monotonic(), config.iterative_trainer, model.metadata
    iteration, buffer = len(metadata.iterations), open_replay_buffer(config)
    name, game = f"iteration_{iteration:03}", assemble_game(config, metadata.action_repeat)
    tag = format_tag(metadata.fingerprint, iteration)
    if not (is_legacy and buffer.find_paths(tag)):
        tag = format_tag(fingerprint_inputs(metadata.iteration_inputs, model.identity), iteration)
    is_replaying = settings.replay_buffer.is_replay_buffer
    older_episodes = open_intact_episodes(
        buffer.list_paths(list_tags(metadata))[-buffer.max_size :] if is_replaying else []
    )
    max_frames = budget.collection_frames if budget else None
    rounds = RoundCollector(
        config, workers, model, name, tag, max_frames, [*initial_episodes, *older_episodes], log
    )
    episodes = new_episodes = rounds.collect_before_epoch(1)
    if is_replaying:
        buffered_episodes = [*older_episodes, *new_episodes][-buffer.max_size :]
        episodes = [*initial_episodes, *buffered_episodes]
        collected_count = sum(row.get("episode_count", 0) for row in metadata.iterations)
        expected_count = min(collected_count + len(new_episodes), buffer.max_size)
        if len(buffered_episodes) < expected_count:
            logger.warning(
                f"Continuing with {len(buffered_episodes)} of the replay buffer's "
                f"{expected_count} episodes. The others are not in {buffer.directory}."
            )
            changes = {"buffer_episode_count": [expected_count, len(buffered_episodes)]}
            metadata = replace(
                metadata,
                continuations=add_continuation(metadata, "buffer", model.identity, changes),
            )
    dataset = Dataset.split(episodes, config.mdrnn_trainer.train_test_files_ratio)
    inputs = metadata.iteration_inputs | describe_episodes(episodes)

    def prepare_training[SettingsType: TrainerSettings](
        block: str, network: torch.nn.Module, base_settings: SettingsType, epochs: int
    ) -> tuple[SettingsType, TrainingRun]:
        trainer_settings = base_settings.derive_schedule(epochs, settings.learning_rate_share)
        fingerprint = fingerprint_inputs(inputs, f"{name}_{block}", model.identity)
        run = create_training_run(config, experiment, f"{name}_{block}", fingerprint, log)
        legacy_keys = list_legacy_iteration_keys(
            config, block, trainer_settings, dataset, model.identity
        )
        if network is model.mdrnn:  # only now, since the keys above hash the stored weights
            upgrade_actor_critic(model.mdrnn, game.action_space, config.seed)
        migrate_checkpoint(
            config, trainer_settings, f"{name}_{block}", legacy_keys, run.checkpoint, network
        )
        return trainer_settings, run

    vae_epochs = 0 if config.forced_vae else settings.vae_epochs
    if vae_epochs is None and not model.vae.image_keys:
        vae_epochs = _DEFAULT_VAE_EPOCHS
    if vae_epochs:
        train_vae(
            model.vae,
            game,
            dataset,
            *prepare_training("vae", model.vae, config.vae_trainer, vae_epochs),
        )
    trainer = MdrnnTrainer(
        model.mdrnn,
        model.vae,
        game,
        dataset,
        *prepare_training("mdrnn", model.mdrnn, config.mdrnn_trainer, rounds.epoch_count),
        rounds.count_batches_per_epoch(),
    )
    if vae_epochs is None:
        trainer.enable_vae_training(config.vae_trainer, settings.encoder)
    metrics, new_episodes = trainer.train(rounds.collect_before_epoch), rounds.episodes
    metadata = replace(
        metadata,
        frames=metadata.frames + count_frames(new_episodes),
        held_out=metrics,
        game_arguments=dict(game.arguments),
        interface=describe_interface(game),
    )
    scored_episodes = rounds.collector.list_whole_episodes(new_episodes) or new_episodes
    max_frames, trial_count = None, settings.test_trials
    if budget:
        max_frames, trial_count = budget.plan_validation(count_frames(new_episodes), trial_count)
    return evaluate_iteration(
        config,
        workers,
        log,
        replace(model, metadata=metadata, samples=trainer.draw_samples()),
        start_time,
        max_frames,
        trial_count,
        scored_episodes[-math.ceil(len(scored_episodes) / 4) :],
        episodes=tag,
        episode_count=len(new_episodes),
        rounds=rounds.curve,
    )
