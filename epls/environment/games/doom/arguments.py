"""Checks the game arguments that ViZDoom would ignore, or reject only when its engine starts."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import vizdoom
from vizdoom.gymnasium_wrapper.gymnasium_env_defns import VizdoomScenarioEnv

from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import expand_user_path


def check_engine_options(env: Any, arguments: Mapping[str, Any]) -> None:
    """Raise `InputError` for an argument that the wrapper passes on and the engine ignores."""
    if type(env) is not VizdoomScenarioEnv:
        return  # a subclass has its own parameters
    wrapper_names = {
        *inspect.signature(VizdoomScenarioEnv).parameters,
        *inspect.signature(gymnasium.make).parameters,
    }
    for name, value in arguments.items():
        if name not in wrapper_names and not env.game.set_config({name: value}):
            raise InputError(f"game_arguments.{name}: ViZDoom rejects this option or its value.")


def resolve_config_paths(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` with an absolute path for a config file that the user provides.

    ViZDoom looks for a relative `scenario_config_file` only among its own scenarios.
    """
    resolved_arguments = dict(arguments)
    for name in ("scenario_config_file", "config_file"):
        path_text = arguments.get(name)
        if isinstance(path_text, str) and (path := expand_user_path(path_text)).is_file():
            resolved_arguments[name] = str(path.absolute())
    return resolved_arguments


def resolve_wad_paths(game: vizdoom.DoomGame) -> None:
    """Make the paths of `game`'s WAD files absolute, or raise `InputError` if one is missing.

    The engine runs in a scratch directory, where a relative path would not be found.
    """
    directories = Path.cwd(), Path(vizdoom.scenarios_path), Path(vizdoom.__file__).parent
    for name, path_text, set_path in (
        ("doom_scenario_path", game.get_doom_scenario_path(), game.set_doom_scenario_path),
        ("doom_game_path", game.get_doom_game_path(), game.set_doom_game_path),
    ):
        if not path_text:
            continue
        paths = [directory / expand_user_path(path_text) for directory in directories]
        if (path := next(filter(Path.is_file, paths), None)) is None:
            raise InputError(
                f"There is no file {paths[0]}. Correct {name} in game_arguments or in the "
                "scenario's config file."
            )
        set_path(str(path))
