"""The config's versions, and the original EPLS's keys.

A layer without `format_version` counts as version 1, so every migration accepts current keys too.
"""

import copy
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from epls.environment.registry import get_game_entries
from epls.experiments.search_defaults import DEFAULT_OPTIONS, build_default_search_space
from epls.utility.config.layers import merge_dicts, unflatten_keys
from epls.utility.runtime.errors import InputError
from epls.utility.storage.formats import (
    VERSION_KEY,
    Header,
    StoredFormat,
    invert_names,
    rename_keys,
)

logger = logging.getLogger(__name__)

_RENAMED_IN_VERSION_2 = {
    "mdrnn.guide_units": "mdrnn.actor_critic_units",
    "exploration.blind_probability": "exploration.open_loop_probability",
    "real_environment.unbounded_reach": "real_environment.unbounded_action_scale",
    "planning.cross_entropy_method.spread": "planning.cross_entropy_method.initial_std",
    "planning.path_integral.spread": "planning.path_integral.initial_std",
    "policy.patience": "policy.no_reward_timeout_frames",
    "policy.mlp.readings": "policy.mlp.input_size",
    "policy.controller.moments": "policy.controller.start_state_count",
    "policy.learning.tables": "policy.learning.actor_count",
    "policy.learning.matches": "policy.learning.envs_per_actor",
    "policy.learning.table_arguments": "policy.learning.actor_game_arguments",
    "policy.learning.match_frames": "policy.learning.max_episode_frames",
}
_REMOVED_IN_VERSION_2 = {
    key: last_default
    for entry in get_game_entries().values()
    for key, last_default in entry.removed_keys.items()
}
_DOTTED_KEY_MAPS = (
    "ntbea_tuning.search_space",
    "iterative_trainer.collector_settings",
    "policy.controller.dream_settings",
    "policy.warm_start.teacher_settings",
)
_ORIGINAL_OPTION_LISTS = {
    "shift_buffer_options": "is_shift_buffer",
    "horizon_options": "horizon",
    "generation_options": "max_generations",
    "is_rollout_options": "is_rollout",
    "max_rollout_options": "max_rollouts",
    "mutation_options": "mutation_method",
    "RHEA_population_size": "population_size",
    "RHEA_genetic_operator_options": "genetic_operator",
    "RHEA_selection_options": "selection_method",
    "RHEA_crossover_methods_options": "crossover_method",
}
"""Each of the original's lists under `ntbea_tuning`, and the setting whose options it holds."""
_TASK_KEYS = (
    "objective",
    "constraints",
    "cost_budget",
    "refit_rounds",
    "tail_length",
    "margin_quantile",
    "max_violation_rate",
)
_EXPERT_DRIVER_KEY = "is_ha_agent_driver"
_PLAY_MODE_KEYS = ("is_dream_play", "is_manual_control")


def _migrate_version_1(layer: Header) -> Header:
    values = _rename_settings(layer, _RENAMED_IN_VERSION_2)
    environment = _find_block(values, "real_environment")
    if "pixels" in environment:
        if (pixels := environment.pop("pixels")) not in ("auto", "observation", "render"):
            raise InputError("real_environment.pixels is now real_environment.observation.")
        environment.setdefault("observation", "render" if pixels == "render" else "screen")
    for dotted_key in drop_removed_keys(values):
        logger.warning(f"{dotted_key} no longer exists, so its value is ignored.")
    return values


def drop_removed_keys(values: dict[str, Any]) -> list[str]:
    """Delete the removed keys in place, and return those that had a value of the user's own."""
    customised_keys = []
    for dotted_key, last_default in _REMOVED_IN_VERSION_2.items():
        for block, key in _find_occurrences(values, dotted_key):
            customised_keys += [] if block.pop(key) in (last_default, 0) else [dotted_key]
        section_key, game_key, _ = dotted_key.split(".")
        if (section := _find_block(values, section_key)).get(game_key) == {}:
            del section[game_key]
    return customised_keys


