from types import SimpleNamespace

import cue
import numpy as np
import pytest
import torch
from conftest import get_returns

from epls.mdrnn.network import MDRNN
from epls.utility.storage.datasets import Dataset


@pytest.mark.parametrize(("scale", "offset"), [(1, 100), (1, -1e9), (1e-12, 0), (1e9, -5e9)])
def test_policy_is_optimal_at_any_reward_scale_and_offset(run_cue, scale, offset):
    settings = cue.LEARN | {"planning.rolling_horizon.horizon": 2}
    returns = np.array(get_returns(run_cue(settings, scale=scale, offset=offset)))
    assert ((returns - cue.LENGTH * offset) / scale).mean() >= 0.9 * cue.LENGTH


def test_all_zero_rewards_are_reported(run_cue, command):
    run_cue(scale=0)
    assert "No reward was ever seen" in command.stderr


@pytest.mark.parametrize(
    ("endings", "expected_baseline"),
    [([(9, False), (4, False)], 5), ([(9, True), (9, True)], 5), ([(9, False), (4, True)], 0)],
)
def test_offset_is_kept_if_actions_change_episode_length(endings, expected_baseline):
    episodes = [
        SimpleNamespace(
            info=SimpleNamespace(frames_played=length, is_terminated=is_terminated),
            rewards=np.array([4.0, 6.0]),
        )
        for length, is_terminated in endings
    ]
    baseline, unit = Dataset(episodes[:1], episodes[1:]).compute_reward_scale()
    assert (baseline, unit) == (expected_baseline, pytest.approx(1 if baseline else 26**0.5))


@torch.no_grad()
def test_rescaling_preserves_predicted_rewards_and_values():
    network = MDRNN(2, 1, 0, 8, 2, 1, 4, 0.9, 3.0, False, False, reward_baseline=-1)

    def predict():
        state, prediction = network.imagine(network.initial(torch.ones(1, 2)), torch.ones(1, 1))
        reward = network.decode_outcome(prediction.raw_outcome).reward + network.reward_baseline
        value = network.actor_critic.compute_value(state.features) + 10 * network.reward_baseline
        return [float(reward), float(value)]

    expected = predict()
    network.rescale_rewards(0, 0.1)
    assert predict() == pytest.approx(expected, abs=1e-4)
