"""The stage that retrains the world model on the planner's episodes, as `iterative_<name>`."""

from epls.experiments.config import Config
from epls.experiments.durations import Workload
from epls.experiments.paths import get_buffer_directory
from epls.experiments.resources import (
    COLLECTION_BATCH_SIZE,
    EpisodeBatches,
    check_agent_memory,
    check_episode_disk_space,
    check_mdrnn_memory,
    check_search_limits,
    check_vae_memory,
    check_worker_memory,
    estimate_decisions,
)
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.step_limits import StepLimit, check_step_count


def validate_config(config: Config) -> None:
    settings = config.iterative_trainer
    collection_batches = EpisodeBatches(
        settings.num_rollouts or COLLECTION_BATCH_SIZE,
        COLLECTION_BATCH_SIZE,
        settings.fixed_cpu_cores,
    )
    check_vae_memory(config, is_iterating=True)
    check_mdrnn_memory(config)
    check_agent_memory(config)
    check_worker_memory(config, settings.fixed_cpu_cores, "iterative_trainer.fixed_cpu_cores")
    check_search_limits(
        config.override_for_collection(), collection_batches, "iterative_trainer.collector_settings"
    )
    for key in ("num_iterations", "rounds", "max_epochs", "vae_epochs"):
        check_step_count(f"iterative_trainer.{key}", getattr(settings, key) or 0, StepLimit.ROUNDS)
    decisions_per_iteration = (
        estimate_decisions(config, settings.num_rollouts, settings.sequence_length)
        or settings.decisions
    )
    update_count = int(settings.updates_per_decision * decisions_per_iteration)
    if not settings.max_epochs:
        keys = "iterative_trainer.updates_per_decision or iterative_trainer.decisions"
        check_step_count(keys, update_count, StepLimit.GRADIENT_STEPS)
    check_step_count(
        "iterative_trainer.encoder.update_share",
        int(settings.encoder.update_share * update_count),
        StepLimit.GRADIENT_STEPS,
    )
    # The buffer is trimmed only after an iteration's episodes are stored.
    check_episode_disk_space(
        config,
        get_buffer_directory(config),
        decisions_per_iteration,
        f"iterative_trainer.{'num_rollouts' if settings.num_rollouts else 'decisions'}",
    )
    max_decisions = settings.replay_buffer.max_buffer_size * settings.sequence_length
    decision_count = min(settings.min_iterations * decisions_per_iteration, max_decisions)
    check_episode_disk_space(
        config,
        get_buffer_directory(config),
        decision_count,
        "iterative_trainer.replay_buffer.max_buffer_size",
    )


STAGE = Stage(
    "iterate",
    flag="is_iterative_train_mdrnn",
    function="epls.experiments.trainers.lineage:iterate_world_model",
    inputs=lambda config: [Artifact.WORLD_MODEL],
    outputs=[Artifact.WORLD_MODEL],
    validate_config=validate_config,
    is_iterating=True,
    estimate_seconds=Workload.estimate_iteration,
    is_open_ended=lambda config: (
        not (config.iterative_trainer.num_iterations or config.max_environment_steps)
    ),
)
