"""Gymnasium registration, spec lookup and environment creation, with errors as `InputError`."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from epls.environment.game_arguments import check_argument_types
from epls.environment.registry import TEAM_ENTRY_POINT, find_game_entry, get_game_entries
from epls.utility.config.user_code import import_user_module
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.libraries import explain_missing_library

_CREATION_ERRORS = (gymnasium.error.Error, ImportError, TypeError, ValueError, AssertionError)


def register_compiled_games() -> None:
    """Register with Gymnasium each entry that has a `simulator` and is not yet registered."""
    for entry in get_game_entries().values():
        if entry.simulator and entry.id not in gymnasium.registry:
            gymnasium.register(
                entry.id,
                "epls.environment.compiled:CompiledEnv",
                vector_entry_point="epls.environment.compiled:CompiledVectorEnv",
                max_episode_steps=entry.time_limit,
                kwargs={"simulator": entry.simulator},
            )


def _register_parallel_envs(game_id: str) -> None:
    """If Gymnasium lacks `game_id`, add the ids of PettingZoo's parallel registry to its own."""
    if game_id in gymnasium.registry:
        return
    for parallel_id in getattr(importlib.import_module("pettingzoo"), "parallel_registry", ()):
        if parallel_id not in gymnasium.registry:
            gymnasium.register(parallel_id, TEAM_ENTRY_POINT, kwargs={"parallel_id": parallel_id})


def resolve_game_version(game: str) -> str:
    """Add to an unversioned `game` the latest registered version, as `gymnasium.make` does.

    Any other `game` is returned unchanged. The user's modules must already be imported.
    """
    module_prefix, separator, game_id = game.rpartition(":")
    try:
        namespace, name, version = parse_env_id(game_id)
    except gymnasium.error.Error:
        return game  # `find_spec` reports the malformed id
    register_compiled_games()
    if not find_game_entry(game_id).gymnasium_module:
        _register_parallel_envs(game_id)  # its entry is found through Gymnasium's registry
    if version is not None:
        return game
    if find_highest_version(namespace, name) is None:
        _import_gymnasium_module(game_id)
    if (version := find_highest_version(namespace, name)) is None:
        return game
    return module_prefix + separator + get_env_id(namespace, name, version)


def find_spec(game_id: str, modules: Sequence[str]) -> EnvSpec:
    """Import `modules`, which may register the game, and return the spec of `game_id`."""
    register_compiled_games()
    for module in modules:
        import_user_module(module)
    _import_gymnasium_module(game_id)
    try:
        return gymnasium.spec(game_id)
    except gymnasium.error.Error as error:
        raise InputError(
            f'game "{game_id}": {error} For a game from another package, use the form module:Id.'
        ) from error


def _import_gymnasium_module(game_id: str) -> None:
    """Import the entry's `gymnasium_module`. Raise `InputError` if a library is missing."""
    entry = find_game_entry(game_id)
    if entry.gymnasium_module:
        with explain_missing_library(game_id, entry.install_hint):
            importlib.import_module(entry.gymnasium_module)
    _register_parallel_envs(game_id)


def make_checked_env(spec: EnvSpec, arguments: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """Call `gymnasium.make`. Raise `InputError` for invalid `arguments` or a failed import."""
    # A compiled game imports and calls its `simulator`.
    reserved_names = {"render_mode", *(["simulator"] if spec.namespace == "epls" else [])}
    reserved_names |= {"parallel_id"} & spec.kwargs.keys()
    for name in reserved_names.intersection(arguments):
        raise InputError(f"game_arguments must not contain {name}, which EPLS sets.")
    try:
        check_argument_types(spec, arguments)
        return gymnasium.make(spec, **arguments)
    except Exception as error:
        # An environment may reject an argument with any exception, such as a KeyError.
        if not arguments and not isinstance(error, _CREATION_ERRORS):
            raise
        arguments_text = f" with game_arguments {', '.join(arguments)[:200]}" if arguments else ""
        # Gymnasium appends every argument's value, which may be a credential.
        cause = str(error).partition(" was raised from the environment creator")[0]
        if not isinstance(error, _CREATION_ERRORS):
            cause = f"{type(error).__name__}: {cause}"
        raise InputError(f"Cannot create {spec.id}{arguments_text}: {cause}") from error
