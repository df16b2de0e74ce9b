"""The selection of the world model's optimiser, and the rejection of untrained networks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import NO_TRAINING, create_unlogged_run

from epls.experiments.trainers import iteration
from epls.mdrnn.loss import MdrnnTask
from epls.mdrnn.network import MDRNN
from epls.mdrnn.sequences import LatentEpisode, SequenceTable
from epls.mdrnn.settings import MdrnnTrainerSettings
from epls.training.learning_check import check_learning
from epls.training.loop import train_network
from epls.utility.config.settings import compute_fingerprint
from epls.utility.nn.sampling import isolate_torch_rng
from epls.utility.numerics.seeds import create_rng
from epls.utility.runtime.errors import InputError
from epls.vae import loss as vae_loss
from epls.vae.network import ObservationVAE
from epls.vae.settings import VaeTrainerSettings

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "muon"),
        ({"learning_rate": 0.002}, "muon"),
        ({"learning_rate": 0.001}, "adam"),
        ({"learning_rate": 0.0001, "optimiser": "Muon"}, "muon"),
        ({"optimiser": "adam"}, "adam"),
    ],
)
def test_optimiser_follows_learning_rate_but_not_derived_schedule(settings, expected):
    trainer = VaeTrainerSettings(**settings)
    assert trainer.selected_optimiser == expected
    for factor in (0.01, 100):
        assert trainer.derive_schedule(1, factor).selected_optimiser == expected


def test_iteration_keeps_optimiser_at_reduced_learning_rate(
    command, trained_directory, monkeypatch
):
    optimisers, trainer_class = [], iteration.MdrnnTrainer

    def record_optimiser(mdrnn, vae, game, dataset, settings, *arguments):
        optimisers.append(settings.selected_optimiser)
        return trainer_class(mdrnn, vae, game, dataset, settings, *arguments)

    monkeypatch.setattr(iteration, "MdrnnTrainer", record_optimiser)
    settings = {"is_iterative_train_mdrnn": True, "iterative_trainer.learning_rate_share": 0.1}
    command.run_smoke(NO_TRAINING | settings)
    assert optimisers == ["muon"]


def create_mdrnn():
    with isolate_torch_rng(0):
        return MDRNN(2, 2, 0, 16, 2, 2, 0, 0.9, 1.0, is_discrete=False, is_value_of_cost=False)


def train_and_check(tmp_path, network, latent_type, reward_type, **settings):
    """Train on 2-D episodes whose latent deltas and rewards are `action`, `noise` or `zero`."""
    rng, episodes = create_rng(0), []
    for actions in rng.uniform(-1, 1, (80, 16, 2)):
        sources = {"action": actions, "noise": rng.normal(size=(16, 2)), "zero": 0 * actions}
        latents = np.cumsum([np.zeros(2), *sources[latent_type] / 4], axis=0)
        rewards = 1 + sources[reward_type][:, 0]
        episodes.append(LatentEpisode(latents, actions, rewards, latents[:, :0], False))
    table = SequenceTable(episodes, tmp_path)
    settings = MdrnnTrainerSettings(
        **{"batch_size": 8, "max_epochs": 5, "sequence_length": 8} | settings
    )
    task = MdrnnTask(network, table, table, settings, CPU)
    train_network(task, settings, create_unlogged_run(tmp_path, compute_fingerprint(settings)))
    check_learning(task, settings, CPU)


@pytest.mark.parametrize(
    ("latent_type", "reward_type"), [("action", "noise"), ("noise", "action"), ("zero", "zero")]
)
def test_mdrnn_passes_if_it_learns_whatever_is_predictable(tmp_path, latent_type, reward_type):
    train_and_check(tmp_path, create_mdrnn(), latent_type, reward_type, learning_rate=0.03)


def test_trained_mdrnn_passes_without_further_improvement(tmp_path):
    network = create_mdrnn()
    for learning_rate in (0.03, 1e-9):
        train_and_check(tmp_path, network, "action", "action", learning_rate=learning_rate)


def test_mdrnn_fails_if_learning_rate_is_too_low(tmp_path):
    with pytest.raises(InputError, match="MDRNN did not learn in 100 gradient steps"):
        train_and_check(tmp_path, create_mdrnn(), "action", "action", learning_rate=1e-9)


def test_short_schedule_only_warns(tmp_path, caplog):
    train_and_check(tmp_path, create_mdrnn(), "action", "action", learning_rate=1e-9, max_epochs=1)
    assert "MDRNN did not learn in 20 gradient steps" in caplog.text


@pytest.mark.parametrize("is_uniform", [True, False])
def test_untrained_vae_fails_unless_frames_leave_nothing_to_learn(monkeypatch, is_uniform):
    frames = np.full((8, 64, 64, 3), 200, np.uint8)
    frames[:4, :32] = 200 if is_uniform else 0
    monkeypatch.setattr(
        vae_loss, "shuffle_observations", lambda *_: iter([({"image": frames}, np.zeros((8, 0)))])
    )
    with isolate_torch_rng(0):
        vae = ObservationVAE(2, [4, 4, 4], 0)
    vae.conv_vae.center_biases(torch.from_numpy(frames))
    dataset = SimpleNamespace(training=[SimpleNamespace(info=SimpleNamespace(decisions=7))])
    settings = VaeTrainerSettings(max_epochs=100)
    task = vae_loss.VaeTask(vae, dataset, vae_loss.FrameTransforms(np.copy, None), settings, CPU)
    if is_uniform:
        check_learning(task, settings, CPU)
    else:
        with pytest.raises(InputError, match="VAE did not learn"):
            check_learning(task, settings, CPU)
