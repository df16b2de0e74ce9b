"""Builds the game that a config describes. This module does not import torch."""

import pkgutil
from dataclasses import replace

from epls.environment.agent import Opponent
from epls.environment.components import GameComponents
from epls.environment.env_factory import GameConfig
from epls.environment.game import Game
from epls.environment.interface import Interface, StoredGame, describe_spaces
from epls.environment.registry import NO_GAME
from epls.environment.settings import ObservationType, RealEnvironmentSettings
from epls.experiments.artifact_headers import ArtifactHeader
from epls.experiments.config import Config
from epls.experiments.datasets.sources import open_dataset
from epls.experiments.experiment import MODEL_FILE
from epls.policies.registry import POLICY_KINDS
from epls.utility.config.user_code import import_user_module
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.libraries import explain_missing_library


def assemble_game(
    config: Config,
    action_repeat: int,
    observation_type: ObservationType = "frame",
    opponent: Opponent | None = None,
) -> GameComponents:
    """Build the game with the given `opponent`; `factories.build_game` loads the config's."""
    game = create_game(config, action_repeat, observation_type, opponent)
    return replace(game.create_components(), task=config.planning.task)


def create_game(
    config: Config,
    action_repeat: int,
    observation_type: ObservationType = "frame",
    opponent: Opponent | None = None,
) -> Game:
    """Instantiate the game's class, which does not yet interpret the observation space."""
    game_config = build_game_config(config, action_repeat, observation_type, opponent)
    if not config.has_environment:
        return StoredGame(game_config, _find_interface(config))
    with explain_missing_library(config.game_id):
        game_class = config.entry.game_class
        game: Game = (
            pkgutil.resolve_name(game_class) if isinstance(game_class, str) else game_class
        )(game_config)
        return game


def _find_interface(config: Config) -> Interface:
    """Return the spaces of the dataset that this run imports, or else of the stored model."""
    path = config.experiment.find_file(MODEL_FILE)
    if config.dataset and (config.is_importing_data or not path):
        return describe_spaces(*open_dataset(config.dataset).read_spaces())
    if not path:
        raise InputError(
            f'game is "{NO_GAME}", and {config.experiment.directory} has no world model. Set '
            "dataset to train one, or experiment_name to a trained one."
        )
    return ArtifactHeader.read(path).metadata.interface


def build_game_config(
    config: Config,
    action_repeat: int,
    observation_type: ObservationType = "frame",
    opponent: Opponent | None = None,
) -> GameConfig:
    return GameConfig(
        config.game_id,
        action_repeat,
        config.game_arguments,
        observation_type,
        RealEnvironmentSettings(
            **config.real_environment.model_dump(include=set(RealEnvironmentSettings.model_fields))
        ),
        config.wrappers,
        config.game_blocks,
        # Pass module names, because file paths may not exist on the workers.
        modules=[import_user_module(name).__name__ for name in config.modules],
        opponent=opponent,
    )


def get_observation_type(agent_kind: str) -> ObservationType:
    """Return the observation type of `agent_kind`, which is `planner` or a policy kind."""
    return "frame" if agent_kind == "planner" else POLICY_KINDS[agent_kind].observation_type
