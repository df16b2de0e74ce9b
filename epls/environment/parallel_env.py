"""A `MultiAgentSimulator` as a PettingZoo `ParallelEnv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

from epls.environment.multi_agent import MultiAgentSimulator
from epls.utility.runtime.errors import InputError


class ParallelMultiAgentEnv(ParallelEnv[str, np.ndarray, int]):
    """Agents are `red_0`, `red_1`, ..., then `blue_0`, ... Each `info` holds event counts."""

    def __init__(
        self, name: str, simulator: MultiAgentSimulator, time_limit: int, render_mode: str | None
    ) -> None:
        self.default_simulator, self.time_limit, self.render_mode = (
            simulator,
            time_limit,
            render_mode,
        )
        self.metadata = {"name": name, "render_modes": ["rgb_array"]}
        teams = ("red", "blue")[: simulator.team_count]
        self.possible_agents = [
            f"{team}_{index}" for team in teams for index in range(simulator.team_size)
        ]
        self.observation_spaces = dict.fromkeys(
            self.possible_agents, simulator.player_observation_space
        )
        self.action_spaces = {
            agent: Discrete(simulator.action_count) for agent in self.possible_agents
        }
        self.rng = np.random.default_rng()
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        # Unknown options are dropped, because PettingZoo passes them to any environment.
        option_names = self.default_simulator.options_type.model_fields
        self.simulator = self.default_simulator.apply_options(
            {key: value for key, value in (options or {}).items() if key in option_names}
        )
        self.states, self.frame_count = self.simulator.sample_initial_state(self.rng)[None], 0
        self.agents = list(self.possible_agents)
        return self._map_to_agents(self.simulator.observe_players(self.states)[0]), {
            agent: {} for agent in self.agents
        }

    def step(self, actions: Mapping[str, int]) -> Any:
        if not self.agents or set(actions) != set(self.agents):
            raise InputError(
                f"actions must have one key per active agent, {self.agents}; got {list(actions)}."
            )
        simulator, self.frame_count = self.simulator, self.frame_count + 1
        action_array = simulator.validate_actions(
            [actions[agent] for agent in self.agents], simulator.team_count
        )
        (events,), (is_ended,) = simulator.step_players(self.states, action_array.reshape(1, -1))
        is_truncated = self.frame_count >= self.time_limit
        step_result = (
            self._map_to_agents(simulator.observe_players(self.states)[0]),
            self._map_to_agents((events @ simulator.points).tolist()),
            dict.fromkeys(self.agents, bool(is_ended)),
            dict.fromkeys(self.agents, is_truncated),
            self._map_to_agents(
                dict(zip(simulator.events, row, strict=True)) for row in events.tolist()
            ),
        )
        self.agents = [] if is_ended or is_truncated else self.agents
        return step_result

    def render(self) -> np.ndarray | None:
        return self.simulator.render_state(self.states[0]) if self.render_mode else None

    def _map_to_agents(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))
