"""The implementation of the names that `epls` exports."""
# ruff: noqa: F401

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epls.environment.agent import Agent
from epls.environment.components import Observer
from epls.environment.env_factory import Env
from epls.environment.game import Game
from epls.environment.multi_agent_game import get_simulator
from epls.environment.parallel_env import ParallelMultiAgentEnv
from epls.environment.registry import get_game_entries, register_game
from epls.environment.scenario import Scenario, Script
from epls.experiments.config_loading import apply_defaults, find_default_config, list_layers
from epls.experiments.deployment.agent import LoadedAgent
from epls.experiments.deployment.loading import Name, find_agent
from epls.experiments.deployment.model import ImaginedSteps, LoadedModel
from epls.experiments.factories import build_inference_model, build_model_game
from epls.experiments.game_factory import assemble_game, create_game
from epls.planning.planner import Planner
from epls.planning.registry import register_planner
from epls.planning.search_settings import HorizonSettings
from epls.stages.study import run_layers
from epls.tuning.operator_registry import register_operator
from epls.tuning.settings import StrategySettings
from epls.tuning.strategies.registry import build_strategy
from epls.tuning.strategies.strategy import Strategy
from epls.utility.config.layers import validate_settings
from epls.utility.nn.sampling import preserve_global_rngs
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.logs import log_to_stderr
from epls.utility.storage.files import expand_user_path, normalize_results
from epls.world_model.model import WorldModel
from epls.world_model.trajectories import Trajectories
from epls.world_model.user_objectives import ObjectiveFunction, make_goal_objective


def load_agent(
    name: Name = None,
    overrides: Mapping[str, Any] | None = None,
    objective: ObjectiveFunction | str | None = None,
) -> LoadedAgent:
    """Return an agent for the stock environment, from a world model or a policy.

    `name` is a file's path, or an experiment that is looked up in `runs_dir` and then among the
    pretrained models; None selects the game's default pretrained model. `overrides` maps dotted
    config keys to values. No config file is read. `objective` replaces the game's reward.
    """
    return LoadedAgent(*find_agent(name, overrides), objective)


def load_model(name: Name = None, overrides: Mapping[str, Any] | None = None) -> LoadedModel:
    """Return a world model to encode, decode and imagine with. See `load_agent` for the rest."""
    config, model, game = find_agent(name, overrides, agent="planner")
    if not isinstance(model, WorldModel):
        raise InputError(f"{name} holds a {model.kind} policy, not a world model.")
    game = game or build_model_game(config, model)
    return LoadedModel(build_inference_model(config, model, game), game)


def run_experiment(
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Do what the command does, and return what its `--json` prints.

    `config` is a file's path or its content, and by default ./config.json if that exists.
    `overrides` maps dotted config keys to values. Progress goes to stderr.
    """
    source: Path | Mapping[str, Any] | None = find_default_config()
    if config is not None:
        source = config if isinstance(config, Mapping) else expand_user_path(os.fspath(config))
    with log_to_stderr(), preserve_global_rngs():
        return normalize_results(run_layers(*list_layers(source, preset, overrides=overrides)))


def make_env(
    game: str, is_rendered: bool = False, wrappers: Sequence[Any] = (), **arguments: Any
) -> Env:
    """Return the Gymnasium environment used for evaluation.

    `arguments` are the game arguments, including `modification`. `wrappers` is as in the config.
    """
    config = apply_defaults([{"game": game, "game_arguments": arguments, "wrappers": [*wrappers]}])
    factory = create_game(config, 1).env_factory
    return factory.wrap_env(factory.make_stock(is_rendered))


def make_parallel_env(
    game: str, is_rendered: bool = False, **arguments: Any
) -> ParallelMultiAgentEnv:
    """Return a built-in multi-agent game as a PettingZoo `ParallelEnv`."""
    config = apply_defaults([{"game": game, "game_arguments": arguments}])
    if not config.entry.is_multi_agent:
        game_ids = [entry.id for entry in get_game_entries().values() if entry.is_multi_agent]
        raise InputError(f"make_parallel_env takes {', '.join(game_ids)}, and not {game}.")
    factory = assemble_game(config, 1, "player_views").env_factory
    assert factory.info.max_episode_frames
    render_mode = "rgb_array" if is_rendered else None
    return ParallelMultiAgentEnv(
        factory.config.id, get_simulator(factory), factory.info.max_episode_frames, render_mode
    )


def make_strategy(
    start: int | ArrayLike, name: str = "cma", seed: int = 0, **settings: Any
) -> Strategy:
    """Return a fitness-maximising evolution strategy with `ask`, `tell` and `result`.

    `start` is the initial vector, or the size of an all-zero one. `settings` are the keys of the
    config's `policy.strategy`.
    """
    initial_mean = (
        np.zeros(max(start, 0)) if isinstance(start, int | np.integer) else np.array(start, float)
    )
    if initial_mean.ndim != 1 or not initial_mean.size or not np.isfinite(initial_mean).all():
        raise InputError(
            f"start must be a positive size or a non-empty finite 1-D vector, got {start!r}."
        )
    return build_strategy(
        initial_mean, validate_settings(StrategySettings, {"name": name, **settings}), seed
    )
