"""Builds games and agents from a config."""

import json
import logging
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from epls.environment.components import GameComponents
from epls.environment.interface import check_action_space, check_observation_space
from epls.environment.native_agent import NativeAgent
from epls.environment.settings import ObservationType
from epls.experiments.artifacts import TrainedAgent, load_trained_agent
from epls.experiments.config import Config
from epls.experiments.game_factory import assemble_game
from epls.experiments.identity import ADAPTER_KEYS
from epls.experiments.paths import find_opponent_path
from epls.experiments.stored_settings import (
    LEGACY_ADAPTERS,
    OBSERVATION_KEY,
    check_adopted_wrappers,
)
from epls.experiments.tasks import apply_task
from epls.planning.agent import PlanningAgent
from epls.planning.factory import build_planner
from epls.planning.settings import NO_TASK
from epls.policies.policy import Policy
from epls.policies.registry import POLICY_KINDS
from epls.utility.config.settings import Settings
from epls.utility.nn.devices import choose_device
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import format_spec
from epls.utility.spaces.rewards import PlanningCost
from epls.vae.network import ObservationVAE
from epls.world_model.inference import InferenceModel
from epls.world_model.metadata import ModelMetadata
from epls.world_model.model import WorldModel
from epls.world_model.objective import Objective
from epls.world_model.support import SupportPenalty
from epls.world_model.user_objectives import ObjectiveFunction

logger = logging.getLogger(__name__)


def build_game(
    config: Config, action_repeat: int, observation_type: ObservationType = "frame"
) -> GameComponents:
    """Build the game, with the agent of `config.opponent`, if set, as its opponent."""
    opponent = None
    if path := find_opponent_path(config):
        agent = build_agent(
            config.apply_overrides({"opponent": None} | NO_TASK), load_trained_agent(path, config)
        )
        opponent = NativeAgent(agent, agent.game)
    return assemble_game(config, action_repeat, observation_type, opponent)


def use_stored_adapters(config: Config, metadata: ModelMetadata) -> Config:
    """Return `config` with an agent's own adapters, since an opponent's or teacher's may differ."""
    adapters = {key: value for key, value in metadata.inputs.items() if key in ADAPTER_KEYS}
    if not metadata.inputs and config.real_environment.observation != "render":
        adapters[OBSERVATION_KEY] = LEGACY_ADAPTERS[OBSERVATION_KEY]
    check_adopted_wrappers(adapters.get("wrappers", []), config.wrappers, "The agent")
    is_same = all(config.get_value(key) == value for key, value in adapters.items())
    return config if is_same else config.replace_values(adapters)


def build_model_game(config: Config, model: WorldModel) -> GameComponents:
    """Build the config's game with the adapters that `model` was trained with."""
    return build_game(use_stored_adapters(config, model.metadata), model.metadata.action_repeat)


def choose_agent_device(config: Config) -> torch.device:
    """Return the device of agents, which is a GPU only if `config.device` names one.

    A decision's batches are too small to gain from one, and a cluster's nodes may have none.
    """
    is_cpu = config.cluster.address or config.device == "auto"
    return choose_device("cpu" if is_cpu else config.device)


def check_observation_spec(
    vae: ObservationVAE, metadata: ModelMetadata, game: GameComponents
) -> None:
    """Raise `InputError` unless `game` gives the parts that `vae` was trained on."""
    if not vae.accepts(spec := game.observation_adapter.spec):
        raise InputError(
            f"The model observes {format_spec(vae.spec)}, but {game.id} gives {format_spec(spec)}. "
            f"Use the game_arguments that the model was trained with: {metadata.game_arguments}."
        )


def build_inference_model(
    config: Config, model: WorldModel, game: GameComponents
) -> InferenceModel:
    """Wrap `model` for inference, after checking its inputs and outputs against `game`."""
    check_observation_spec(model.vae, model.metadata, game)
    action_size, label_count = model.mdrnn.sizes["action_size"], model.vae.label_count
    if action_size != game.action_space.size or label_count not in (0, len(game.labels.names)):
        raise InputError(
            f"The model has action size {action_size} and {label_count} labels, but {game.id} has "
            f"action size {game.action_space.size} and {len(game.labels.names)} labels. Use the "
            f"extensions and the game_arguments that the model was trained with: "
            f"{model.metadata.game_arguments}."
        )
    if interface := model.metadata.interface:
        info = game.env_factory.info
        check_action_space(interface, info.action_space)
        check_observation_space(interface, game.observation_adapter, info.observation_space)
    return InferenceModel(model, choose_agent_device(config))


def is_plain_reward(config: Config, vae: ObservationVAE, game: GameComponents) -> bool:
    """Return whether plans are scored by predicted reward alone, without the planning cost."""
    return config.planning.is_plain_reward or not game.labels.is_predicted_by(vae.label_count)


