import itertools
import pickle

import numpy as np
import pytest
import torch
from conftest import create_unlogged_run
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.mdrnn.loss import MdrnnTask
from epls.mdrnn.network import MDRNN, Noise, State
from epls.mdrnn.sequences import LatentEpisode, SequenceTable
from epls.mdrnn.settings import MdrnnTrainerSettings
from epls.planning.plan_evaluator import PlanEvaluator
from epls.training import loop
from epls.training.loop import TrainingRun, train_network
from epls.utility.nn.curve_log import open_curve_log
from epls.utility.nn.sampling import isolate_torch_rng
from epls.utility.numerics.seeds import create_rng
from epls.utility.runtime.errors import InputError
from epls.utility.storage.curves import Curves
from epls.utility.storage.tensor_files import compute_identity
from epls.vae.augmentation import shift_frames
from epls.vae.conv_vae import ConvVAE, to_patches
from epls.vae.network import ObservationVAE
from epls.world_model import inference
from epls.world_model.inference import History, InferenceModel
from epls.world_model.model import WorldModel
from epls.world_model.objective import Objective

CPU = torch.device("cpu")
LONG_WINDOWS = {"learning_rate": 0.03, "sequence_length": 8, "imagined_steps": 8}


def build_small_mdrnn(head_units=0):
    torch.manual_seed(0)
    return MDRNN(
        2,
        2,
        1,
        hidden_units=24,
        num_gaussians=3,
        context_frames=3,
        actor_critic_units=0,
        discount=0.9,
        reward_unit=10.0,
        is_discrete=False,
        is_value_of_cost=False,
        head_units=head_units,
    )


def test_recurrent_step_matches_torch_lstm_cell():
    mdrnn, reference_cell = build_small_mdrnn(), torch.nn.LSTMCell(4, 24)
    input_gate, forget_gate, output_gate, candidate = mdrnn.gates.weight.chunk(4)
    weights = torch.cat([input_gate, forget_gate, candidate / 2, output_gate])
    input_gate, forget_gate, output_gate, candidate = mdrnn.gates.bias.chunk(4)
    bias = torch.cat([input_gate, forget_gate, candidate / 2, output_gate])
    reference_cell.load_state_dict(
        {
            "weight_ih": weights[:, :4],
            "weight_hh": weights[:, 4:],
            "bias_ih": bias,
            "bias_hh": 0 * bias,
        }
    )
    latent, action, hidden, cell = (torch.randn(5, size) for size in (2, 2, 24, 24))
    next_state = mdrnn.observe(State(latent, hidden, 2 * cell, latent[:, :0]), action, latent)
    expected = reference_cell(torch.cat([latent, 3 * action], 1), (hidden, cell))
    torch.testing.assert_close((next_state.hidden, next_state.cell / 2), expected)


@pytest.mark.parametrize(("temperature", "head_units"), [(1.0, 0), (0.3, 0), (1.0, 8)])
@torch.no_grad()
def test_mean_likelihood_and_samples_match_torch_mixture(temperature, head_units):
    network, sample_count = build_small_mdrnn(head_units), 40_000
    network.delta_unit[0] = 0.3 if head_units else 1
    network.head.bias.normal_()
    state, action = network.initial(torch.zeros(sample_count, 2)), torch.zeros(sample_count, 2)
    mean_state, prediction = network.imagine(state, action)

    def build_mixture(temperature):
        stds = network.compute_log_stds(prediction)[0].exp() * temperature**0.5
        components = distributions.Independent(
            distributions.Normal(prediction.latent_deltas[0], stds), 1
        )
        weights = distributions.Categorical(logits=prediction.logits[0] / temperature)
        return distributions.MixtureSameFamily(weights, components)

    noise = Noise(torch.rand(sample_count), torch.randn(sample_count, 2), temperature)
    samples = network.imagine(state, action, noise)[0].latent
    torch.testing.assert_close(mean_state.latent[0], build_mixture(1).mean)
    torch.testing.assert_close(
        network.compute_log_likelihood(prediction, samples), build_mixture(1).log_prob(samples)
    )
    torch.testing.assert_close(samples.mean(0), build_mixture(temperature).mean, atol=0.02, rtol=0)
    torch.testing.assert_close(
        samples.var(0), build_mixture(temperature).variance, atol=0, rtol=0.05
    )


