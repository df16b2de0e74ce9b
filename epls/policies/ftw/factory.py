"""Builds an FTW agent, and prepares the training of its population."""

from functools import partial

from epls.environment.components import GameComponents
from epls.environment.multi_agent_game import create_player_simulator
from epls.policies.context import TrainingContext
from epls.policies.ftw.network import FtwNetwork
from epls.policies.ftw.population import Population
from epls.policies.ftw.settings import FtwSettings, LeagueSettings
from epls.policies.training import PolicyTraining
from epls.policies.vtrace.agent import NetworkPolicy
from epls.policies.vtrace.factory import prepare_actor_learner
from epls.policies.vtrace.network import is_image_space
from epls.policies.vtrace.settings import LearningSettings


def build_policy(game: GameComponents, basis: FtwSettings, seed: int) -> NetworkPolicy:
    simulator = create_player_simulator(game)
    network_factory = partial(
        FtwNetwork, simulator.player_observation_space, simulator.action_count, basis
    )
    return NetworkPolicy(game, network_factory, basis.temperature, seed)


def prepare_training(context: TrainingContext) -> PolicyTraining:
    settings = context.settings
    ftw_settings = settings.get_block(FtwSettings)
    policy = context.build_policy(ftw_settings, action_repeat=1)
    simulator = create_player_simulator(policy.game)
    population = Population(
        simulator,
        settings.get_block(LearningSettings),
        context.seed,
        settings.get_block(LeagueSettings),
        ftw_settings,
        has_pixel_control=ftw_settings.is_pixel_control
        and is_image_space(simulator.player_observation_space),
    )
    return prepare_actor_learner(context, policy, ftw_settings, population)
