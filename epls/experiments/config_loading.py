"""Builds the config from layers: defaults, stored settings, a file, a preset and assignments."""

import copy
import logging
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, get_origin

from epls.environment.gymnasium_specs import resolve_game_version
from epls.experiments.config import Config, build_config_type
from epls.experiments.config_migration import migrate_layer, translate_original_keys
from epls.experiments.data_lookup import find_borrowed_data
from epls.experiments.datasets.sources import open_dataset
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE
from epls.experiments.paths import get_default_training_name
from epls.experiments.records import CONFIG_FILE
from epls.experiments.stored_settings import (
    LEGACY_DEFAULTS,
    check_adopted_wrappers,
    find_stored_settings,
    is_legacy_experiment,
)
from epls.policies.registry import POLICY_KINDS
from epls.utility.config.credentials import find_redacted_keys, redact_credentials
from epls.utility.config.layers import (
    convert_whole_floats,
    list_fields,
    merge_dicts,
    unflatten_keys,
    validate_settings,
)
from epls.utility.config.sources import expand_dotted_keys, parse_assignment, read_layer
from epls.utility.config.user_code import import_user_module
from epls.utility.runtime.errors import InputError
from epls.utility.storage.formats import VERSION_KEY

logger = logging.getLogger(__name__)

type Layer = Mapping[str, Any]

PRESETS_DIRECTORY = Path(__file__).parent / "presets"
_ARGUMENT_KEYS = ("game_arguments", "wrappers", "variants", "grid")
"""The keys whose values may reach the user's code, and so stay as they were typed."""
_OFFLINE_DEFAULTS = {"mdrnn_trainer.behavior_weight": 0.05}


def list_presets() -> list[str]:
    return sorted(path.stem for path in PRESETS_DIRECTORY.glob("*.json"))


def find_default_config() -> Path | None:
    return next(Path().glob("config.json"), None)


def load_config(
    source: Path | Layer | None = None,
    preset: str | None = None,
    assignments: Sequence[str] = (),
    overrides: Layer | None = None,
) -> Config:
    """Apply a file or its content, then the preset, the assignments and `overrides`."""
    return resolve_layers(*list_layers(source, preset, assignments, overrides))


def list_layers(
    source: Path | Layer | None,
    preset: str | None,
    assignments: Sequence[str] = (),
    overrides: Layer | None = None,
) -> tuple[list[Layer], bool]:
    """Return the arguments of `resolve_layers` for those of `load_config`."""
    config_type, file = build_config_type(), source if isinstance(source, Path) else None
    content = read_layer(source) if isinstance(source, Path) else copy.deepcopy(dict(source or {}))
    values = expand_dotted_keys(content, config_type)
    values.pop("$schema", None)  # used only by editors
    layers = [read_preset(values.pop("preset"))] if "preset" in values else []
    is_legacy_export = file is not None and file.name == CONFIG_FILE and VERSION_KEY not in values
    if is_legacy_export or VERSION_KEY in values:
        layers.append(
            unflatten_keys(
                {key: {} for key in _list_dict_keys() if _find_dict(values, key) is not None}
            )
        )
    elif values.get("game_arguments") == {} and not layers:
        del values["game_arguments"]  # the template's placeholder, which is no choice
    layers += [
        migrate_layer(values, file or "config"),
        *([] if preset is None else [read_preset(preset)]),
    ]
    layers += [migrate_layer(parse_assignment(text, config_type), "--set") for text in assignments]
    layers.append(build_layer(overrides or {}))
    if is_legacy_export and not (config := apply_defaults(layers)).is_iterative_train_mdrnn:
        # The name then meant the baseline.
        layers.insert(0, {} if config.experiment.is_iterative else {"iteration": 0})
    return layers, not is_legacy_export


def build_config(values: Mapping[str, Any]) -> Config:
    """Build a config from `values`, given by dotted key, without reading a config file."""
    return resolve_layers([build_layer(values)])


def build_layer(values: Mapping[str, Any]) -> Layer:
    """Return the nested layer of `values`, given by dotted key. A path counts as its text."""
    texts = {key: str(value) for key, value in values.items() if isinstance(value, Path)}
    layers = (
        expand_dotted_keys({key: value}, build_config_type())
        for key, value in {**values, **texts}.items()
    )
    return migrate_layer(reduce(merge_dicts, layers, dict[str, Any]()), "overrides")


