import copy
import itertools
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from epls.environment.games.capture_the_flag.simulator import CaptureTheFlag
from epls.policies.ftw import elo
from epls.policies.ftw.auxiliary import (
    PixelControl,
    RewardPrediction,
    find_reward_samples,
    sample_balanced,
)
from epls.policies.ftw.core import compute_kl_divergence
from epls.policies.ftw.encoders import Encoder
from epls.policies.ftw.memory import Memory, MemoryState, compute_allocation
from epls.policies.ftw.network import FtwNetwork
from epls.policies.ftw.population import Population
from epls.policies.ftw.settings import FtwSettings, LeagueSettings
from epls.policies.vtrace.network import Inputs
from epls.policies.vtrace.settings import LearningSettings
from epls.policies.vtrace.trainer_state import ActorLearnerState

IMAGE_SPACE = Box(0, 255, (14, 14, 3), np.uint8)


def sample_inputs(network, step_count):
    observations = torch.randint(256, (step_count, 2, *IMAGE_SPACE.shape), dtype=torch.uint8)
    is_first, noise = (
        torch.zeros(step_count, 2, dtype=bool),
        torch.randn(step_count, 2, network.noise_size),
    )
    return Inputs(
        observations, torch.randint(5, (step_count, 2)), is_first, noise, is_first.float()
    )


def test_visual_encoder_parameter_count_matches_paper():
    encoder = Encoder(
        Box(0, 255, (84, 84, 3), np.uint8), FtwSettings(is_convolutional=True, feature_units=256)
    )
    assert sum(parameter.numel() for parameter in encoder.parameters()) == 2_095_584


@pytest.mark.parametrize(
    ("is_two_timescale", "is_memory"), list(itertools.product([True, False], repeat=2))
)
def test_unroll_matches_stepwise_forward_and_resets_state_at_episode_start(
    is_two_timescale, is_memory
):
    torch.manual_seed(0)
    network = FtwNetwork(
        IMAGE_SPACE, 5, FtwSettings(is_two_timescale=is_two_timescale, is_memory=is_memory)
    )
    network.apply_hyperparameters({"period": 3, "gradient_scale": 0.5})
    inputs, state = sample_inputs(network, 9), torch.zeros(2, network.state_size)
    inputs.is_first[4, 1] = True
    unrolled_logits = network(inputs, state).logits
    restarted_logits = network(Inputs(*(field[4:] for field in inputs)), state).logits
    for step in range(9):
        logits, _, state, _ = network(Inputs(*(field[step, None] for field in inputs)), state)
        assert torch.allclose(logits[0], unrolled_logits[step], atol=1e-5)
    assert torch.allclose(restarted_logits[:, 1], unrolled_logits[4:, 1], atol=1e-6)
    assert not torch.allclose(restarted_logits[1:, 0], unrolled_logits[5:, 0], atol=1e-6)


def test_slow_core_is_constant_between_updates_and_its_gradient_is_scaled():
    network, gradients = FtwNetwork(IMAGE_SPACE, 5, FtwSettings(is_memory=False)), []
    inputs = sample_inputs(network, 9)
    for period, scale in ((9, 1.0), (9, 0.25), (4, 1.0)):
        network.apply_hyperparameters({"period": period, "gradient_scale": scale})
        outputs = network(inputs, torch.zeros(2, network.state_size))
        gradients += torch.autograd.grad(outputs.logits.sum(), network.core.slow.bias_hh)
    assert outputs.extras["prior"][:, 0].diff(dim=0).any(dim=1).nonzero().ravel().tolist() == [3, 7]
    assert torch.allclose(gradients[1], gradients[0] / 4, atol=1e-8) and gradients[0].any()


def test_kl_divergence_matches_pytorch():
    posterior, prior = (
        torch.distributions.Normal(torch.randn(4), torch.rand(4) + 0.1) for _ in range(2)
    )
    actual = compute_kl_divergence(posterior.mean, posterior.stddev, prior.mean, prior.stddev)
    assert actual.item() == pytest.approx(
        torch.distributions.kl_divergence(posterior, prior).sum().item(), rel=1e-4
    )


def test_allocation_weights_match_closed_form():
    allocation = compute_allocation(torch.tensor([[0.5, 0.2, 1.0, 0.9]]))[0]
    assert allocation.tolist() == pytest.approx([0.5 * 0.2, 0.8, 0, 0.1 * 0.2 * 0.5], abs=1e-5)


def test_memory_reads_by_content_then_follows_temporal_links():
    memory, words = Memory(21, slots=5, width=3, heads=1), torch.eye(3)
    memory.interface = torch.nn.Identity()
    state = MemoryState(*(torch.zeros(1, *shape) for shape in memory.shapes))

    def step_memory(write_vector, is_writing, key, read_mode):
        nonlocal state
        gates = torch.tensor([30.0, 30, 30, -30, 30, 30 if is_writing else -30])
        interface_vector = torch.cat(
            [key, key, torch.tensor([50.0, 50]), write_vector, gates, 50 * words[read_mode]]
        )
        read_vectors, state = memory(interface_vector[None], state)
        return read_vectors[0, 0].round().tolist()

    for word in words:
        step_memory(word, True, word, 2)
    reads = [step_memory(words[0], False, words[0], read_mode) for read_mode in (2, 1, 1, 0)]
    assert reads == words[[0, 1, 2, 1]].tolist()


