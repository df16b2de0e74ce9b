"""Collects episodes labeled with a planner's actions, for DAgger (Ross et al. 2011)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.exploration import ExploringAgent
from epls.environment.lockstep import play_episodes
from epls.environment.settings import ExplorationSettings
from epls.policies.attention.agent import AttentionPolicy
from epls.utility.spaces.observations import (
    IMAGE_KEY,
    MASK_KEY,
    Observation,
    add_mask,
    stack_observations,
)


class Teacher(NamedTuple):
    """The expert planning agent, and the game components that produce its observations."""

    agent: Agent[Any]
    game: GameComponents


class Demonstration(NamedTuple):
    """One episode with the teacher's action at every decision."""

    seed: int
    inputs: np.ndarray
    """One row per decision: the image if the teacher acted, otherwise the student's features."""
    expert_actions: np.ndarray
    score: float
    frames: int


@dataclass
class _DaggerState:
    teacher_state: Any
    student_state: Any
    teacher_observation: Observation = field(default_factory=dict)
    inputs: list[np.ndarray] = field(default_factory=list)
    expert_actions: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class DaggerCollector(Agent[_DaggerState]):
    """Queries the teacher at every decision, and executes its action or the student's."""

    teacher: Teacher
    student: AttentionPolicy
    is_student_acting: bool
    rollout_settings: RolloutSettings
    noise: float
    seed: int

    def begin(self, episode_seed: int) -> _DaggerState:
        return _DaggerState(
            self.teacher.agent.begin(episode_seed), self.student.begin(episode_seed)
        )

    def act(
        self,
        agent_states: Sequence[_DaggerState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        action_adapter, teacher_observations = (
            self.student.game.action_adapter,
            stack_observations([state.teacher_observation for state in agent_states]),
        )
        previous_planner_actions = action_adapter.to_planner(previous_actions)
        planner_actions = self.teacher.agent.act(
            [state.teacher_state for state in agent_states],
            add_mask(teacher_observations, observations.get(MASK_KEY)),
            previous_planner_actions,
        )
        actions = expert_actions = action_adapter.from_planner(planner_actions)
        if self.is_student_acting:
            actions = self.student.act(
                [state.student_state for state in agent_states], observations, previous_actions
            )
        for state, frame, expert_action in zip(
            agent_states, observations[IMAGE_KEY], expert_actions, strict=True
        ):
            state.inputs.append(state.student_state.features if self.is_student_acting else frame)
            state.expert_actions.append(expert_action)
        return actions

    def collect_demonstrations(self, seeds: Sequence[int]) -> list[Demonstration]:
        """Run one episode per seed with exploration noise, and return the labeled episodes."""
        game, settings = self.student.game, ExplorationSettings(noise=self.noise)
        exploring_agent = ExploringAgent(self, game.action_space, settings, self.seed)
        agent_states = [exploring_agent.begin(seed) for seed in seeds]

        def set_teacher_observation(env_index: int, episode_runner: EpisodeRunner) -> None:
            state = agent_states[env_index].inner_state
            adapter = self.teacher.game.observation_adapter
            # If the teacher reads the rendering, the student's input is that rendering.
            teacher_input = adapter.read_input(
                episode_runner.raw_observation, lambda: episode_runner.adapter_input
            )
            state.teacher_observation = adapter.convert_observation(teacher_input)

        episodes = play_episodes(
            game,
            exploring_agent,
            seeds,
            self.rollout_settings,
            agent_states,
            set_teacher_observation,
        )
        episode_arrays = [
            (np.array(state.inner_state.inputs), np.array(state.inner_state.expert_actions))
            for state in agent_states
        ]
        return [
            Demonstration(
                episode.info.seed, *arrays, episode.info.score, episode.info.frames_played
            )
            for episode, arrays in zip(episodes, episode_arrays, strict=True)
        ]
