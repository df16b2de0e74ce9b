"""The stage that trains the VAE."""

from epls.experiments.config import Config
from epls.experiments.durations import Workload
from epls.experiments.resources import check_vae_memory
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.step_limits import StepLimit, check_step_count


def validate_config(config: Config) -> None:
    if config.forced_vae:
        raise InputError(
            "forced_vae uses another experiment's VAE read-only. Unset forced_vae or is_train_vae."
        )
    check_vae_memory(config)
    check_step_count("vae_trainer.max_epochs", config.vae_trainer.max_epochs, StepLimit.ROUNDS)


STAGE = Stage(
    "train_vae",
    flag="is_train_vae",
    function="epls.experiments.trainers.networks:train_experiment_vae",
    inputs=lambda config: [Artifact.EPISODES],
    outputs=[Artifact.VAE],
    validate_config=validate_config,
    needs_environment=False,
    estimate_seconds=Workload.estimate_vae_training,
)