@pytest.mark.parametrize("channel_count", [3, 7])
def test_decode_inverts_to_patches(monkeypatch, channel_count):
    frames = torch.randint(256, (3, 64, 64, channel_count), dtype=torch.uint8)
    vae = ConvVAE(4, [8, 8, 8], channel_count)
    monkeypatch.setattr(vae, "decode_patches", lambda _: to_patches(frames, torch.float32))
    assert torch.equal(vae.decode(torch.zeros(3, 4)), frames)


def test_shift_translates_frames_and_repeats_edges():
    frames = np.arange(9).reshape(1, 3, 3, 1).repeat(2, axis=0)
    shifted = shift_frames(frames, np.array([[1, -1], [0, 0]]))
    assert shifted[0, ..., 0].tolist() == [[1, 2, 2], [1, 2, 2], [4, 5, 5]]
    assert np.array_equal(shifted[1], frames[1])


@torch.no_grad()
def test_imagined_state_equals_observing_the_predicted_latent():
    network = MDRNN(3, 1, 0, 4, 2, 2, 0, 0.9, 1, False, False, head_units=8, velocity_size=2)
    network.delta_unit[:] = torch.tensor([0.5, 0.25, 1])
    state = network.burn_in_state(torch.tensor([[[0.0, 0, 0], [1, -1, 7]]]), torch.ones(1, 1, 1))
    assert state.velocity.tolist() == [[2, -4]] and state.features.shape[1] == network.feature_size
    imagined, _ = network.imagine(state, torch.ones(1, 1))
    torch.testing.assert_close(imagined, network.observe(state, torch.ones(1, 1), imagined.latent))


def create_numbered_episode(first_value, decision_count):
    values = np.arange(first_value, first_value + decision_count + 1.0)[:, None]
    return LatentEpisode(values, values[:-1], values[:-1, 0], values, is_terminated=True)


