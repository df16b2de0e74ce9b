"""The agent interface for a caller's own environment loop."""

import copy
import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from epls.environment.action_masks import find_mask
from epls.environment.agent import Agent, DecisionInfo
from epls.environment.components import GameComponents
from epls.environment.native_batches import (
    Shape,
    convert_command,
    split_batch,
    split_commands,
    split_observations,
    stack_values,
)
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import (
    REWARD_KEY,
    SPENT_COST_KEY,
    VIEWS_KEY,
    stack_masked_observations,
)

logger = logging.getLogger(__name__)


@dataclass
class _Episode:
    agent_state: Any
    action: np.ndarray
    """The action that is being repeated."""
    applied_action: np.ndarray
    remaining_repeats: int = 0
    has_acted: bool = False
    spent_cost: float = 0.0


class NativeAgent:
    """Maps the stock environment's observations, or its renderings, to its native actions.

    It plays one episode, or a batch of them if the observations have a leading axis.
    """

    def __init__(self, agent: Agent[Any], game: GameComponents) -> None:
        self._agent, self._game = agent, game
        self.observation_space = game.env_factory.info.observation_space
        self.action_space = game.env_factory.info.action_space
        self.reset()

    def reset(self, seed: int | None = None, index: int | None = None) -> None:
        """Start new episodes, or only the one at `index` of a batch.

        `seed` seeds the agent's randomness, and None is equivalent to 0. A batch's episodes get
        consecutive seeds.
        """
        if index is None:
            self._first_seed = int(seed or 0)
            self._episodes: list[_Episode] = []
            self._shape: Shape = ()
            self._has_warned = False
        elif index in range(len(self._episodes)):
            self._episodes[index] = self._begin_episode(int(seed or 0))
        else:
            raise InputError(f"index is {index}, but there are {len(self._episodes)} episodes.")

    def fork_episode(self, seed: int | None) -> Self:
        """Return a copy that shares the networks, with the state of a new episode."""
        agent_copy = copy.copy(self)
        agent_copy.reset(seed)
        return agent_copy

    @property
    def plan(self) -> Any:
        """The latest chosen plan: native actions along a first axis, after a batch's axis.

        It is None before an episode's first decision, and for a policy that does not plan.
        """
        if not (infos := self._list_decision_infos()):
            return None
        to_command = self._game.action_adapter.to_command
        commands = [to_command(action) for info in infos for action in info.plan]
        return stack_values(commands, (*self._shape, len(infos[0].plan)))

    @property
    def is_feasible(self) -> Any:
        """Whether `plan` is predicted to satisfy the constraints: one flag, or one per episode."""
        flags = [info.is_feasible is not False for info in self._list_decision_infos()]
        return np.reshape(flags, self._shape) if flags and self._shape else all(flags)

    def act(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        applied_action: Any = None,
        cost: Any = None,
        reward: Any = None,
    ) -> Any:
        """Return the native action. Call once per step; decides every `action_repeat` steps.

        `action_mask` is the environment's mask of valid actions, if `observation` does not hold it.
        `applied_action` is what the previous step really applied, if that was not the returned
        action. `cost` is that step's `info["cost"]`, which a cost budget needs, and `reward` its
        reward, which an FTW agent with `is_reward_input` needs.
        """
        game = self._game
        values, shape = split_observations(
            game.observation_adapter, self.observation_space, observation
        )
        episodes = self._get_episodes(shape)
        if action_mask is None:
            env_masks = list(map(find_mask, values))
        elif shape:
            env_masks = _check_batch("action_mask", split_batch(action_mask, (), (-1,)), shape)
        else:
            env_masks = [action_mask]
        masks = list(map(game.mask_adapter.convert_mask, env_masks))
        inputs = {
            index: game.observation_adapter.convert_observation(values[index])
            for index, episode in enumerate(episodes)
            if not (
                episode.remaining_repeats
                and game.action_space.is_valid(episode.action, masks[index])
            )
        }
        rewards = np.full(len(episodes), np.nan) if reward is None else np.ravel(reward)
        if len(rewards) != len(episodes):
            raise InputError(f"reward has {len(rewards)} values for {len(episodes)} episodes.")
        self._record_feedback(episodes, shape, applied_action, cost)
        self._episodes, self._shape = episodes, shape
        if inputs:
            self._decide_actions(inputs, masks, rewards)
        for episode in episodes:
            episode.remaining_repeats -= 1
            episode.applied_action, episode.has_acted = episode.action, True
        commands = [game.action_adapter.to_checked_command(x.action) for x in episodes]
        return stack_values(commands, shape) if shape else commands[0]

    def _begin_episode(self, seed: int) -> _Episode:
        zero_action = np.zeros(self._game.action_space.size, np.float32)
        return _Episode(self._agent.begin(seed), zero_action, zero_action)

    def _get_episodes(self, shape: Shape) -> list[_Episode]:
        """Return the running episodes, or new ones after a reset."""
        if len(shape) > 1 or 0 in shape:
            raise InputError(f"act takes one observation or a batch of them, got {shape} of them.")
        if self._episodes and shape != self._shape:
            raise InputError(
                f"The observations' batch shape changed from {self._shape} to {shape}. "
                "Call reset first."
            )
        seeds = range(self._first_seed, self._first_seed + (shape[0] if shape else 1))
        return self._episodes or list(map(self._begin_episode, seeds))

    def _record_feedback(
        self, episodes: list[_Episode], shape: Shape, applied_action: Any, cost: Any
    ) -> None:
        """Record the previous step's results, which an episode's first step does not have."""
        actions, costs = [episode.applied_action for episode in episodes], np.zeros(len(episodes))
        if applied_action is not None:
            commands = split_commands(self.action_space, applied_action)
            actions = [
                convert_command(self._game.action_adapter, self.action_space, command)
                for command in _check_batch("applied_action", commands, shape)
            ]
        if self._game.task.cost_budget is not None and any(x.has_acted for x in episodes):
            costs = np.ravel(np.nan if cost is None else cost).astype(float)
            if len(costs) != len(episodes) or not np.isfinite(costs).all():
                raise InputError(
                    'With a cost budget, act needs cost: the previous step\'s info["cost"], for '
                    f"each episode. It got {cost}."
                )
        for episode, action, step_cost in zip(episodes, actions, costs, strict=True):
            if episode.has_acted:
                episode.applied_action = action
                episode.spent_cost += step_cost

    def _decide_actions(
        self, inputs: dict[int, Any], masks: list[Any], rewards: np.ndarray
    ) -> None:
        """Choose a new action for each episode whose index is a key of `inputs`."""
        space, episodes = self._game.action_space, [self._episodes[index] for index in inputs]
        masks = [masks[index] for index in inputs]
        batch = stack_masked_observations([*inputs.values()], masks)
        if VIEWS_KEY in batch:
            batch[REWARD_KEY] = rewards[list(inputs)]
        if self._game.task.cost_budget is not None:
            batch[SPENT_COST_KEY] = np.array([episode.spent_cost for episode in episodes])
        actions = self._agent.act(
            [episode.agent_state for episode in episodes],
            batch,
            np.array([episode.applied_action for episode in episodes]),
        )
        for episode, action, mask in zip(episodes, actions, masks, strict=True):
            episode.action = action if mask is None else space.apply_mask(action, mask)
            episode.remaining_repeats = self._game.action_repeat
            info = self._agent.get_decision_info(episode.agent_state)
            if info and info.is_feasible is False and not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "No plan satisfies the constraints, so the agent takes the least violation. "
                    "is_feasible reports this at each step."
                )

    def _list_decision_infos(self) -> list[DecisionInfo]:
        """Return each episode's diagnostics, or nothing if one has none."""
        infos = [self._agent.get_decision_info(episode.agent_state) for episode in self._episodes]
        return list(filter(None, infos)) if all(infos) else []


def _check_batch(name: str, batch: tuple[list[Any], Shape], shape: Shape) -> list[Any]:
    if batch[1] != shape:
        raise InputError(f"{name} has the batch shape {batch[1]}, but the observations {shape}.")
    return batch[0]
