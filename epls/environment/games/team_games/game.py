"""A PettingZoo game, with one agent controlling the whole first team."""

from typing import cast

from gymnasium.spaces import MultiDiscrete

from epls.environment.action_adapters import ActionAdapter
from epls.environment.env_factory import Env, EnvironmentFactory, GameConfig
from epls.environment.game import Game
from epls.environment.observation_adapters import ObservationAdapter, TeamObservationAdapter
from epls.environment.player_adapters import TeamActionAdapter
from epls.environment.team_env import TeamEnv
from epls.utility.runtime.errors import InputError


class TeamFactory(EnvironmentFactory):
    """Gives the config's opponent to each environment."""

    def __init__(self, config: GameConfig) -> None:
        if config.wrappers:
            raise InputError(f"{config.id} has several agents, so it takes no Gymnasium wrappers.")
        super().__init__(config)
        if config.opponent and self.info.team_count == 1:
            raise InputError("opponent needs a second team. List it in game_arguments.opponents.")

    def make_stock(self, is_rendered: bool = False) -> Env:
        env = super().make_stock(is_rendered)
        cast(TeamEnv, env.unwrapped).opponent = self.config.opponent
        return env


class PettingZoo(Game):
    env_factory_class = TeamFactory
    has_teams = True

    def create_action_adapter(self) -> ActionAdapter:
        space = self.env_factory.info.action_space
        if self.config.observation_type == "player_views" and isinstance(space, MultiDiscrete):
            return TeamActionAdapter(len(space.nvec), int(space.nvec[0]), {})
        return super().create_action_adapter()

    def create_observation_adapter(self) -> ObservationAdapter:
        if self.config.observation_type != "player_views":
            return super().create_observation_adapter()
        info = self.env_factory.info
        team_axis = () if info.action_space.shape else (1,)
        shape = (*team_axis, *cast(tuple[int, ...], info.observation_space.shape))
        return TeamObservationAdapter(self.id, info.observation_space, shape)
