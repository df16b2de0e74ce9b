"""The settings that a stored artifact fixes for a run. This module does not import torch."""

import json
import logging
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from epls.environment.batch_defaults import BATCH_DEFAULTS
from epls.experiments.artifact_headers import ArtifactHeader
from epls.experiments.config import Config
from epls.experiments.config_migration import drop_removed_keys, migrate_layer
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, VAE_FILE
from epls.experiments.identity import ADAPTER_KEYS, GAME_KEYS
from epls.experiments.paths import find_iteration_source, get_training_directory
from epls.experiments.policy_conditions import ConfigConditions
from epls.experiments.records import CONFIG_FILE, VERSIONS_FILE
from epls.policies.registry import POLICY_KINDS
from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import EpisodeInfo, StoredEpisode, list_episode_paths
from epls.utility.storage.files import read_json
from epls.world_model.metadata import ModelMetadata

logger = logging.getLogger(__name__)

_LEGACY_RELEASES = ("0.1.0", "0.2.0", "0.3.0")
OBSERVATION_KEY = "real_environment.observation"
LEGACY_ADAPTERS = {"action_repeat": 4, OBSERVATION_KEY: "screen"}
LEGACY_DEFAULTS = LEGACY_ADAPTERS | BATCH_DEFAULTS
"""The general defaults of those releases, with which their experiments continue."""


@dataclass(frozen=True)
class StoredSettings:
    """An artifact's game, adapters and network sizes, by dotted config key."""

    path: Path
    game_settings: dict[str, Any]
    sizes: dict[str, Any] = field(default_factory=dict)
    is_legacy: bool = False
    """Whether it is a network that a release before 0.4.0 trained."""

    def check_adopted_arguments(self, user_arguments: Mapping[str, Any]) -> None:
        """Raise if a stored game argument, not set by the user, could make the game run code."""
        for name, value in self.game_settings["game_arguments"].items():
            if name not in user_arguments and _names_code(value):
                raise InputError(
                    f"{self.path} was made with game_arguments.{name}={json.dumps(value)}, which "
                    "names code. If you trust it, set that key yourself."
                )

    def reconcile_config(self, config: Config, is_strict: bool = True) -> Config:
        """Return `config` with the stored values, or raise if the user set a conflicting one.

        Other `game_arguments` are a deliberate test. Other sizes are refused only in training.
        """
        if (game := self.game_settings["game"]) != config.game_id:
            raise InputError(f"{self.path} was trained on {game}, but game is {config.game}.")
        adapters = {key: value for key, value in self.game_settings.items() if key in ADAPTER_KEYS}
        conflicts = {
            key: value
            for key, value in (adapters | self.sizes).items()
            if config.get_value(key) != value
        }
        is_training_network = config.is_train_mdrnn or config.is_iterative_train_mdrnn
        for key, value in conflicts.items():
            if is_strict and (key in adapters or is_training_network):
                raise InputError(
                    f"{key} is {json.dumps(config.get_value(key))}, but {self.path} was made with "
                    f"{json.dumps(value)}. Remove the key, or enable the stages that make it."
                )
        if conflicts:
            listing = ", ".join(f"{key}={value}" for key, value in conflicts.items())
            logger.info(f"The stored network keeps its own sizes, not the config's: {listing}.")
        return config.replace_values(conflicts) if conflicts else config


def find_stored_settings(config: Config) -> StoredSettings | None:
    """Return the settings of the stored artifact on which this run builds, if there is one."""
    if config.is_train_vae:
        is_new_data = config.is_generate_data or config.is_importing_data
        paths = [] if is_new_data else list_episode_paths(get_training_directory(config))
        if not paths:
            return None
        return StoredSettings(paths[0], get_game_settings(StoredEpisode.open(paths[0]).info))
    if not (path := _find_network_path(config)):
        return None
    header = ArtifactHeader.read(path)
    sizes = header.vae_sizes | ({} if config.is_train_mdrnn else header.mdrnn_sizes)
    game_settings = read_game_settings(header.metadata, path.parent)
    return StoredSettings(path, game_settings, sizes, is_legacy=not header.metadata.inputs)


