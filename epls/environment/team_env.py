"""A PettingZoo parallel environment as a Gymnasium one, in which the caller controls one team."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, flatdim, flatten
from gymnasium.vector.utils import batch_space

from epls.environment.action_adapters import create_action_adapter
from epls.environment.action_masks import MaskAdapter, find_mask
from epls.environment.agent import Opponent
from epls.environment.env_factory import TEAM_COUNT_KEY
from epls.environment.player_adapters import MAX_VIEW_SIDE, VectorScaler, enumerate_actions
from epls.utility.media.images import resize_image
from epls.utility.runtime.errors import InputError

_MIN_IMAGE_SIDE = 16  # a smaller array is a grid of features


class TeamEnv(gymnasium.Env[np.ndarray, Any]):
    """The agents that `opponents` matches form the second team, and all others the first.

    Every player has the same view space and number of actions, so that one network can play any of
    them. The smaller team is padded with absent players. The reward is the first team's mean.
    """

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(
        self,
        parallel_id: str,
        opponents: str | Sequence[str] | None = None,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        from pettingzoo import make  # which its releases for Python 3.15 lack

        render_arguments = {"render_mode": render_mode} if render_mode else {}
        self.env = make("parallel", parallel_id, **render_arguments, **arguments)
        self.id, self.render_mode, self.has_named_teams = (
            parallel_id,
            render_mode,
            opponents is not None,
        )
        self.teams = _split_teams(self.env.possible_agents, opponents)
        self.team_size = max(map(len, self.teams))
        self.player_indices = {
            agent: team_index * self.team_size + index
            for team_index, team in enumerate(self.teams)
            for index, agent in enumerate(team)
        }
        self.metadata = self.env.metadata | {TEAM_COUNT_KEY: len(self.teams)}
        self.views = _ViewEncoder({x: self.env.observation_space(x) for x in self.player_indices})
        self.adapters = {
            agent: enumerate_actions(
                create_action_adapter(self.env.action_space(agent), parallel_id, 1.0), parallel_id
            )
            for agent in self.player_indices
        }
        self.mask_adapters = {
            agent: MaskAdapter(parallel_id, self.env.action_space(agent), adapter.space)
            for agent, adapter in self.adapters.items()
        }
        self.action_count = max(adapter.space.size for adapter in self.adapters.values())
        self.observation_space, self.action_space = self.views.space, Discrete(self.action_count)
        if self.team_size > 1:
            self.observation_space = batch_space(self.views.space, self.team_size)
            self.action_space = MultiDiscrete([self.action_count] * self.team_size)
        self.opponent: Opponent | None = None
        """The agent of the second team. By default that acts at random."""
        self.opponent_actions: np.ndarray | None = None
        """The second team's next actions, if the caller controls that too."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._record_observations(*self.env.reset(seed=seed, options=options))
        self.opponent = self.opponent and self.opponent.fork_episode(seed)
        self.player_rewards = np.zeros(len(self.player_views))
        self.team_rewards, self.team_returns = np.zeros((2, len(self.teams)))
        return self._get_team_views(0), {}

    def step(self, action: Any) -> Any:
        indices = np.append(action, self._select_opponent_actions()).astype(int)
        commands = {
            agent: self._create_command(agent, indices[self.player_indices[agent]])
            for agent in self.env.agents
        }
        observations, rewards, _, truncations, infos = self.env.step(commands)
        self._record_observations(observations, infos)
        self._check_cooperation(rewards)
        self.player_rewards = np.zeros(len(self.player_views))
        self.player_rewards[[self.player_indices[x] for x in rewards]] = list(rewards.values())
        team_sums = self.player_rewards.reshape(len(self.teams), -1).sum(axis=1)
        self.team_rewards = team_sums / list(map(len, self.teams))
        self.team_returns = self.team_returns + self.team_rewards
        is_done, is_truncated, info = not self.env.agents, any(truncations.values()), {}
        if is_done and len(self.teams) > 1:
            info["is_success"] = self.team_returns[0] > self.team_returns[1]
        flags = is_done and not is_truncated, is_done and is_truncated
        return self._get_team_views(0), float(self.team_rewards[0]), *flags, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _record_observations(
        self, observations: Mapping[str, Any], infos: Mapping[str, Any]
    ) -> None:
        space, self._masks = self.views.space, {}
        self.player_views = np.zeros((len(self.teams) * self.team_size, *space.shape), space.dtype)
        for agent in self.player_indices.keys() & observations.keys():
            observation = observations[agent]
            self.player_views[self.player_indices[agent]] = self.views.encode(agent, observation)
            self._masks[agent] = find_mask(observation, infos.get(agent))

    def _get_team_views(self, team_index: int) -> np.ndarray:
        views = np.split(self.player_views, len(self.teams))[team_index]
        return views[0] if self.team_size == 1 else views

    def _select_opponent_actions(self) -> Any:
        if len(self.teams) == 1:
            return []
        if self.opponent_actions is not None:
            return self.opponent_actions
        if self.opponent:
            return self.opponent.act(self._get_team_views(1), reward=self.team_rewards[1])
        return self.np_random.integers([self.adapters[x].space.size for x in self.teams[1]])

    def _create_command(self, agent: str, index: int) -> Any:
        """An index beyond the agent's actions wraps around, and a masked action is replaced."""
        adapter = self.adapters[agent]
        action = np.eye(1, size := adapter.space.size, index % size, np.float32)[0]
        if (mask := self.mask_adapters[agent].convert_mask(self._masks.get(agent))) is not None:
            action = adapter.space.apply_mask(action, mask)
        return adapter.to_command(action)

    def _check_cooperation(self, rewards: Mapping[str, float]) -> None:
        """PettingZoo declares no teams, and the mean reward of rivals would be no score."""
        if self.has_named_teams or not rewards:
            return
        winner, loser = max(rewards, key=rewards.__getitem__), min(rewards, key=rewards.__getitem__)
        are_rivals = _get_role(winner) != _get_role(loser) or not sum(rewards.values())
        if are_rivals and rewards[winner] > 0 > rewards[loser]:
            raise InputError(
                f"{self.id}: {winner} gains where {loser} loses. List the second team in "
                f"game_arguments.opponents, or set that to [] if all agents cooperate. The agents "
                f"are {', '.join(self.player_indices)[:300]}."
            )


