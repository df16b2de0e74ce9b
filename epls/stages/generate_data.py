"""The stage that collects the initial training episodes."""

from epls.experiments.config import Config
from epls.experiments.durations import Workload
from epls.experiments.paths import get_collection_directory
from epls.experiments.resources import (
    check_episode_disk_space,
    check_worker_memory,
    estimate_decisions,
)
from epls.stages.stage import Artifact, Stage


def validate_config(config: Config) -> None:
    settings = config.data_generator
    check_worker_memory(config, settings.fixed_cores, "data_generator.fixed_cores")
    decision_count = estimate_decisions(config, settings.rollouts, settings.sequence_length)
    key = "data_generator.rollouts" if decision_count else "data_generator.decisions"
    check_episode_disk_space(
        config, get_collection_directory(config), decision_count or settings.decisions, key
    )


STAGE = Stage(
    "generate_data",
    flag="is_generate_data",
    function="epls.experiments.trainers.collection:collect_initial_episodes",
    outputs=[Artifact.EPISODES],
    validate_config=validate_config,
    estimate_seconds=Workload.estimate_collection,
)
