"""Selects the training device. `auto` uses a GPU only if small updates there match the CPU's."""

import logging
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from epls.mdrnn.loss import MdrnnTask
from epls.mdrnn.sequences import LatentEpisode, SequenceTable
from epls.mdrnn.settings import MdrnnSettings, MdrnnTrainerSettings
from epls.utility.nn.devices import choose_device
from epls.utility.nn.optimizers import OptimizerGroup
from epls.utility.nn.updates import LossBatch, WeightUpdater
from epls.utility.numerics.seeds import create_rng
from epls.utility.spaces.actions import Continuous
from epls.utility.spaces.observations import IMAGE_KEY
from epls.utility.storage.datasets import Dataset
from epls.vae.loss import FrameTransforms, VaeTask
from epls.vae.settings import VaeSettings, VaeTrainerSettings
from epls.world_model.model import create_mdrnn, create_vae

logger = logging.getLogger(__name__)

_STEP_COUNT = 8  # enough to capture a graph and to replay it
_LEARNING_RATE, _LATENT_SIZE, _ROW_COUNT = 0.01, 4, 16
_RELATIVE_TOLERANCE = 0.05  # the CPU may compute in bfloat16


def choose_training_device(name: str) -> torch.device:
    """Resolve the `device` setting."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _is_reliable("cuda") else "cpu"
    return choose_device(name)


@cache
def _is_reliable(name: str) -> bool:
    try:
        losses = compute_trial_losses(choose_device(name))
        if np.allclose(losses, compute_trial_losses(torch.device("cpu")), _RELATIVE_TOLERANCE):
            return True
        cause = "its losses differ from the CPU's"
    except Exception as error:  # drivers, kernels and graph capture each fail in their own way
        cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
    logger.warning(f"A trial on the GPU failed, so the CPU trains. Cause: {cause}")
    return False


def compute_trial_losses(device: torch.device) -> list[float]:
    """Train a tiny VAE and a tiny MDRNN on random data, and return the mean loss of each."""
    rng, space = create_rng("device"), Continuous([-1], [1], [0.1])
    vae = create_vae(_LATENT_SIZE, VaeSettings(channels=[4, 4, 16]), label_count=0, seed=0)
    mdrnn = create_mdrnn(vae, space, (0, 1), MdrnnSettings(context_frames=2), seed=0)
    frames = rng.integers(64, size=(_ROW_COUNT, 64, 64, 3), dtype=np.uint8)
    latents, labels = rng.normal(size=(_ROW_COUNT, _LATENT_SIZE)), np.zeros((_ROW_COUNT, 0), "f4")
    episode = LatentEpisode(latents, latents[1:, :1].clip(-1, 1), latents[1:, 1], labels, False)
    transforms = FrameTransforms(np.asarray, None)
    vae_task = VaeTask(vae, Dataset([], []), transforms, VaeTrainerSettings(), device)
    vae_batch = vae_task.draw_batch({IMAGE_KEY: frames}, labels, rng)
    with TemporaryDirectory() as directory:
        table, settings = SequenceTable([episode], Path(directory)), MdrnnTrainerSettings()
        mdrnn_task = MdrnnTask(mdrnn, table, table, settings, device, batches_per_epoch=_STEP_COUNT)
        network = torch.nn.ModuleList([vae, mdrnn]).to(device)
        updater = WeightUpdater(OptimizerGroup(network, "muon"), settings.gradient_clip, device)
        for batch in mdrnn_task.iterate_batches(rng):
            updater.update_weights(batch, _LEARNING_RATE)
            updater.update_weights(
                LossBatch(vae_task.name, vae_task.compute_loss, vae_batch), _LEARNING_RATE
            )
    return [summary.loss for summary in updater.summarize_steps().values()]