class _ViewEncoder:
    """Maps each agent's observation to one image size, or to a padded vector with its role."""

    def __init__(self, spaces: Mapping[str, gymnasium.Space[Any]]) -> None:
        self.spaces, self.roles = spaces, list(dict.fromkeys(map(_get_role, spaces)))
        self.is_image = all(map(_is_image, spaces.values()))
        self.space: Box[Any]
        if self.is_image:
            sides = np.max([space.shape[:2] for space in spaces.values() if space.shape], axis=0)
            sides = np.ceil(sides * min(MAX_VIEW_SIDE / sides.max(), 1)).clip(max=MAX_VIEW_SIDE)
            self.space = Box(0, 255, (*sides.astype(int).tolist(), 3), np.uint8)
        else:
            self.scalers = {agent: VectorScaler([space]) for agent, space in spaces.items()}
            self.space = Box(
                -np.inf, np.inf, (len(self.roles) + max(map(flatdim, spaces.values())),)
            )

    def encode(self, agent: str, observation: Any) -> np.ndarray:
        if self.is_image:
            height, width, _ = self.space.shape
            image = resize_image(np.atleast_3d(observation), (width, height))
            return np.broadcast_to(image, self.space.shape)
        view, start = np.zeros(self.space.shape, np.float32), len(self.roles)
        vector = self.scalers[agent].scale_vector(
            np.asarray(flatten(self.spaces[agent], observation))
        )
        view[self.roles.index(_get_role(agent))], view[start : start + len(vector)] = 1, vector
        return view


def _is_image(space: gymnasium.Space[Any]) -> bool:
    shape = space.shape or ()
    has_image_shape = len(shape) >= 2 and shape[2:] in ((), (1,), (3,))
    return has_image_shape and space.dtype == np.uint8 and min(shape[:2]) >= _MIN_IMAGE_SIDE


def _get_role(agent: object) -> str:
    """Return the agent's name without its number, by PettingZoo's convention `role_0`."""
    return str(agent).rstrip("0123456789")


def _split_teams(agents: Sequence[str], opponents: str | Sequence[str] | None) -> list[list[str]]:
    patterns = [opponents] if isinstance(opponents, str) else opponents or ()
    matches = [[x for x in agents if fnmatchcase(str(x), str(pattern))] for pattern in patterns]
    second_team = [agent for agent in agents if any(agent in match for match in matches)]
    first_team = [agent for agent in agents if agent not in second_team]
    if not (first_team and all(matches)):
        raise InputError(
            f"opponents is {opponents}. Each entry must match an agent, and one agent must remain. "
            f"The agents are {', '.join(map(str, agents))[:300]}."
        )
    return [first_team, second_team] if second_team else [first_team]
