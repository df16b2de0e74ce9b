"""The episode loop, which plays a batch of episodes in lockstep with any agent."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.independence_check import are_instances_independent
from epls.utility.spaces.observations import (
    REWARD_KEY,
    SPENT_COST_KEY,
    VIEWS_KEY,
    Observation,
    stack_masked_observations,
)
from epls.utility.storage.episodes import Episode


def play_episodes(
    game: GameComponents,
    agent: Agent[Any],
    seeds: Sequence[int],
    settings: RolloutSettings,
    agent_states: Sequence[Any] = (),
    on_decision: Callable[[int, EpisodeRunner], None] = lambda index, runner: None,
) -> list[Episode]:
    """Run one episode per seed in lockstep, batching the calls to `agent.act`.

    `agent_states`, if given, replace the calls to `agent.begin`. `on_decision` receives an
    episode's index and runner after the reset and after each decision, and may set `runner.is_done`
    to end the episode. If instances of the environment are not independent, the episodes run one
    at a time.
    """
    if len(seeds) > 1 and not are_instances_independent(game, settings):
        return [
            episode
            for index, seed in enumerate(seeds)
            for episode in play_episodes(
                game,
                agent,
                [seed],
                settings,
                agent_states[index : index + 1],
                lambda _, runner, index=index: on_decision(index, runner),  # type: ignore[misc]
            )
        ]
    with ExitStack() as stack:
        runners = [stack.enter_context(EpisodeRunner(game, seed, settings)) for seed in seeds]
        agent_states = agent_states or [agent.begin(seed) for seed in seeds]
        for index, runner in enumerate(runners):
            on_decision(index, runner)
        while indices := [index for index, runner in enumerate(runners) if not runner.is_done]:
            observations = _stack_agent_inputs([runners[index] for index in indices])
            previous_actions = np.array([runners[index].action for index in indices])
            start_time = time.perf_counter()
            actions = agent.act(
                [agent_states[index] for index in indices], observations, previous_actions
            )
            seconds_per_episode = (time.perf_counter() - start_time) / len(indices)
            for index, action in zip(indices, actions, strict=True):
                runner = runners[index]
                runner.seconds_deciding += seconds_per_episode
                if settings.scenario and (info := agent.get_decision_info(agent_states[index])):
                    runner.record_decision(info)
                runner.step(action)
                on_decision(index, runner)
        return [runner.to_episode() for runner in runners]


def _stack_agent_inputs(runners: Sequence[EpisodeRunner]) -> Observation:
    """Stack the observations, with the side inputs that the game and the task call for."""
    observations = stack_masked_observations(
        [runner.observation for runner in runners], [runner.mask for runner in runners]
    )
    if VIEWS_KEY in observations:
        observations[REWARD_KEY] = np.array([runner.last_reward for runner in runners])
    if runners[0].settings.scenario and runners[0].game.task.cost_budget is not None:
        observations[SPENT_COST_KEY] = np.array([runner.spent_cost for runner in runners])
    return observations
