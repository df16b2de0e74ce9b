"""Records the config and the library versions beside each artifact and session."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, Experiment
from epls.utility.runtime.versions import get_versions
from epls.utility.storage.files import write_json
from epls.utility.storage.sessions import MODEL_RECORD_FILE, open_session

CONFIG_FILE, VERSIONS_FILE = "resolved_config.json", "versions.json"


def record_config(config: Config, directory: Path) -> None:
    write_json(directory / CONFIG_FILE, config.to_json())
    write_json(directory / VERSIONS_FILE, get_versions(config.entry.libraries))


def record_artifact(config: Config, experiment: Experiment, name: str) -> None:
    """Record the config that has just produced the file or directory `name`.

    `CONFIG_FILE` is that of the latest model or policy, or of any artifact until there is one.
    """
    write_json(_get_config_path(experiment, name), config.to_json())
    agent_files = MODEL_FILE, POLICY_FILE
    if name in agent_files or not any(
        (experiment.directory / file).exists() for file in agent_files
    ):
        record_config(config, experiment.directory)


def backup_artifact(experiment: Experiment, name: str, is_moving: bool = False) -> None:
    """Back up the file `name` with its config, before it is replaced."""
    if (path := experiment.directory / name).exists():
        experiment.backup_files([path, _get_config_path(experiment, name)], is_moving)


@contextmanager
def open_recorded_session(
    config: Config, parent: Path, name: str, fingerprint: str, model_record: dict[str, Any] | None
) -> Iterator[Path]:
    """Yield a session directory under `parent`, with the config and the model recorded in it.

    An unfinished session with the same `fingerprint` is resumed.
    """
    with open_session(parent, name, fingerprint) as directory:
        record_config(_pin_baseline(config, parent), directory)
        write_json(directory / MODEL_RECORD_FILE, model_record)
        yield directory


def _pin_baseline(config: Config, sessions_directory: Path) -> Config:
    """Make a baseline's session config select it even after the experiment is iterated."""
    experiment = config.experiment
    is_baseline = sessions_directory.parent == experiment.directory and not experiment.is_iterative
    return (
        config.model_copy(update={"iteration": 0})
        if is_baseline and config.iteration == "best"
        else config
    )


def _get_config_path(experiment: Experiment, name: str) -> Path:
    return experiment.directory / f"{Path(name).stem}_config.json"
