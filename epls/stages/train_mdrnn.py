"""The stage that trains the MDRNN, and stores it with its VAE as the world model."""

from epls.experiments.config import Config
from epls.experiments.durations import Workload
from epls.experiments.resources import check_mdrnn_memory
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.step_limits import StepLimit, check_step_count


def validate_config(config: Config) -> None:
    check_mdrnn_memory(config)
    check_step_count("mdrnn_trainer.max_epochs", config.mdrnn_trainer.max_epochs, StepLimit.ROUNDS)


STAGE = Stage(
    "train_mdrnn",
    flag="is_train_mdrnn",
    function="epls.experiments.trainers.networks:train_experiment_mdrnn",
    inputs=lambda config: [Artifact.EPISODES, Artifact.VAE],
    outputs=[Artifact.WORLD_MODEL],
    validate_config=validate_config,
    needs_environment=False,
    estimate_seconds=Workload.estimate_mdrnn_training,
)
