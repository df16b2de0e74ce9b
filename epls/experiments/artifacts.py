"""Loads an experiment's trained networks, and checks them against the config."""

import logging
from pathlib import Path
from typing import Any

from epls.experiments.artifact_headers import ArtifactHeader
from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, Experiment
from epls.experiments.paths import find_vae_path
from epls.policies.stored import StoredPolicy
from epls.utility.runtime.errors import InputError
from epls.utility.storage.tensor_files import compute_identity
from epls.utility.storage.tensor_headers import read_header
from epls.world_model.metadata import MODEL_FORMAT, ModelMetadata
from epls.world_model.model import TrainedVae, WorldModel

logger = logging.getLogger(__name__)


TrainedAgent = WorldModel | StoredPolicy


def check_game(metadata: ModelMetadata, config: Config, path: Path) -> None:
    """Raise `InputError` if the file at `path` was trained on a game other than the config's."""
    if metadata.game != config.game_id:
        raise InputError(f"{path} was trained on {metadata.game}, but game is {config.game}.")


def get_agent_kind(trained_agent: TrainedAgent) -> str:
    return "planner" if isinstance(trained_agent, WorldModel) else trained_agent.kind


def read_trained_agent(path: Path) -> TrainedAgent:
    is_policy = path.name == POLICY_FILE or "kind" in read_header(path, MODEL_FORMAT)
    return StoredPolicy.load(path) if is_policy else WorldModel.load(path)


def load_trained_agent(path: Path, config: Config) -> TrainedAgent:
    trained_agent = read_trained_agent(path)
    check_game(trained_agent.metadata, config, path)
    return trained_agent


def load_model(path: Path, config: Config) -> WorldModel:
    model = WorldModel.load(path)
    check_game(model.metadata, config, path)
    return model


def load_experiment_model(config: Config, experiment: Experiment) -> WorldModel:
    """Load the experiment's world model, and check its game and VAE against the config."""
    path = experiment.find_model_path()
    model = load_model(path, config)
    logger.info(f"Loaded the world model {path}.")
    baseline_path = experiment.baseline.directory / MODEL_FILE
    if (
        experiment.is_iterative
        and baseline_path.exists()
        and not experiment.model_path
        and not ArtifactHeader.read(path).is_iterated_from(ArtifactHeader.read(baseline_path))
    ):
        logger.warning(f"It was not iterated from the model that is now in {baseline_path}.")
    _check_vae_pairing(config, experiment, model)
    return model


def load_experiment_agent(config: Config, experiment: Experiment) -> TrainedAgent:
    """Load the world model or the policy, whichever `config.chosen_agent` selects."""
    path = experiment.find_agent_path(config.chosen_agent)
    if path.name != POLICY_FILE:
        if config.agent == "auto" and experiment.find_file(POLICY_FILE):
            logger.info("Using the planner. To use this experiment's policy, set agent to policy.")
        return load_experiment_model(config, experiment)
    logger.info(f"Loaded the policy {path}.")
    check_task_support(policy := load_trained_agent(path, config), bool(config.planning.task))
    return policy


def check_task_support(trained_agent: TrainedAgent, has_task: bool) -> None:
    if has_task and not isinstance(trained_agent, WorldModel):
        raise InputError(
            f"The {trained_agent.kind} policy does not plan, so it cannot honour an objective or "
            "constraints. Use a world model's planner."
        )


def load_experiment_vae(config: Config, experiment: Experiment) -> TrainedVae:
    path = find_vae_path(config, experiment)
    vae = TrainedVae.load(path)
    check_game(vae.metadata, config, path)
    logger.info(f"Loaded the VAE in {path}.")
    return vae


def describe_agent(trained_agent: TrainedAgent) -> dict[str, Any]:
    """Return the record by which a score names its model. `seed` is None before 0.4.0."""
    metadata = trained_agent.metadata
    return {
        "identity": trained_agent.identity,
        "seed": metadata.inputs.get("seed"),
        "iteration": metadata.best_iteration,
        "frames": metadata.frames,
        "game_arguments": metadata.game_arguments,
        "continuations": metadata.continuations,
    }


def _check_vae_pairing(config: Config, experiment: Experiment, model: WorldModel) -> None:
    """Report a mismatch between the VAE in the model's file and the one that the config selects.

    The model always uses the former. With `forced_vae`, a mismatch raises `InputError`.
    """
    path = find_vae_path(config, experiment)
    if compute_identity(TrainedVae.load(path).network) == compute_identity(model.vae):
        return
    mismatch_message = (
        f"was not trained on the VAE in {path}. Set is_train_mdrnn to train one that is"
    )
    if config.forced_vae:
        raise InputError(f"The model of {experiment.name} {mismatch_message}, or unset forced_vae.")
    if not model.metadata.iterations:
        logger.info(f"The model keeps its own VAE: it {mismatch_message}.")
