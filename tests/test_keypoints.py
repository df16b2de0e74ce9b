"""Keypoints track objects at unseen positions, and serve as a world model's latents."""

from pathlib import Path

import cue
import numpy as np
import pytest
import torch
from conftest import get_returns

from epls.experiments.experiment import MODEL_FILE
from epls.utility.nn.optimizers import OptimizerGroup
from epls.utility.nn.sampling import isolate_torch_rng
from epls.utility.spaces.observations import FRAME_SPEC
from epls.vae.keypoints import KeypointAutoencoder
from epls.vae.network import ObservationVAE
from epls.world_model.model import WorldModel

(FRAME_KEY,) = FRAME_SPEC
CPU = torch.device("cpu")
BACKGROUND = np.random.default_rng(0).integers(100, size=(64, 64, 3))


def draw_discs(positions):
    """Draw a red and a green disc on a texture, at `positions` (n, 2, 2)."""
    pixels = np.indices((64, 64)).transpose(1, 2, 0)
    distances = np.linalg.norm(pixels[:, :, None] - positions[:, None, None], axis=-1)
    frames = BACKGROUND + (4 - distances).clip(0, 1) @ (150 * np.eye(2, 3))
    return torch.from_numpy(frames.astype(np.uint8))


def create_vae():
    with isolate_torch_rng(0):
        return ObservationVAE(2, [2, 2, 4], 0, keypoint_count=3)


def test_coordinates_are_standardised_and_linear_in_unseen_positions():
    positions = np.random.default_rng(0).uniform(8, 56, (140, 2, 2))
    training_frames, held_out_frames = draw_discs(positions).split([40, 100])
    with isolate_torch_rng(0):
        network = KeypointAutoencoder(4, 3)
        network.update_background(training_frames)
        optimizer = OptimizerGroup(network, "muon")
        for step in range(250):
            loss, _ = network.compute_loss(training_frames[torch.randperm(40)[:16]])
            optimizer.step(loss, 0.02 * (1 - step / 250), 1)
    with torch.no_grad():
        coordinates = network.encode(held_out_frames).numpy()
    inputs, targets = np.column_stack([coordinates, np.ones(100)]), positions[40:].reshape(100, 4)
    residuals = inputs @ np.linalg.lstsq(inputs, targets)[0] - targets
    assert np.median(np.abs(residuals), axis=0).max() < 1.5  # a constant's is 12 pixels
    assert np.abs(coordinates.mean(axis=0)).max() < 0.6
    assert coordinates.std(axis=0).max() == pytest.approx(1, abs=0.3)


def test_evaluating_the_loss_changes_no_statistics():
    network, frames = create_vae().keypoints, draw_discs(np.full((3, 2, 2), 20.0))
    with torch.no_grad():
        expected = network.encode(frames)
        assert torch.equal(network.compute_loss(frames)[1], expected)
    assert torch.equal(network.encode(frames), expected)
    network.compute_loss(frames)
    assert not torch.equal(network.encode(frames), expected)


def test_coordinates_are_unchanged_by_bfloat16():
    vae, observations = create_vae(), {FRAME_KEY: draw_discs(np.full((1, 2, 2), 20.0)).numpy()}
    expected = vae.encode(observations, CPU)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(vae.encode(observations, CPU), expected)
    assert torch.equal(vae.cast_weights(torch.bfloat16).encode(observations, CPU), expected)
    assert vae.decode(expected)[FRAME_KEY].shape == (1, 64, 64, 3)


def test_agent_learns_from_keypoints_and_keeps_their_stored_count(run_cue, command):
    settings = cue.LEARN | {"game_arguments": {"form": "robot"}, "is_iterative_train_mdrnn": True}
    rounds = {"iterative_trainer.vae_epochs": None, "iterative_trainer.encoder.batch_size": 8}
    returns = get_returns(run_cue(settings | rounds | {"vae.keypoint_count": 3}))
    assert np.mean(returns) >= 0.9 * cue.LENGTH
    before, after = (WorldModel.load(Path("runs", x, MODEL_FILE)) for x in ("X", "iterative_X"))
    weight_pairs = zip(before.vae.parameters(), after.vae.parameters(), strict=True)
    assert after.vae.latent_size == 2 * 3 + 1
    assert not any(torch.equal(*pair) for pair in weight_pairs)
    stages = dict.fromkeys(["is_generate_data", "is_train_vae", "is_train_mdrnn"], False)
    conflict = cue.SETTINGS | settings | stages | {"vae.keypoint_count": 4}
    assert command.get_exit_status(conflict) == 2 and "vae.keypoint_count" in command.stderr
