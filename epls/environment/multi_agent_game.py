"""Adapts a `MultiAgentSimulator` to `Game`, with one agent controlling the whole first team."""

from dataclasses import replace
from typing import Any, cast

import gymnasium

from epls.environment.action_adapters import ActionAdapter, DiscreteActionAdapter
from epls.environment.agent import Opponent
from epls.environment.compiled import CompiledEnv
from epls.environment.components import GameComponents, KeyBindings
from epls.environment.env_factory import Env, EnvironmentFactory, GameConfig
from epls.environment.game import Game
from epls.environment.multi_agent import MultiAgentSimulator
from epls.environment.observation_adapters import ObservationAdapter, TeamObservationAdapter
from epls.environment.player_adapters import TeamActionAdapter
from epls.environment.scenario import Scenario
from epls.environment.stock_simulator import StockSimulator
from epls.utility.runtime.errors import InputError


class OpponentWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces the built-in opponent with a trained agent, forked at each reset."""

    def __init__(self, env: Env, opponent: Opponent) -> None:
        super().__init__(env)
        self.compiled_env, self.opponent = cast(CompiledEnv, env.unwrapped), opponent

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        simulator = cast(MultiAgentSimulator, self.compiled_env.simulator)
        self.compiled_env.simulator = simulator.bind_opponent(self.opponent.fork_episode(seed))
        return result


class MultiAgentFactory(EnvironmentFactory):
    """Applies `OpponentWrapper` if the config has an opponent."""

    def __init__(self, config: GameConfig) -> None:
        if config.wrappers:
            raise InputError(f"{config.id} is simulated in batches, so it takes no wrappers.")
        super().__init__(config)

    def make_stock(self, is_rendered: bool = False) -> Env:
        env, opponent = super().make_stock(is_rendered), self.config.opponent
        return OpponentWrapper(env, opponent) if opponent else env


def get_simulator(env_factory: EnvironmentFactory) -> MultiAgentSimulator:
    """Return the simulator of `env_factory`, which must be for a multi-agent game."""
    simulator = env_factory.info.simulator
    assert isinstance(simulator, MultiAgentSimulator)
    return simulator


def create_player_simulator(game: GameComponents) -> MultiAgentSimulator:
    """Return the batched simulator of `game`, whose observation type is `player_views`."""
    simulator = game.env_factory.info.simulator
    return simulator if isinstance(simulator, MultiAgentSimulator) else StockSimulator(game)


def compute_episode_outcome(
    env: Env, scenario: Scenario, score: float, is_terminated: bool
) -> dict[str, Any]:
    """Return the simulator's outcome metrics for the final state of `env`."""
    compiled_env = cast(CompiledEnv, env.unwrapped)
    return cast(MultiAgentSimulator, compiled_env.simulator).compute_episode_outcome(
        compiled_env.states[0], score
    )


class MultiAgentGame(Game):
    """A `Game` with team actions, per-player observations and the simulator's outcome metrics."""

    env_factory_class = MultiAgentFactory
    has_teams = True

    def create_action_adapter(self) -> ActionAdapter:
        simulator = get_simulator(self.env_factory)
        if simulator.team_size > 1:
            return TeamActionAdapter(simulator.team_size, simulator.action_count, simulator.keys)
        adapter = cast(DiscreteActionAdapter, super().create_action_adapter())
        adapter.keys = dict(simulator.keys) or adapter.keys
        return adapter

    def create_observation_adapter(self) -> ObservationAdapter:
        if self.config.observation_type != "player_views":
            return super().create_observation_adapter()
        simulator = get_simulator(self.env_factory)
        shape = (simulator.team_size, *simulator.player_observation_space.shape)
        return TeamObservationAdapter(self.id, self.env_factory.info.observation_space, shape)

    def create_components(self) -> GameComponents:
        game, simulator = super().create_components(), get_simulator(self.env_factory)
        return replace(
            game,
            evaluation=replace(game.evaluation, compute_episode_outcome=compute_episode_outcome),
            key_bindings=KeyBindings(
                self.action_for_keys, simulator.action_count, simulator.is_turn_based
            ),
        )
