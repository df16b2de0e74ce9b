"""Recognises the work of releases before 0.4.0, whose files do not record their inputs.

Their config comes from the `resolved_config.json` beside them, and their hashes are recomputed.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from epls.experiments.config import Config
from epls.experiments.config_loading import apply_defaults
from epls.experiments.experiment import MODEL_FILE, VAE_FILE
from epls.experiments.fingerprints import dump_hashed_settings
from epls.experiments.identity import describe_vae
from epls.experiments.stored_settings import LEGACY_DEFAULTS, read_legacy_settings
from epls.utility.config.settings import Hashing, TrainerSettings, compute_fingerprint
from epls.utility.runtime.errors import InputError
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.files import discard_if_corrupt
from epls.utility.storage.tensor_files import Tensors, add_prefix, load_tensors, save_tensors


def load_legacy_config(config: Config, directory: Path) -> Config | None:
    """Return the config that an earlier release recorded in `directory`, without its imports."""
    if values := read_legacy_settings(directory):
        with suppress(InputError):
            layer = values | {"game": config.game, "extensions": config.extensions}
            return apply_defaults([layer], LEGACY_DEFAULTS)
    return None


def list_legacy_fingerprints(
    config: Config, block: str, dataset: Dataset, *extra_parts: str
) -> list[str]:
    """Return each hash that the training of `block`, vae or mdrnn, may have had under `config`."""
    hashed_settings = dump_hashed_settings(config)
    size_keys = ("latent_size", "vae") if block == "vae" else ("mdrnn",)
    return [
        compute_fingerprint(
            settings,
            [] if settings["is_continue_model"] else [hashed_settings[key] for key in size_keys],
            _describe_dataset(dataset),
            config.seed,
            *extra_parts,
        )
        for settings in _list_legacy_settings(config, block, config.get_value(f"{block}_trainer"))
    ]


def list_legacy_iteration_keys(
    config: Config, block: str, settings: TrainerSettings, dataset: Dataset, model_identity: str
) -> list[tuple[Any, ...]]:
    """Return each tuple from which an iteration's checkpoint of `block` may have got its name."""
    return [
        (values, _describe_dataset(dataset), model_identity)
        for values in _list_legacy_settings(config, block, settings)
    ]


def migrate_checkpoint(
    config: Config,
    settings: TrainerSettings,
    name: str,
    keys: Iterable[tuple[Any, ...]],
    path: Path,
    network: torch.nn.Module,
) -> None:
    """Move the checkpoint that an earlier release named after one of `keys` to `path`.

    Those releases always trained with Muon, whose state no other optimiser can use.
    """
    for key in keys if settings.selected_optimiser == "muon" else ():
        if (legacy_path := path.with_stem(compute_fingerprint(name, config.seed, *key))).exists():
            with discard_if_corrupt():
                tensors, header = load_tensors(legacy_path)
                save_tensors(path, _replace_actor_critic(tensors, network), header)
                legacy_path.unlink()


def _replace_actor_critic(tensors: Tensors, network: torch.nn.Module) -> Tensors:
    """Replace a checkpoint's `LegacyActorCritic`, if any, with the untrained one of `network`."""
    prefix = "network.guide."
    if not any(name.startswith(prefix) for name in tensors):
        return tensors
    # Each optimiser's first three parameters are those of the LSTM and its two heads.
    dynamics_pattern = re.compile(r"network\.(?!guide\.)|optimiser\d\.[012]\.")
    return add_prefix("network", network.state_dict()) | {
        name: tensor for name, tensor in tensors.items() if dynamics_pattern.match(name)
    }


def migrate_vae_checkpoint(config: Config, path: Path) -> None:
    """Rename the checkpoint of a new VAE to `path`, if its only training ran with these settings.

    Its name hashed the initial weights, whose last bits depend on the BLAS build.
    """
    directory = config.experiment.directory
    checkpoints = list(directory.glob("checkpoints/*.safetensors"))
    attempt_count = len(list(directory.glob("tensorboard/vae_*")))
    has_network = any((directory / name).exists() for name in (VAE_FILE, MODEL_FILE))
    is_muon = config.vae_trainer.selected_optimiser == "muon"
    if is_muon and len(checkpoints) == 1 and attempt_count <= 1 and not has_network:
        legacy_config = load_legacy_config(config, directory)
        if legacy_config and describe_vae(legacy_config, []) == describe_vae(config, []):
            checkpoints[0].replace(path)


def _list_legacy_settings(
    config: Config, block: str, settings: TrainerSettings
) -> Iterator[dict[str, Any]]:
    """Yield `settings` with each likely value of the keys that are no longer hashed."""
    values = settings.model_dump(exclude={"optimiser"})
    if not values.get("behavior_weight"):  # earlier releases trained without that term
        values.pop("behavior_weight", None)
    variants = [values]
    for experiment in (config.experiment, config.experiment.iterative):
        if legacy_config := load_legacy_config(config, experiment.directory):
            legacy_settings = legacy_config.get_value(f"{block}_trainer")
            fields = type(settings).model_fields
            unhashed_keys = {key for key in values if Hashing.UNHASHED in fields[key].metadata}
            variants.append(values | legacy_settings.model_dump(include=unhashed_keys))
    for variant in variants:
        yield from (variant | {"is_continue_model": flag} for flag in (True, False))


def _describe_dataset(dataset: Dataset) -> list[list[tuple[int, int, float]]]:
    return [
        [(episode.info.seed, episode.info.decisions, episode.info.score) for episode in subset]
        for subset in (dataset.training, dataset.held_out)
    ]