@given(st.lists(st.integers(1, 15), min_size=1, max_size=5), st.integers(1, 30), st.integers(1, 7))
def test_tiled_windows_cover_each_decision_once(
    tmp_path_factory, episode_lengths, window_length, horizon
):
    episodes = [
        create_numbered_episode(100 * (i + 1), episode_length)
        for i, episode_length in enumerate(episode_lengths)
    ]
    table = SequenceTable(episodes, tmp_path_factory.mktemp("table"))
    rows, valid_mask = table.get_windows(
        table.get_tiled_starts(window_length), window_length, 3, horizon
    )
    target_rows = rows[:, 3:][valid_mask]
    decision_ids = np.concatenate([episode.rewards for episode in episodes])
    assert sorted(target_rows["reward"]) == sorted(decision_ids)
    assert np.array_equal(target_rows["latent"], target_rows["action"] + 1)
    assert target_rows["terminal"].sum() == len(episode_lengths)
    assert (np.ptp(rows["latent"] // 100, axis=1) == 0).all()  # no window spans two episodes
    starts = table.sample_starts(2000, create_rng(0))
    assert set(table.rows["latent"][starts, 0]) == set(decision_ids)


def test_extended_table_equals_table_of_all_episodes(tmp_path):
    episodes = [create_numbered_episode(100 * length, length) for length in (3, 1, 7, 2)]
    expected, table = SequenceTable(episodes, tmp_path), SequenceTable(episodes[:1], tmp_path)
    table.append_episodes(episodes[1:3])
    table.append_episodes(episodes[3:])
    for name in ("rows", "first_rows", "last_rows", "decision_count"):
        assert np.array_equal(getattr(table, name), getattr(expected, name))


def test_delta_units_measure_only_the_steps_that_change_a_latent(tmp_path):
    steps = np.arange(21.0)
    latents = np.stack([0.5 * steps, 2 * (steps > 9), 0 * steps, 1e-4 * steps], axis=1)
    episode = LatentEpisode(latents, np.zeros((20, 1)), np.zeros(20), latents[:, :0], False)
    units = SequenceTable([episode] * 2, tmp_path).compute_delta_units()
    assert units == pytest.approx([0.5, 2, 1, 0.05])


def test_inference_state_matches_training_burn_in_state(game, pretrained_model, tmp_path):
    (episode,) = play_episodes(
        game, game.training.create_explorer(0), [1_000_003], RolloutSettings(None, max_decisions=12)
    )
    model, history, context_frames = (
        InferenceModel(pretrained_model, CPU),
        History(),
        pretrained_model.mdrnn.context_frames,
    )
    latents = model.encode(episode.observations)
    latent_episode = LatentEpisode(
        latents.numpy(), episode.actions, episode.rewards, episode.labels, False
    )
    table = SequenceTable([latent_episode], tmp_path)
    for step, previous_action in enumerate([np.zeros(2, "f4"), *episode.actions[:-1]]):
        inference_state = model.observe([history], latents[step, None], previous_action[None])
        rows, _ = table.get_windows([step], 1, context_frames, 1)
        context = rows["latent"][:, :context_frames], rows["action"][:, 1:context_frames]
        context_latents, context_actions = (torch.tensor(array.copy()) for array in context)
        training_state = model.mdrnn.burn_in_state(context_latents, context_actions.to(model.dtype))
        assert all(map(torch.equal, inference_state, training_state, strict=True))


def create_line_world_table(tmp_path, seed):
    """Each step adds action / 4 to the latent; the reward is 5 times its first coordinate."""
    rng, episodes = create_rng(seed), []
    for length in rng.integers(3, 30, 80):
        actions = rng.uniform(-1, 1, (length, 2))
        latents = np.cumsum([np.zeros(2), *actions / 4], axis=0)
        episodes.append(LatentEpisode(latents, actions, 5 * latents[1:, 0], latents[:, :1], False))
    return SequenceTable(episodes, tmp_path)


def train_on_line_world(tmp_path, network, **settings):
    settings = MdrnnTrainerSettings(batch_size=32, **LONG_WINDOWS | settings)
    task = MdrnnTask(
        network,
        create_line_world_table(tmp_path, 0),
        create_line_world_table(tmp_path, 1),
        settings,
        CPU,
    )
    with open_curve_log(tmp_path / "tensorboard", Curves(), 0, "job", {}) as log:
        return train_network(task, settings, TrainingRun(tmp_path, "job", 0, CPU, log))


def test_mdrnn_learns_line_world(tmp_path):
    metrics = train_on_line_world(tmp_path, build_small_mdrnn(), max_epochs=30)
    assert metrics["latent_after_8"] < metrics["nothing_changes_after_8"] / 20
    assert metrics["reward"] < 0.003


def test_resumed_training_matches_uninterrupted_weights(tmp_path, monkeypatch):
    uninterrupted, resumed = build_small_mdrnn(), build_small_mdrnn()
    train_on_line_world(tmp_path / "uninterrupted", uninterrupted, max_epochs=4)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    evaluate_held_out = MdrnnTask.evaluate_held_out

    epochs = itertools.count(1)

    def interrupt_in_third_epoch(self, is_final):
        if next(epochs) == 3:
            raise KeyboardInterrupt
        return evaluate_held_out(self, is_final)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MdrnnTask, "evaluate_held_out", interrupt_in_third_epoch)
        train_on_line_world(tmp_path, build_small_mdrnn(), max_epochs=4)
    resumed.head.bias.data += 1  # the weights can match only if the checkpoint is restored
    train_on_line_world(tmp_path, resumed, max_epochs=4)
    assert compute_identity(resumed) == compute_identity(uninterrupted)


def test_non_finite_loss_stops_training(tmp_path):
    with pytest.raises(InputError, match="no longer finite"):
        train_on_line_world(tmp_path, build_small_mdrnn(), max_epochs=3, learning_rate=1e30)


def test_plan_gradients_match_finite_differences(game, pretrained_model):
    (episode,) = play_episodes(
        game, game.training.create_explorer(0), [1_000_003], RolloutSettings(None, max_decisions=1)
    )
    model = InferenceModel(pretrained_model, CPU, torch.float32)
    start_state = model.observe(
        [History()], model.encode(episode.observations)[:1], np.zeros((1, 2), "f4")
    )
    evaluator = PlanEvaluator(
        model, start_state, Objective(0.9, game.labels.planning_cost, False), 0, None, None, None
    )
    plans = create_rng(0).uniform(-0.3, 0.3, (1, 1, 6, 2)).astype("f4")
    perturbations = 1e-3 * np.eye(12, dtype="f4").reshape(1, 12, 6, 2)
    finite_differences = (
        evaluator.returns(plans + perturbations) - evaluator.returns(plans - perturbations)
    ) / 2e-3
    assert evaluator.compute_gradients(plans, lambda x: x).ravel() == pytest.approx(
        finite_differences[0], abs=0.03
    )
    assert np.abs(finite_differences).max() > 0.3


def test_imagined_latents_accumulate_in_float32_under_bfloat16(monkeypatch):
    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.bfloat16)
    network = build_small_mdrnn().requires_grad_(False)
    network.head.weight.zero_()
    network.head.bias.fill_(0.007)  # the mean latent delta of every mixture component
    model = InferenceModel(WorldModel(ObservationVAE(2, [1, 1, 1], 1), network, None), CPU)
    start_state = model.observe([History()], torch.full((1, 2), 3.001), np.zeros((1, 2), "f4"))
    states, _ = model.imagine(start_state, torch.zeros(1, 1, 10, 2))
    assert states[-1].latent.numpy() == pytest.approx(3.071, abs=5e-4)


