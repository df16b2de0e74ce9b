"""Expands a study into its runs, each with its own config layers and its own `runs_dir`."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from epls.experiments.config import Config
from epls.experiments.config_loading import (
    Layer,
    apply_defaults,
    build_layer,
    read_preset,
    resolve_layers,
)
from epls.experiments.multirun.settings import StudySettings
from epls.utility.config.credentials import redact_credentials
from epls.utility.config.user_code import import_user_module
from epls.utility.runtime.errors import InputError, prefix_input_errors

DEFAULT_VARIANT = "default"
_RESERVED_KEYS = ("study", "seed", "runs_dir", "cluster")


@dataclass(frozen=True)
class StudyRun:
    """One game, variant and seed. It holds only plain values, so a worker can be sent it."""

    variant: str
    seed: int
    title: str
    directory: Path
    layers: Sequence[Layer]

    def load_config(self, directory: Path | None = None) -> Config:
        """Resolve the run's config against the artifacts in `directory`, by default its own."""
        return resolve_layers([*self.layers, {"runs_dir": str(directory or self.directory)}])


def format_error_prefix(title: str) -> str:
    return f"In the study's run {title}:"


def get_study_directory(config: Config) -> Path:
    return config.get_experiment(config.study.name).directory


def list_runs(config: Config, layers: Sequence[Layer]) -> list[StudyRun]:
    """Return the runs seed by seed, so that an unfinished study has whole seeds."""
    study, runs = config.study, []
    no_study = {"study": StudySettings().model_dump(), "cluster": {"address": None}}
    variants = _list_variants(study)
    for seed, game, variant in product(study.seeds or [config.seed], study.games or [""], variants):
        title = ", ".join(filter(None, (game, f'"{variant}"', f"seed {seed}")))
        with prefix_input_errors(format_error_prefix(title)):
            overrides = dict(variants[variant])
            presets = [read_preset(overrides.pop("preset"))] if "preset" in overrides else []
            layer = build_layer(overrides)
            for key in layer.keys() & {*_RESERVED_KEYS, *(["game"] if game else [])}:
                raise InputError(f"The study sets {key} itself, so a variant cannot.")
            choices = {"seed": seed} | ({"game": game} if game else {})
            run_layers = [*layers, *presets, layer, choices, no_study]
            _check_directories(run_config := apply_defaults(run_layers))
        # Module names, since a cluster's nodes may lack the files' paths.
        modules = [import_user_module(name).__name__ for name in run_config.extensions]
        run_layers += [{"extensions": modules}] if config.cluster.address else []
        names = *map(_format_directory_name, filter(None, (game, variant))), f"seed_{seed}"
        directory = get_study_directory(config).joinpath("runs", *names)
        runs.append(StudyRun(variant, seed, title, directory, run_layers))
    return runs


def _list_variants(study: StudySettings) -> dict[str, Mapping[str, Any]]:
    """Combine each variant with each point of the grid."""
    variants = {}
    for name, overrides in (study.variants or {"": {}}).items():
        for values in product(*study.grid.values()):
            point = dict(zip(study.grid, values, strict=True))
            texts = (
                f"{key}={value if isinstance(value, str) else json.dumps(value)}"
                for key, value in redact_credentials(point).items()
            )
            title = ", ".join(filter(None, (name, *texts))) or DEFAULT_VARIANT
            if title in variants:
                raise InputError(f'study has two variants called "{title}".')
            variants[title] = overrides | point
    return dict(variants)


def _check_directories(config: Config) -> None:
    """Runs that wrote to one directory would train on each other's episodes."""
    keys = ["data_dir", "data_generator.data_output_dir"] if config.is_generate_data else []
    keys += ["iterative_trainer.iterative_data_dir"] if config.is_iterative_train_mdrnn else []
    for key in filter(config.get_value, keys):
        raise InputError(f"Each run collects into its own directory, so {key} must be unset.")


def _format_directory_name(text: str) -> str:
    """Return a portable name. The checksum separates texts that differ in case or in symbols."""
    if re.fullmatch(r"[a-z0-9_-]{4,60}", text) and not re.fullmatch(r"(com|lpt)\d", text):
        return text
    return f"{re.sub(r'[^\w-]+', '_', text, flags=re.A)[:60]}+{zlib.crc32(text.encode()):08x}"
