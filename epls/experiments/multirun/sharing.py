"""Copies artifacts into a run: from the user's experiments, or from a run with the same inputs."""

import filecmp
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from epls.experiments.config import AGENT_BLOCKS, Config
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, VAE_FILE, Experiment
from epls.experiments.identity import (
    Inputs,
    describe_collection,
    describe_iteration,
    describe_mdrnn,
    describe_policy,
    describe_vae,
    read_settings,
)
from epls.policies.registry import POLICY_KINDS
from epls.utility.config.settings import compute_fingerprint
from epls.utility.storage.files import copy_file

_CURVES = "tensorboard/world_model/*"
_RECORDS = ("*config.json", "versions.json")


@dataclass(frozen=True)
class SharedStage:
    """A training stage, with the settings that it reads and the files that it writes."""

    name: str
    describe_settings: Callable[[Config], Inputs]
    get_experiment: Callable[[Config], Experiment]
    patterns: Sequence[str]
    """Globs in that experiment's directory. The last one's files mark the stage as done."""

    def has_artifact(self, config: Config) -> bool:
        return any(self.get_experiment(config).directory.glob(self.patterns[-1]))

    def copy_artifact(self, source: Config, target: Config) -> None:
        directories = (self.get_experiment(config).directory for config in (source, target))
        _copy_files(*directories, patterns=self.patterns)


def _describe_data(config: Config) -> Inputs:
    return describe_collection(config, None) | read_settings(config, "data_generator")


def _describe_mdrnn(config: Config) -> Inputs:
    inputs = describe_mdrnn(config, [], "", not config.planning.is_plain_reward)
    return inputs | {"forced_vae": config.forced_vae}


def _describe_iterations(config: Config) -> Inputs:
    return describe_iteration(config, []) | {"count": config.iterative_trainer.num_iterations}


def _describe_policy(config: Config) -> Inputs:
    keys = "max_environment_steps", "iteration", "exploration", *AGENT_BLOCKS
    return describe_policy(config) | read_settings(config, *keys)


SHARED_STAGES = (
    SharedStage("generate_data", _describe_data, lambda x: x.experiment, (_CURVES, "data/*.npz")),
    SharedStage(
        "train_vae", lambda x: describe_vae(x, []), lambda x: x.experiment, (_CURVES, VAE_FILE)
    ),
    SharedStage("train_mdrnn", _describe_mdrnn, lambda x: x.experiment, (_CURVES, MODEL_FILE)),
    SharedStage(
        "iterate",
        _describe_iterations,
        lambda x: x.experiment.iterative,
        (_CURVES, "iterations.*", "iterative_data/*.npz", "backups/iteration_*/*", MODEL_FILE),
    ),
    SharedStage(
        "train_policy",
        _describe_policy,
        lambda x: x.policy_experiment,
        ("tensorboard/policy/*", "evolutions/*.safetensors", "policy_*", POLICY_FILE),
    ),
)


def list_stage_keys(config: Config, stage_names: Sequence[str]) -> dict[str, str]:
    """Return a hash for each enabled training stage, of its settings and those of earlier ones.

    Equal hashes only select what is copied. Each stage still checks its artifact's own identity.
    """
    keys, key = {}, compute_fingerprint(config.dataset, config.data_dir, config.extensions)
    for stage in SHARED_STAGES:
        if stage.name in stage_names:
            key = compute_fingerprint(key, stage.name, stage.describe_settings(config))
            keys[stage.name] = key
        elif stage.name != "generate_data" or not config.is_importing_data:
            key = compute_fingerprint(key, config.experiment_name)  # it may be borrowed
    return keys


def borrow_artifacts(config: Config, directory: Path) -> list[Path]:
    """Copy what `config` reads from its `runs_dir` to `directory`, and return the source files."""
    runs_dir = config.experiment.runs_dir
    return [
        path
        for experiment, patterns in _list_inputs(config)
        if experiment.directory.is_dir() and runs_dir != directory
        for path in _copy_files(
            experiment.directory, directory / experiment.name, patterns=patterns
        )
    ]


def _list_inputs(config: Config) -> Iterator[tuple[Experiment, Sequence[str]]]:
    """Yield each experiment that the run reads, with the files in it that the run does not make."""
    kind, own = POLICY_KINDS[config.policy.kind], config.experiment
    model_name = kind.world_model_key and config.policy.get_value(kind.world_model_key)
    agent_files = *_RECORDS, "*.safetensors", "backups/iteration_*/*"
    for name in (config.forced_vae, config.opponent, config.test_suite.compare_with, model_name):
        if name and name != own.name:
            yield config.get_experiment(name), agent_files
            yield config.get_experiment(name).iterative, agent_files
    has_new_data = config.is_generate_data or config.is_importing_data
    trains_model = config.is_train_mdrnn or config.is_iterative_train_mdrnn
    is_needed_by_pattern = {
        "data/*.npz": not has_new_data and (config.is_train_vae or trains_model),
        VAE_FILE: not config.is_train_vae,
        MODEL_FILE: not config.is_train_mdrnn,
        POLICY_FILE: not config.is_training,
    }
    patterns = [pattern for pattern, is_needed in is_needed_by_pattern.items() if is_needed]
    yield own, [*patterns, *([] if config.is_training else agent_files)]
    if not trains_model:
        yield own.iterative, agent_files


def _copy_files(*directories: Path, patterns: Sequence[str]) -> list[Path]:
    """Copy the matching files from the first directory to the second, unless they are there."""
    source, target = directories
    paths = [
        path for pattern in patterns for path in sorted(source.glob(pattern)) if path.is_file()
    ]
    for path in paths:
        target_path = target / path.relative_to(source)
        if not (target_path.exists() and filecmp.cmp(path, target_path, shallow=False)):
            copy_file(path, target_path)
    return paths