def test_unpickled_model_selects_dtype_from_float32_weights(pretrained_model, monkeypatch):
    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.bfloat16)
    pickled = pickle.dumps(InferenceModel(pretrained_model, CPU))
    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.float32)
    unpickled = pickle.loads(pickled)
    assert unpickled.dtype == torch.float32
    assert compute_identity(unpickled.vae) == compute_identity(pretrained_model.vae)


def test_mixture_learns_one_step_noise_not_accumulated_drift(tmp_path):
    """On a random walk, the error of the k-th imagined latent has k times the step's variance."""
    rng, step_std = create_rng(0), 0.2
    walks = rng.normal(0, step_std, (100, 25, 2)).cumsum(axis=1)
    episodes = [
        LatentEpisode(walk, np.zeros((24, 2)), np.zeros(24), walk[:, :1], False) for walk in walks
    ]
    table, network = SequenceTable(episodes, tmp_path), build_small_mdrnn()
    settings = MdrnnTrainerSettings(batch_size=32, max_epochs=20, **LONG_WINDOWS)
    train_network(
        MdrnnTask(network, table, table, settings, CPU),
        settings,
        create_unlogged_run(tmp_path, "job"),
    )
    sample_count = 4000
    with torch.no_grad(), isolate_torch_rng():
        state = network.burn_in_state(
            torch.zeros(sample_count, 3, 2), torch.zeros(sample_count, 2, 2)
        )
        noises = [
            Noise(torch.rand(sample_count), torch.randn(sample_count, 2), 1.0) for _ in range(8)
        ]
        *_, (last_state, _) = network.unroll(state, torch.zeros(8, sample_count, 2), noises)
    assert last_state.latent.std(dim=0).numpy() == pytest.approx(step_std * 8**0.5, rel=0.2)
