"""Builds a relational or 2-simplicial agent, and prepares its training."""

from functools import partial

import numpy as np

from epls.environment.components import GameComponents
from epls.environment.multi_agent_game import create_player_simulator
from epls.policies.context import TrainingContext
from epls.policies.relational.network import RelationalNetwork
from epls.policies.relational.settings import RelationalSettings
from epls.policies.training import PolicyTraining
from epls.policies.vtrace.agent import NetworkPolicy
from epls.policies.vtrace.factory import prepare_actor_learner
from epls.policies.vtrace.league import League
from epls.policies.vtrace.network import is_image_space
from epls.policies.vtrace.settings import LearningSettings
from epls.utility.runtime.errors import InputError

_MAX_SIDE = 32


def build_policy(game: GameComponents, basis: RelationalSettings, seed: int) -> NetworkPolicy:
    """Return an untrained policy. Raise `InputError` unless the observation is a small image."""
    simulator = create_player_simulator(game)
    space = simulator.player_observation_space
    if not is_image_space(space) or max(space.shape) > _MAX_SIDE:
        raise InputError(
            f"A relational agent needs an image of at most {_MAX_SIDE}x{_MAX_SIDE}, not {space}."
        )
    labels = simulator.get_auxiliary_labels(
        simulator.sample_initial_state(np.random.default_rng(0))[None]
    )
    label_count = labels.shape[-1] if basis.is_reading_hints and labels is not None else 0
    network_factory = partial(RelationalNetwork, space, simulator.action_count, label_count, basis)
    return NetworkPolicy(game, network_factory, basis.temperature, seed)


def prepare_training(context: TrainingContext) -> PolicyTraining:
    settings = context.settings.get_block(RelationalSettings)
    policy = context.build_policy(settings, action_repeat=1)
    learning = context.settings.get_block(LearningSettings)
    league = League(create_player_simulator(policy.game), learning, context.seed)
    return prepare_actor_learner(context, policy, settings, league)
