"""Trains the VAE on a game's episodes."""

import logging
from functools import partial

import numpy as np
import torch

from epls.environment.components import GameComponents, Symmetry
from epls.training.learning_check import check_learning
from epls.training.loop import TrainingRun, train_network
from epls.utility.spaces.observations import Observation
from epls.utility.storage.datasets import Dataset
from epls.vae.batches import Batch
from epls.vae.loss import FrameTransforms, VaeTask
from epls.vae.network import ObservationVAE
from epls.vae.settings import VaeTrainerSettings

logger = logging.getLogger(__name__)


def train_vae(
    vae: ObservationVAE,
    game: GameComponents,
    dataset: Dataset,
    settings: VaeTrainerSettings,
    run: TrainingRun,
) -> dict[str, float]:
    """Train `vae` in place on the observations of `dataset`, and return its held-out metrics."""
    if not vae.is_trainable:
        logger.info("VAE: the observation is used as it is, so there is nothing to train.")
        return {}
    task = create_vae_task(vae, game, dataset, settings, run.device)
    metrics = train_network(task, settings, run)
    check_learning(task, settings, run.device)
    error = metrics.get("pixels", 0) + metrics.get("features", 0)
    logger.info(
        f"VAE, held out: squared error {error:.2f} per observation, KL {metrics.get('kl', 0):.1f}."
    )
    return metrics


def create_vae_task(
    vae: ObservationVAE,
    game: GameComponents,
    dataset: Dataset,
    settings: VaeTrainerSettings,
    device: torch.device,
) -> VaeTask:
    mirror_batch = partial(_mirror_batch, game.symmetry) if game.symmetry else None
    transforms = FrameTransforms(game.training.remove_background, mirror_batch)
    return VaeTask(vae, dataset, transforms, settings, device)


def _mirror_batch(symmetry: Symmetry, observations: Observation, labels: np.ndarray) -> Batch:
    return symmetry.mirror_observations(observations), symmetry.mirror_labels(labels)
