"""Rejects settings that exceed the memory, the disk or a step limit. Estimates are lower bounds."""

import shutil
from pathlib import Path
from typing import NamedTuple

from epls.experiments.config import Config
from epls.mdrnn.settings import VALIDATION_WINDOW_COUNT
from epls.planning.registry import PLANNERS
from epls.planning.search_settings import HorizonSettings
from epls.utility.parallel.cores import count_usable_cores
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.memory import BYTES_PER_TRAINED_WEIGHT, check_memory, format_bytes
from epls.utility.runtime.step_limits import StepLimit, check_step_count

COLLECTION_BATCH_SIZE = 8

_BYTES_PER_WORKER = 250e6
_BYTES_PER_RUNNING_EPISODE = 500e3
_BYTES_PER_LOGGED_IMAGE = 50e3


class EpisodeBatches(NamedTuple):
    """How a stage splits its episodes over worker processes."""

    episode_count: int
    max_size: int
    cores: int | None

    @property
    def size(self) -> int:
        return min(self.max_size, self.episode_count)

    @property
    def worker_count(self) -> int:
        return min(self.cores or count_usable_cores(), self.episode_count // self.size)


def check_worker_memory(config: Config, cores: int | None, config_key: str) -> None:
    if cores and not config.cluster.address:
        check_memory({config_key: _BYTES_PER_WORKER}, process_count=cores)


def check_vae_memory(config: Config, is_iterating: bool = False) -> None:
    latent_size, (first_channels, second_channels, dense_units) = (
        config.latent_size,
        config.vae.channels,
    )
    weight_count = (
        25 * first_channels * second_channels
        + 384 * first_channels
        + 32 * second_channels * dense_units
        + 3 * dense_units * latent_size
    )
    frame_bytes = (
        150_000 + 512 * first_channels + 128 * second_channels + 8 * dense_units + 16 * latent_size
    )
    batch_size, keypoint_count = config.vae_trainer.batch_size, config.vae.keypoint_count
    total_bytes = weight_count * BYTES_PER_TRAINED_WEIGHT + batch_size * frame_bytes
    keypoint_bytes = keypoint_count * (
        3 * keypoint_count * BYTES_PER_TRAINED_WEIGHT + batch_size * 4000
    )
    encoder_batch_size = config.iterative_trainer.encoder.batch_size * is_iterating
    image_bytes = config.vae_trainer.logging_num_reconstructions * _BYTES_PER_LOGGED_IMAGE
    check_memory(
        {
            "latent_size, vae.channels or vae_trainer.batch_size": total_bytes,
            "vae.keypoint_count": keypoint_bytes,
            "iterative_trainer.encoder.batch_size": encoder_batch_size * frame_bytes,
            "vae_trainer.logging_num_reconstructions": image_bytes,
        }
    )


def check_mdrnn_memory(config: Config) -> None:
    settings, trainer_settings = config.mdrnn, config.mdrnn_trainer
    hidden_units, mixture_size = settings.get_hidden_units(), _count_mixture_outputs(config)
    weight_count = hidden_units * (4 * (hidden_units + config.latent_size) + mixture_size)
    sequence_length = min(trainer_settings.sequence_length, config.data_generator.sequence_length)
    step_count = trainer_settings.batch_size * (sequence_length + settings.context_frames)
    training_bytes = weight_count * BYTES_PER_TRAINED_WEIGHT + step_count * 8 * (
        3 * hidden_units + 2 * mixture_size
    )
    actor_critic_units = settings.actor_critic_units
    actor_critic_weight_count = (
        3 * actor_critic_units * (config.latent_size + hidden_units + actor_critic_units)
    )
    head_weight_count = settings.head_units * (settings.head_units + hidden_units + mixture_size)
    # Held-out windows are padded to `imagined_steps`, however short the episodes are.
    window_bytes = 8 * config.latent_size * settings.context_frames + (
        trainer_settings.imagined_steps * (8 * hidden_units + 4 * mixture_size)
    )
    check_memory(
        {
            "latent_size, the mdrnn's sizes or mdrnn_trainer.batch_size": training_bytes,
            "mdrnn.head_units": head_weight_count * BYTES_PER_TRAINED_WEIGHT,
            "mdrnn.actor_critic_units": actor_critic_weight_count * BYTES_PER_TRAINED_WEIGHT,
            "mdrnn_trainer.imagined_steps or mdrnn.context_frames": VALIDATION_WINDOW_COUNT
            * window_bytes,
        }
    )


def check_agent_memory(config: Config) -> None:
    """Check the memory for the test suite's episodes and workers, and the planner's limits."""
    batches = get_test_batches(config)
    check_memory({"test_suite.episodes_per_batch": batches.size * _BYTES_PER_RUNNING_EPISODE})
    check_worker_memory(config, batches.cores, "test_suite.fixed_cores")
    check_search_limits(config, batches)


def get_test_batches(config: Config) -> EpisodeBatches:
    suite = config.test_suite
    return EpisodeBatches(suite.trials, suite.episodes_per_batch, suite.fixed_cores)


def check_search_limits(config: Config, batches: EpisodeBatches, source_key: str = "") -> None:
    """Check the step counts and the memory of the selected planner, while it plays `batches`.

    If `config` is derived from the user's, errors name the setting `source_key` that derives it.
    """
    if (search := config.planning.search) is None:
        return
    block = PLANNERS[config.planning.planning_agent].block
    keys = " or ".join(f"planning.{block}.{key}" for key in search.list_size_keys())
    keys = f"{keys} (as set by {source_key})" if source_key else keys
    hidden_units, plan_count = config.mdrnn.get_hidden_units(), search.plans_per_batch
    step_bytes = 4 * hidden_units + 2 * (config.latent_size + _count_mixture_outputs(config))
    plan_bytes = 24 * hidden_units + step_bytes * search.steps_per_plan
    pairing_bytes = 16 * plan_count**2 if search.has_quadratic_memory else 0
    episode_bytes = plan_count * plan_bytes + pairing_bytes + 8 * search.steps_per_decision
    # Correlated noise uses a (horizon, horizon) matrix.
    noise_bytes = 16 * search.horizon**2 if isinstance(search, HorizonSettings) else 0
    process_count = 1 if config.cluster.address else batches.worker_count
    check_memory({keys: batches.size * episode_bytes + noise_bytes}, process_count)
    check_step_count(keys, search.steps_per_decision, StepLimit.MODEL_STEPS)
    check_step_count(keys, search.sequential_steps, StepLimit.SEQUENTIAL_MODEL_STEPS)


def estimate_decisions(config: Config, episode_count: int | None, sequence_length: int) -> int:
    """Estimate the decision count of `episode_count` random-play episodes; 0 if it is None."""
    typical_length = -(-config.entry.min_episode_frames // config.action_repeat)
    return (episode_count or 0) * min(sequence_length, typical_length)


def check_episode_disk_space(
    config: Config, directory: Path, decision_count: int, config_key: str
) -> None:
    """Raise `InputError`, naming `config_key`, if `decision_count` decisions do not fit on disk.

    Episodes that are already in `directory` count as available space.
    """
    existing_parent = next(
        filter(Path.exists, (directory.absolute(), *directory.absolute().parents))
    )
    stored_bytes = sum(path.stat().st_size for path in directory.glob("*.npz"))
    available_bytes = shutil.disk_usage(existing_parent).free + stored_bytes
    if (required_bytes := decision_count * config.entry.bytes_per_decision) > available_bytes:
        raise InputError(
            f"The episodes need about {format_bytes(required_bytes)} of disk space, but "
            f"{format_bytes(available_bytes)} is available in {directory}. Lower {config_key}."
        )


def _count_mixture_outputs(config: Config) -> int:
    return 2 * config.mdrnn.num_gaussians * config.latent_size