def select_planning_cost(
    config: Config, vae: ObservationVAE, game: GameComponents
) -> PlanningCost | None:
    return None if is_plain_reward(config, vae, game) else game.labels.planning_cost


def build_objective(config: Config, model: WorldModel, game: GameComponents) -> Objective:
    """Build the planner's objective.

    It includes the terminal value only if the critic was trained on the quantity that the plan
    sums: the planning cost or the plain reward.
    """
    planning, mdrnn = config.planning, model.mdrnn
    planning_cost = select_planning_cost(config, model.vae, game)
    is_mismatched = mdrnn.is_value_mismatched(uses_cost=planning_cost is not None)
    if planning.is_terminal_value and is_mismatched and not planning.task:
        _warn_unused_terminal_value(model.metadata.fingerprint, mdrnn.is_value_of_cost)
    discount = mdrnn.discount if planning.discount is None else planning.discount
    return Objective(discount, planning_cost, planning.is_terminal_value and not is_mismatched)


@cache  # Warn once per model: tuning builds hundreds of agents.
def _warn_unused_terminal_value(model_fingerprint: str, is_value_of_cost: bool) -> None:
    logger.warning(
        f"Plans get no terminal value, because this model's critic was trained on the game's "
        f"{'planning cost' if is_value_of_cost else 'plain reward'}. To use it, set "
        f"planning.is_plain_reward to {json.dumps(not is_value_of_cost)}, or train a new MDRNN."
    )


def count_proposals(config: Config, model: WorldModel) -> int:
    """Return the number of plans that the proposal policy supplies, or 0 if the model has none."""
    is_policy_only = config.planning.planning_agent == "PROPOSAL"
    if is_policy_only and not model.mdrnn.actor_critic:
        raise InputError(
            "This model has no proposal policy. Train one with mdrnn.actor_critic_units."
        )
    return max(config.planning.proposals, is_policy_only) if model.mdrnn.actor_critic else 0


def build_planning_agent(
    config: Config,
    model: WorldModel,
    game: GameComponents | None = None,
    objective_function: ObjectiveFunction | None = None,
) -> PlanningAgent:
    """Build the planner, by default for the config's game and objective."""
    game, evolution_settings = game or build_model_game(config, model), config.evolution_handler
    agent = PlanningAgent(
        build_inference_model(config, model, game),
        game,
        build_planner(config.planning, evolution_settings, game.action_space),
        build_objective(config, model, game),
        count_proposals(config, model),
        temperature=config.simulated_environment.temperature,
        seed=config.seed
        if evolution_settings.random_seed is None
        else evolution_settings.random_seed,
    )
    weight = config.planning.data_penalty
    if weight := float(model.metadata.is_offline) if weight is None else weight:
        if not model.samples:
            raise InputError("planning.data_penalty needs a model of EPLS 0.4.0 or later.")
        agent = replace(agent, support_penalty=SupportPenalty(agent.model, model.samples, weight))
    return apply_task(config, model, agent, objective_function)


def build_policy(
    config: Config,
    kind_name: str,
    basis: Settings | WorldModel,
    action_repeat: int,
    game: GameComponents | None = None,
) -> Policy[Any]:
    """Build an untrained policy from `basis`: its network settings, or a world model."""
    kind = POLICY_KINDS[kind_name]
    game = game or build_game(config, action_repeat, kind.observation_type)
    if isinstance(basis, WorldModel):
        return kind.factory.build_policy(
            game, build_inference_model(config, basis, game), config.seed
        )
    return kind.factory.build_policy(game, basis, config.seed)


def build_agent(
    config: Config,
    trained_agent: TrainedAgent,
    game: GameComponents | None = None,
    objective_function: ObjectiveFunction | None = None,
) -> PlanningAgent | Policy[Any]:
    """Build the planning agent for a world model, or restore a stored policy."""
    if isinstance(trained_agent, WorldModel):
        return build_planning_agent(config, trained_agent, game, objective_function)
    policy = build_policy(
        config if game else use_stored_adapters(config, trained_agent.metadata),
        trained_agent.kind,
        trained_agent.basis,
        trained_agent.metadata.action_repeat,
        game,
    )
    if trained_agent.weights.shape != policy.weights.shape:
        raise InputError(
            f"The policy has {trained_agent.weights.size} weights, but {policy.game.id} requires "
            f"{policy.size}. Use the game_arguments that it was trained with: "
            f"{trained_agent.metadata.game_arguments}."
        )
    # A team's policy plays with any number of teammates.
    if (interface := trained_agent.metadata.interface) and not config.entry.is_multi_agent:
        check_action_space(interface, policy.game.env_factory.info.action_space)
    policy.weights = trained_agent.weights
    return policy