CONFIG_FORMAT = StoredFormat([_migrate_version_1])


def migrate_layer(layer: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return a nested layer under the current key names. Errors name `source`."""
    return _move_top_level_keys(CONFIG_FORMAT.migrate_header({VERSION_KEY: 1, **layer}, source))


def _move_top_level_keys(layer: dict[str, Any]) -> dict[str, Any]:
    """Move the keys that the original's manual shows without their block into that block."""
    if "hidden_units" in layer:
        layer = _move_key(layer, "hidden_units", "mdrnn")
    if _EXPERT_DRIVER_KEY in layer:
        entry, section_key = next(
            (entry, section_key)
            for entry in get_game_entries().values()
            for section_key, block in entry.sections.items()
            if _EXPERT_DRIVER_KEY in block.model_fields
        )
        game = str(layer.get("game", entry.id))
        if layer[_EXPERT_DRIVER_KEY] is True and entry.id.partition("-v")[0] not in game:
            raise InputError(f"{_EXPERT_DRIVER_KEY} applies only to {entry.id}, not to {game}.")
        layer = _move_key(layer, _EXPERT_DRIVER_KEY, f"{section_key}.{entry.key}")
    return layer


def _move_key(layer: Mapping[str, Any], key: str, block_key: str) -> dict[str, Any]:
    """Return a copy of `layer` with its top-level `key` moved into the block `block_key`."""
    values = dict(layer)
    value = values.pop(key)
    if (nested_value := _find_block(values, block_key).get(key, value)) != value:
        raise InputError(
            f"{key} is {json.dumps(value)}, but {block_key}.{key} is {json.dumps(nested_value)}. "
            "Both name the same setting, so set only one."
        )
    return merge_dicts(unflatten_keys({f"{block_key}.{key}": value}), values)


def translate_original_keys(merged_layers: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the original's keys whose meaning depends on other keys, in any layer."""
    values = copy.deepcopy(dict(merged_layers))
    _translate_option_lists(values)
    _translate_multithreading_flags(values)
    return _translate_play_modes(values)


def _translate_option_lists(values: dict[str, Any]) -> None:
    tuning = _find_block(values, "ntbea_tuning")
    options = {
        name: tuning.pop(key) for key, name in _ORIGINAL_OPTION_LISTS.items() if key in tuning
    }
    changed_keys = [
        key
        for key, name in _ORIGINAL_OPTION_LISTS.items()
        if name in options and options[name] != DEFAULT_OPTIONS[name]
    ]
    if not changed_keys or tuning.get("search_space"):
        return
    planner = str(_find_block(values, "planning").get("planning_agent", "RHEA")).upper()
    tuning["search_space"] = build_default_search_space(planner, options)
    if not tuning["search_space"] and values.get("is_ntbea_param_tune") is True:
        raise InputError(
            f"ntbea_tuning.{changed_keys[0]} applies only to RHEA and RMHC, but "
            f"planning.planning_agent is {planner}. Remove it, or use ntbea_tuning.search_space."
        )


def _translate_multithreading_flags(values: dict[str, Any]) -> None:
    suite = _find_block(values, "test_suite")
    flags = {key: suite.pop(key, True) for key in ("is_multithread_trials", "is_multithread_tests")}
    if invalid_keys := [key for key, flag in flags.items() if not isinstance(flag, bool)]:
        raise InputError(f"test_suite.{invalid_keys[0]} must be true or false.")
    scenarios = suite.get("scenarios")
    has_several = scenarios in ("all", ["all"]) or (
        isinstance(scenarios, list) and len(scenarios) > 1
    )
    if not (flags["is_multithread_trials"] or (flags["is_multithread_tests"] and has_several)):
        suite["fixed_cores"] = 1


def _translate_play_modes(values: dict[str, Any]) -> dict[str, Any]:
    """Let either play mode enable `is_play`.

    If no other top-level stage flag is on, evaluation defaults to off, so that play starts at once.
    """
    enabled_flags = {key for key, value in values.items() if key[:3] == "is_" and value is True}
    if enabled_flags.isdisjoint(_PLAY_MODE_KEYS):
        return values
    if values.get("is_play", False) is False:  # validation reports a value of another type
        values["is_play"] = True
    if enabled_flags <= {"is_play", *_PLAY_MODE_KEYS}:
        return merge_dicts({"test_suite": {"is_run_planning_tests": False}}, values)
    return values


def to_hashed_form(values: Mapping[str, Any], has_defaults: bool) -> dict[str, Any]:
    """Return dumped settings as version 1 had them, so that no hash or seed changes."""
    removed_values = unflatten_keys(_REMOVED_IN_VERSION_2) if has_defaults else {}
    values = _rename_settings(values, invert_names(_RENAMED_IN_VERSION_2))
    environment = _find_block(values, "real_environment")
    observation = environment.pop("observation", "auto")
    if observation not in ("auto", "screen") or has_defaults:
        environment["pixels"] = "auto" if observation == "screen" else observation
    if (mdrnn := _find_block(values, "mdrnn")).get("head_units") == 0:
        del mdrnn["head_units"]
    if (vae := _find_block(values, "vae")).get("keypoint_count") == 0:
        del vae["keypoint_count"]
    if (tuning := _find_block(values, "ntbea_tuning")).get("is_random_search") is False:
        del tuning["is_random_search"]
    for key in ("parts", "info_keys"):
        if not environment.get(key):
            environment.pop(key, None)
    planning = _find_block(values, "planning")
    if planning.get("data_penalty") is None:
        planning.pop("data_penalty", None)
    if (trainer := _find_block(values, "mdrnn_trainer")).get("behavior_weight") == 0:
        del trainer["behavior_weight"]
    if not (planning.get("objective") or planning.get("constraints")) and (
        planning.get("cost_budget") is None
    ):
        for key in _TASK_KEYS:
            planning.pop(key, None)
    if values.get("wrappers"):
        values["real_environment"] = environment | {"wrappers": values["wrappers"]}
    return merge_dicts(values, removed_values)


def to_hashed_tuning(tuning: Mapping[str, Any], planner: str) -> dict[str, Any]:
    """Add the original's option lists to `ntbea_tuning`, as version 1 hashed them."""
    space, options = tuning["search_space"], DEFAULT_OPTIONS
    if space and list(space) == list(build_default_search_space(planner)):
        space, options = (
            {},
            options | {key.rpartition(".")[2]: values for key, values in space.items()},
        )
    option_lists = {key: options[name] for key, name in _ORIGINAL_OPTION_LISTS.items()}
    return {**tuning, **option_lists, "search_space": space}


def _rename_settings(layer: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    values = copy.deepcopy(dict(layer))
    for dotted_key, new_dotted_key in new_names.items():
        for block, key in _find_occurrences(values, dotted_key):
            new_key = new_dotted_key if key == dotted_key else new_dotted_key.rpartition(".")[2]
            if new_key in block:
                raise InputError(f"{dotted_key} is now {new_dotted_key}. Set only the latter.")
            renamed_block = rename_keys(block, {key: new_key})
            block.clear()
            block.update(renamed_block)
    return values


def _find_occurrences(
    values: dict[str, Any], dotted_key: str
) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each dict that sets this key, nested or in a map of dotted keys, with the key in it."""
    block_key, _, name = dotted_key.rpartition(".")
    for path, key in ((block_key, name), *((map_key, dotted_key) for map_key in _DOTTED_KEY_MAPS)):
        if key in (block := _find_block(values, path)):
            yield block, key


def _find_block(values: dict[str, Any], dotted_key: str) -> dict[str, Any]:
    """Return the nested dict itself, or a new one if it is absent. Validation reports bad types."""
    block: Any = values
    for part in dotted_key.split("."):
        block = block.get(part) if isinstance(block, dict) else None
    return block if isinstance(block, dict) else {}
