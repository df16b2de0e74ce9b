"""Bursts of random actions start only in a stall, and only where no episode has terminated."""

from itertools import groupby
from types import SimpleNamespace

import cue
import gymnasium
import numpy as np
import pytest
import torch

from epls.planning.agent import AgentState
from epls.planning.burst_agent import BurstAgent
from epls.utility.spaces.actions import Continuous

SPACE = Continuous(-np.ones(2, np.float32), np.ones(2, np.float32), np.ones(2, np.float32))


class FakePlanningAgent:
    """Takes each observation as its latent, and always returns the zero action."""

    model = SimpleNamespace(vae=SimpleNamespace(latent_size=1))
    planner = SimpleNamespace(space=SPACE)

    def begin(self, episode_seed):
        return AgentState(np.random.default_rng(episode_seed))

    def act(self, agent_states, observations, previous_actions):
        for state, step in zip(
            agent_states, np.hstack([observations, previous_actions]), strict=True
        ):
            state.history.append_step(torch.from_numpy(step), 1)
        return np.zeros((len(agent_states), 2), np.float32)


def record_actions(latents, seeds):
    """Return the actions (steps, episodes, 2) for `latents` (steps, episodes)."""
    agent = BurstAgent(FakePlanningAgent(), probability=0.05, reference_variance=0.01, seed=0)
    states, actions = [agent.begin(seed) for seed in seeds], [np.zeros((len(seeds), 2))]
    for step_latents in latents:
        actions.append(agent.act(states, step_latents[:, None], actions[-1]))
    return np.array(actions[1:])


def test_bursts_start_only_while_the_latent_is_nearly_constant():
    oscillation = np.sin(np.arange(4000))
    latents = 0.1 * np.column_stack([oscillation, 5 + 0.1 * oscillation])
    actions = record_actions(latents, [0, 1])
    assert not actions[:, 0].any() and np.abs(actions).max() == 1
    is_random = actions[:, 1].any(axis=1)
    lengths = [len(list(steps)) for is_burst, steps in groupby(is_random) if is_burst]
    assert np.mean(lengths) == pytest.approx(11, abs=2)
    assert is_random.mean() == pytest.approx(10.5 / (10.5 + 19), abs=0.06)
    assert np.array_equal(record_actions(latents[:, 1:], [1])[:, 0], actions[:, 1])


class Terminating(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, is_truncated, info = super().step(action)
        return observation, reward, is_truncated, False, info


@pytest.mark.parametrize(
    ("settings", "is_used"),
    [
        ({}, True),
        ({"iterative_trainer.burst_probability": 0}, False),
        ({"wrappers": ["test_burst_agent:Terminating"]}, False),
    ],
)
def test_collection_uses_bursts_unless_an_episode_has_terminated(
    run_cue, monkeypatch, settings, is_used
):
    act, decision_counts = BurstAgent.act, []

    def count_decisions(agent, states, *arguments):
        decision_counts.append(len(states))
        return act(agent, states, *arguments)

    monkeypatch.setattr(BurstAgent, "act", count_decisions)
    run_cue(
        {"is_iterative_train_mdrnn": True, "iterative_trainer.burst_probability": 0.1} | settings
    )
    assert sum(decision_counts) == 2 * cue.LENGTH * is_used  # none in validation or scoring
