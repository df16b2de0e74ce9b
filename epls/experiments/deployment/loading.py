"""Finds a trained agent by its experiment's name or its file's path, with its config and game."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epls.environment.components import GameComponents
from epls.environment.interface import StoredGame
from epls.environment.registry import BASE_GAME_CLASS
from epls.experiments.artifacts import (
    TrainedAgent,
    get_agent_kind,
    load_trained_agent,
    read_trained_agent,
)
from epls.experiments.config import AGENT_BLOCKS, Config, build_config_type
from epls.experiments.config_loading import apply_defaults, build_config, build_layer
from epls.experiments.experiment import PRETRAINED_DIRECTORY
from epls.experiments.game_factory import build_game_config, get_observation_type
from epls.experiments.identity import is_under_any
from epls.experiments.stored_settings import (
    LEGACY_DEFAULTS,
    StoredSettings,
    check_adopted_wrappers,
    read_game_settings,
)
from epls.utility.config.layers import list_fields, unflatten_keys
from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import expand_user_path
from epls.world_model.model import WorldModel

type Name = str | os.PathLike[str] | None

_GAME_KEYS = {"game", "game_arguments", "wrappers", "extensions"}


def find_agent(
    name: Name, overrides: Mapping[str, Any] | None, agent: str | None = None
) -> tuple[Config, TrainedAgent, GameComponents | None]:
    """Load the agent that `name` selects. The game is None if the config must create it.

    `agent`, if given, replaces the config's.
    """
    values = dict(overrides or {}) | ({"agent": agent} if agent else {})
    if isinstance(name, os.PathLike) or str(name).endswith(".safetensors"):
        return _load_by_path(expand_user_path(os.fspath(name or "")), values)
    if name is not None:
        values["experiment_name"] = name
    config = build_config(values)
    runs_setting = {"runs_dir": config.runs_dir}
    if "experiment_name" not in values and config.pretrained_model:
        config = build_config(values | {"runs_dir": str(PRETRAINED_DIRECTORY)})
    path = config.select_agent_experiment().find_agent_path(config.agent)
    config = config.apply_overrides(runs_setting)  # for the opponent
    return config, load_trained_agent(path, config), None


def _load_by_path(
    path: Path, values: Mapping[str, Any]
) -> tuple[Config, TrainedAgent, GameComponents | None]:
    """Use the stored spaces, unless `values` describe the game or its class has own adapters."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    trained_agent, layer = read_trained_agent(path), build_layer(values)
    metadata, interface = trained_agent.metadata, trained_agent.metadata.interface
    stored = StoredSettings(path, read_game_settings(metadata, path.parent))
    defaults = {  # an extension's planner may be missing, and with it its keys
        key: interface["agent_defaults"][key]
        for key, _ in list_fields(build_config_type())
        if key in interface.get("agent_defaults", ()) and is_under_any(key, AGENT_BLOCKS)
    } | ({} if metadata.inputs else LEGACY_DEFAULTS)
    config = apply_defaults([unflatten_keys(stored.game_settings), layer], defaults)
    config = stored.reconcile_config(config)
    needs_game = not interface or interface["has_custom_adapters"]
    if needs_game or _GAME_KEYS & layer.keys():
        user_config = apply_defaults([{"game": config.game}, layer])
        stored.check_adopted_arguments(user_config.game_arguments)
        check_adopted_wrappers(config.wrappers, user_config.wrappers, path)
        if interface.get("has_custom_adapters") and config.entry.game_class == BASE_GAME_CLASS:
            raise InputError(
                f"{path} needs the adapters of its game class, such as `frame`. Name the file that "
                "registers that class in the override extensions."
            )
        return config, trained_agent, None
    has_cost = isinstance(trained_agent, WorldModel) and trained_agent.mdrnn.is_value_of_cost
    if has_cost and not config.planning.objective:
        # The planning cost is in the game's class, so the critics are refitted to the reward.
        config = config.apply_overrides({"planning.objective": "reward"})
    # The caller applies the wrappers, so their modules are not imported.
    game_config = build_game_config(
        config.replace_values({"wrappers": []}),
        metadata.action_repeat,
        get_observation_type(get_agent_kind(trained_agent)),
    )
    game = StoredGame(game_config, interface).create_components()
    return config, trained_agent, replace(game, task=config.planning.task)
