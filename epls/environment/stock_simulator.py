"""Any Gymnasium or PettingZoo environment as a `MultiAgentSimulator`, for the actor-learner."""

import uuid
from collections.abc import Mapping
from typing import Any, NoReturn, Self, cast

import numpy as np
from gymnasium.spaces import Box

from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.multi_agent import MultiAgentSimulator
from epls.environment.player_adapters import compute_symlog
from epls.environment.scenario import Scenario
from epls.environment.settings import DEFAULT_MAX_DECISIONS
from epls.environment.team_env import TeamEnv
from epls.utility.numerics.seeds import EVALUATION_SEED_COUNT
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import VIEWS_KEY

_SEED, _EPISODE_ID, _STEP_COUNT, _IS_TRUNCATED, _ACTIONS = range(5)

_EVENT_SCALE = 0.1  # keeps the returns of a dense reward within reach of a new value head

_runners: dict[tuple[uuid.UUID, int, int], EpisodeRunner] = {}
"""This process's live episodes, least recently used first."""


class StockSimulator(MultiAgentSimulator):
    """A state holds an episode's seed and actions, since few environments can be copied or saved.

    Each process keeps the environments that it has stepped. One that lacks an episode's latest
    steps, as after a resume, replays them.
    """

    events = {
        "team reward": (1, 0.0),
        "own gain": (0, 1.0),
        "own loss": (0, -1.0),
        "opponent reward": (0, 0.0),
        "step": (0, 0.0),
    }
    """All but the first are in symlog units, so that no reward's scale needs tuning."""

    def __init__(self, game: GameComponents) -> None:
        spec = game.observation_adapter.spec[VIEWS_KEY]
        self.game, self.id, self.team_size = game, uuid.uuid4(), spec.shape[0]
        self.team_count = game.env_factory.info.team_count
        self.action_count = game.action_space.size // self.team_size
        low, high = (0, 255) if spec.dtype == "uint8" else (-np.inf, np.inf)
        self.player_observation_space = Box(low, high, spec.shape[1:], np.dtype(spec.dtype).type)
        self.max_steps = game.max_decisions or DEFAULT_MAX_DECISIONS
        self.max_live_count = 1
        """The number of environments that a process keeps open."""

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        state = np.zeros(_ACTIONS + self.max_steps * self.player_count, np.int32)
        state[[_SEED, _EPISODE_ID]] = rng.integers(EVALUATION_SEED_COUNT, 2**31, 2)
        return state

    def observe_players(self, states: np.ndarray) -> np.ndarray:
        runners = map(self._get_runner, states)
        if self.team_count > 1:
            return np.array([cast(TeamEnv, x.env.unwrapped).player_views for x in runners])
        return np.array([runner.observation[VIEWS_KEY] for runner in runners])

    def step_players(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rewards = np.zeros((2, len(states), self.player_count), np.float32)
        is_ended = np.zeros(len(states), bool)
        for index, state in enumerate(states):
            if not (runner := self._get_runner(state)).is_done:
                self._step_runner(runner, actions[index])
                self._get_actions(state)[state[_STEP_COUNT]] = actions[index]
                state[_STEP_COUNT] += 1
                rewards[:, index] = runner.last_reward
                if isinstance(env := runner.env.unwrapped, TeamEnv):
                    rewards[:, index] = env.team_rewards.repeat(self.team_size), env.player_rewards
            is_ended[index] = runner.is_terminated
            state[_IS_TRUNCATED] = runner.is_done and not runner.is_terminated
        team_rewards, own_rewards = rewards[0], compute_symlog(rewards[1])
        opponent_rewards = compute_symlog(team_rewards[:, ::-1]) * (self.team_count > 1)
        gains, losses = own_rewards.clip(min=0), (-own_rewards).clip(min=0)
        events = np.stack([team_rewards, gains, losses, opponent_rewards, np.ones_like(gains)], 2)
        events[..., 1:] *= _EVENT_SCALE
        return events, is_ended

    def find_truncations(self, states: np.ndarray) -> np.ndarray:
        return states[:, _IS_TRUNCATED] > 0

    def compute_margins(self, events: np.ndarray) -> np.ndarray:
        """The teams' rewards need not sum to zero, so a match is decided by their difference."""
        return events[:, 0, 0] - events[:, -1, 0] * (self.team_count > 1)

    def release_states(self, states: np.ndarray) -> None:
        for state in states:
            _close_runner(self._get_key(state))

    def close(self) -> None:
        for key in [key for key in _runners if key[0] == self.id]:
            _close_runner(key)

    def apply_options(self, options: Mapping[str, Any]) -> Self:
        if options:
            self._raise_unsupported_setting("policy.learning.actor_game_arguments")
        return self

    def get_expert_actions(self, states: np.ndarray) -> np.ndarray:
        self._raise_unsupported_setting("policy.learning.is_imitating")

    def render_state(self, state: np.ndarray) -> np.ndarray:
        return self._get_runner(state).render_frame()

    def _raise_unsupported_setting(self, key: str) -> NoReturn:
        raise InputError(f"{key} needs one of EPLS's own multi-agent games, not {self.game.id}.")

    def _get_key(self, state: np.ndarray) -> tuple[uuid.UUID, int, int]:
        return self.id, int(state[_SEED]), int(state[_EPISODE_ID])

    def _get_actions(self, state: np.ndarray) -> np.ndarray:
        return state[_ACTIONS:].reshape(self.max_steps, self.player_count)

    def _get_runner(self, state: np.ndarray) -> EpisodeRunner:
        """Return the episode's environment, at the step that `state` has reached."""
        key, step_count = self._get_key(state), state[_STEP_COUNT]
        if key in _runners and len(_runners[key].actions) > step_count:  # a repeated job
            _close_runner(key)
        if not (runner := _runners.pop(key, None)):
            while len(_runners) >= self.max_live_count:
                _close_runner(next(iter(_runners)))
            settings = RolloutSettings(Scenario("training"), max_decisions=self.max_steps)
            runner = EpisodeRunner(self.game, key[1], settings)
        _runners[key] = runner
        while len(runner.actions) < step_count and not runner.is_done:
            self._step_runner(runner, self._get_actions(state)[len(runner.actions)])
        return runner

    def _step_runner(self, runner: EpisodeRunner, actions: np.ndarray) -> None:
        if self.team_count > 1:
            cast(TeamEnv, runner.env.unwrapped).opponent_actions = actions[self.team_size :]
        runner.step((actions[: self.team_size, None] == np.arange(self.action_count)).ravel())


def _close_runner(key: tuple[uuid.UUID, int, int]) -> None:
    if runner := _runners.pop(key, None):
        runner.game.env_factory.release_env(runner.env)