def apply_defaults(layers: Sequence[Layer], general_defaults: Layer | None = None) -> Config:
    """Import the user modules that `layers` name, then merge `layers` over the defaults.

    A run that trains a policy also gets the defaults of its policy kind. `general_defaults`,
    by dotted key, lie below those and below the game's.
    """
    game_values = {
        key: layer[key] for layer in layers for key in ("game", "extensions") if key in layer
    }
    game_config = validate_settings(Config, game_values)
    for module_name in game_config.modules:
        import_user_module(module_name)
    resolved_game = {"game": resolve_game_version(game_config.game)}
    game_config, layers = game_config.model_copy(update=resolved_game), [*layers, resolved_game]
    entry = game_config.entry

    def validate_with_defaults(*defaults: Layer) -> Config:
        defaults = general_defaults or {}, *defaults
        default_layers = [migrate_layer(unflatten_keys(layer), entry.id) for layer in defaults]
        values = translate_original_keys(_merge_layers([*default_layers, *layers]))
        return validate_settings(build_config_type(), convert_whole_floats(values, _ARGUMENT_KEYS))

    name = {"experiment_name": get_default_training_name(game_config.game_id)}
    config = validate_with_defaults(name, entry.defaults)
    defaults = [name, entry.defaults]
    if config.is_train_policy:
        kind = POLICY_KINDS[config.policy.kind]
        defaults = [name, kind.defaults, {} if entry.is_multi_agent else kind.stock_defaults]
        defaults += [entry.defaults, entry.kind_defaults.get(kind.name, {})]
    if config.is_importing_data:
        layers = [*layers, {"is_generate_data": False}]
        defaults.append(_list_dataset_defaults(config))
    if config.is_train_policy or config.is_importing_data:
        return validate_with_defaults(*defaults)
    model_name = config.pretrained_model
    if config.is_training or not model_name or any("experiment_name" in layer for layer in layers):
        return config
    _log_unused_experiment(config, model_name)
    return validate_with_defaults({"experiment_name": model_name}, entry.defaults)


def resolve_layers(layers: Sequence[Layer], is_strict: bool = True) -> Config:
    """Insert the settings of the stored artifact that the run uses, below the user's `layers`."""
    config = apply_defaults(layers)
    if directory := find_borrowed_data(config):
        layers = [*layers, {"data_dir": str(directory)}]
        config = apply_defaults(layers)
    general_defaults = LEGACY_DEFAULTS if is_legacy_experiment(config) else {}
    if general_defaults:
        config = apply_defaults(layers, general_defaults)
    if stored := find_stored_settings(config):
        stored.check_adopted_arguments(config.game_arguments)
        stored_wrappers = stored.game_settings.get("wrappers", [])
        check_adopted_wrappers(stored_wrappers, config.wrappers, stored.path)
        general_defaults = LEGACY_DEFAULTS if stored.is_legacy else general_defaults
        stored_layer = unflatten_keys(stored.game_settings | stored.sizes)
        config = apply_defaults(
            [stored_layer, *layers, {"experiment_name": config.experiment_name}], general_defaults
        )
        config = stored.reconcile_config(config, is_strict)
        stored_arguments, arguments = (
            stored.game_settings["game_arguments"],
            redact_credentials(config.game_arguments),
        )
        if arguments != stored_arguments:
            logger.info(
                f"game_arguments is {arguments}; {stored.path} was made with {stored_arguments}."
            )
        elif arguments:
            logger.info(f"game_arguments is {arguments}, as {stored.path} was made with.")
    for key in find_redacted_keys(config.game_arguments):
        raise InputError(
            f"game_arguments.{key} holds a credential, which no file stores. Set it again."
        )
    return config


def _list_dataset_defaults(config: Config) -> Layer:
    """Without iterations, no later episode corrects a policy that leaves the data."""
    source = open_dataset(config.dataset or "")
    action_repeat = source.read_episode(0).action_repeat if source.episode_count else None
    defaults = {"action_repeat": action_repeat or 1, "vae.is_labelled": False}
    return defaults | ({} if config.is_iterative_train_mdrnn else _OFFLINE_DEFAULTS)


def read_preset(name: object) -> Layer:
    """A preset may name another `preset`, which its own keys override."""
    if name not in list_presets():
        raise InputError(f'There is no preset "{name}". Use {", ".join(list_presets())}.')
    layer = read_layer(PRESETS_DIRECTORY / f"{name}.json")
    return merge_dicts(read_preset(layer.pop("preset")), layer) if "preset" in layer else layer


def _merge_layers(layers: Sequence[Layer]) -> dict[str, Any]:
    """Merge recursively, except that `{}` clears a setting whose value is a dict."""
    values: dict[str, Any] = {}
    dict_keys = _list_dict_keys()
    for layer in layers:
        values = copy.deepcopy(merge_dicts(values, layer))
        for key in dict_keys:
            if _find_dict(layer, key) == {} and (merged_dict := _find_dict(values, key)):
                merged_dict.clear()
    return values


def _list_dict_keys() -> list[str]:
    fields = list_fields(build_config_type())
    return [key for key, field in fields if get_origin(field.annotation) is dict]


def _find_dict(layer: Layer, dotted_key: str) -> dict[str, Any] | None:
    value: Any = layer
    for part in dotted_key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value if isinstance(value, dict) else None


def _log_unused_experiment(config: Config, model_name: str) -> None:
    if config.experiment.find_file(MODEL_FILE, POLICY_FILE):
        logger.info(
            f"Using {model_name}. For the agent that you trained, set experiment_name "
            f"to {config.experiment_name}."
        )