def test_pixel_control_reward_is_mean_change_per_cell():
    observations = torch.zeros(2, 1, 84, 84, 3, dtype=torch.uint8)
    observations[1, 0, :4, :6] = 255  # the two outer rows and columns lie outside the cells
    changes = PixelControl(8, 84, 5).compute_pixel_changes(observations)[0, 0]
    assert changes.shape == (20, 20) and changes[0, 0] == changes.sum() == 0.5


def test_reward_prediction_loss_is_class_balanced_and_requires_both_classes():
    task, rng = RewardPrediction(1), torch.Generator()
    torch.nn.init.zeros_(task.layers[2].weight)
    task.layers[2].bias.data = torch.tensor([0.1, 0.7, 0.2]).log()
    rewards, is_first = torch.zeros(50, 1), torch.zeros(50, 1, dtype=bool)

    def compute_loss():
        _, signs = find_reward_samples(rewards, is_first)
        signs = signs[sample_balanced(signs, 50, rng)]
        return task.compute_loss(torch.zeros(len(signs), 3, 1), signs).item()

    assert compute_loss() == 0
    rewards[10] = 1
    assert compute_loss() == pytest.approx(-np.log([0.7, 0.2]).mean())


@pytest.mark.parametrize("player_count", [2, 4])
def test_elo_ratings_converge_to_true_ratings(player_count):
    rng, true_ratings, ratings = (
        np.random.default_rng(0),
        np.array([850, 950, 1050, 1150]),
        np.full(4, 1000.0),
    )
    for _ in range(4000):
        players = rng.permutation(4)[:player_count]
        rating_difference = (
            true_ratings[players[: player_count // 2]].sum()
            - true_ratings[players[player_count // 2 :]].sum()
        )
        elo.update_ratings(
            ratings, players, 1 / (1 + 10 ** (-rating_difference / 400)) - rng.random(), 2
        )
    assert ratings == pytest.approx(true_ratings, abs=35) and ratings.sum() == pytest.approx(4000)


def test_matchmaking_prefers_similar_ratings_and_handles_large_gaps():
    rng, ratings = np.random.default_rng(0), np.array([1000, 1010, 5000, 5010])
    pairs = [sorted(elo.sample_players(ratings, 2, rng)) for _ in range(300)]
    assert np.mean([pair in ([0, 1], [2, 3]) for pair in pairs]) > 0.9


@given(st.integers(1, 6), st.integers(1, 5))
def test_sampled_players_are_balanced_for_any_population_and_team_size(population_size, team_size):
    players = elo.sample_players(
        np.arange(population_size) * 50.0, 2 * team_size, np.random.default_rng(population_size)
    )
    assert (
        len(players) == 2 * team_size
        and np.ptp(np.bincount(players, minlength=population_size)) <= 1
    )


def create_population(**settings):
    simulator, network_settings = CaptureTheFlag(), FtwSettings()
    league = Population(
        simulator, LearningSettings(), 0, LeagueSettings(**settings), network_settings, True
    )
    return league, league.create_members(
        partial(
            FtwNetwork, simulator.player_observation_space, simulator.action_count, network_settings
        )
    )


@pytest.mark.parametrize("is_evolving", [True, False])
def test_weak_member_copies_strong_member_after_wait_frames_without_mutating_parent(is_evolving):
    league, members = create_population(
        size=2, wait_frames=10, mutation_chance=1.0, is_evolving=is_evolving
    )
    members[1].rating = 1200
    parent, trainer_state = (
        copy.deepcopy(members[1]),
        ActorLearnerState(best=None, members=members, env_states=[]),
    )
    for trainer_state.rounds in range(20):
        league.evolve(trainer_state, 1)
        assert trainer_state.rounds >= 9 or not trainer_state.lineage
    assert [(row["member"], row["parent"]) for row in trainer_state.lineage] == [
        (0, 1)
    ] * is_evolving
    assert (members[1].hyperparameters, members[1].event_weights) == (
        parent.hyperparameters,
        parent.event_weights,
    )
    is_copied = [
        np.array_equal(array, parent.arrays[name]) for name, array in members[0].arrays.items()
    ]
    assert all(is_copied) == is_evolving
    assert members[0].hyperparameters["kl_weight"] != parent.hyperparameters["kl_weight"]


def test_mutation_can_flip_sign_of_internal_reward():
    (league, (member, *_)), rng = create_population(), np.random.default_rng(0)
    initial_signs, member.arrays = np.sign(member.event_weights), {}
    for _ in range(100):
        member = league.create_offspring(member, rng)
    assert (np.sign(member.event_weights) != initial_signs).any()