def get_game_settings(source: ModelMetadata | EpisodeInfo) -> dict[str, Any]:
    """Return the recorded values of `GAME_KEYS`. The game has no `module:` prefix to import."""
    return {key: value for key, value in source.inputs.items() if key in GAME_KEYS} | {
        "game": source.game.rpartition(":")[2],
        "game_arguments": source.game_arguments,
        "action_repeat": source.action_repeat,
    }


def read_game_settings(metadata: ModelMetadata, directory: Path) -> dict[str, Any]:
    """Like `get_game_settings`, with the adapters of an older model from the config beside it."""
    legacy_block = (
        {} if metadata.inputs else read_legacy_settings(directory).get("real_environment", {})
    )
    legacy_settings = {f"real_environment.{name}": value for name, value in legacy_block.items()}
    adapters = {key: value for key, value in legacy_settings.items() if key in ADAPTER_KEYS}
    return ({} if metadata.inputs else LEGACY_ADAPTERS) | adapters | get_game_settings(metadata)


def is_legacy_experiment(config: Config) -> bool:
    """Return whether a release before 0.4.0 began the experiment, or collected its episodes."""
    if read_legacy_settings(config.experiment.directory).get("game") == config.game:
        return True
    with suppress(InputError):  # the stage that reads a damaged episode reports it
        for path in list_episode_paths(get_training_directory(config))[:1]:
            info = StoredEpisode.open(path).info
            return info.game == config.game_id and not info.inputs
    return False


def check_adopted_wrappers(
    stored_wrappers: Sequence[Any], user_wrappers: Sequence[Any], source: object
) -> None:
    """Raise if a stored wrapper, not named by the user, would import or run code."""
    for wrapper in stored_wrappers:
        name = wrapper.get("name") if isinstance(wrapper, dict) else wrapper
        if wrapper not in user_wrappers and (":" in str(name) or _names_code(wrapper)):
            raise InputError(
                f"{source} was made with wrappers={json.dumps(stored_wrappers)}, which names code. "
                "If you trust it, set that key yourself."
            )


def read_legacy_settings(directory: Path) -> dict[str, Any]:
    """Return the migrated config in `directory` if a release before 0.4.0 wrote it, else {}."""
    with suppress(InputError, FileNotFoundError):
        if read_json(directory / VERSIONS_FILE)["epls"] in _LEGACY_RELEASES:
            drop_removed_keys(values := read_json(directory / CONFIG_FILE))  # without a warning
            return migrate_layer(values, directory)
    return {}


def _names_code(value: Any) -> bool:
    """Return whether `value` holds a `module:name` import path or the path of an executable."""
    if isinstance(value, dict | list):
        return any(map(_names_code, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(
        re.fullmatch(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*", value)
        or (re.search(r"[/\\]", value) and shutil.which(value))
    )


def _find_network_path(config: Config) -> Path | None:
    """A missing file gives None: the stage's validation reports it."""
    experiment, kind = config.experiment, POLICY_KINDS[config.policy.kind]
    if config.is_train_mdrnn:
        return config.get_experiment(config.forced_vae or experiment.name).find_file(
            VAE_FILE, MODEL_FILE
        )
    if config.is_iterative_train_mdrnn or config.is_train_policy:
        with suppress(InputError):
            if config.is_iterative_train_mdrnn:
                return find_iteration_source(config)
            if kind.world_model_key:
                name = config.policy.get_value(kind.world_model_key)
                return ConfigConditions(config, experiment).find_world_model(name)
        return None
    if config.is_generate_data and not config.test_suite.is_run_planning_tests:
        return None
    files = (POLICY_FILE,) if config.agent == "policy" else (MODEL_FILE, POLICY_FILE)
    return config.select_agent_experiment().find_file(*files)
