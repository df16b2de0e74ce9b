"""The layout of an experiment's directory, and the lookup of its stored networks."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from epls.experiments.artifact_headers import ArtifactHeader
from epls.utility.config.settings import ITERATIVE_PREFIX
from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import copy_file
from epls.world_model.metadata import ModelMetadata

logger = logging.getLogger(__name__)

PRETRAINED_DIRECTORY = Path(str(files("epls.pretrained")))
MODEL_FILE = "world_model.safetensors"
VAE_FILE = "vae.safetensors"
POLICY_FILE = "policy.safetensors"


@dataclass(frozen=True)
class Experiment:
    """A named directory under `runs_dir`, which holds trained networks and results."""

    runs_dir: Path
    name: str
    model_path: Path | None = None
    """The backup of the iteration that `select_model` chose, in place of `MODEL_FILE`."""

    @property
    def directory(self) -> Path:
        return self.runs_dir / self.name

    @property
    def is_iterative(self) -> bool:
        return self.name.startswith(ITERATIVE_PREFIX)

    @property
    def iterative(self) -> Experiment:
        """The experiment that iterative training writes: `iterative_<name>`."""
        return (
            self if self.is_iterative else Experiment(self.runs_dir, ITERATIVE_PREFIX + self.name)
        )

    @property
    def baseline(self) -> Experiment:
        """The experiment that iterative training starts from: the name without `iterative_`."""
        return Experiment(self.runs_dir, self.name.removeprefix(ITERATIVE_PREFIX))

    def find_file(self, *file_names: str) -> Path | None:
        """Return the first existing file, searching `runs_dir`, then the pretrained models."""
        if self.model_path and file_names[0] == MODEL_FILE:
            return self.model_path
        directories = (self.directory, PRETRAINED_DIRECTORY / self.name)
        paths = (directory / name for directory in directories for name in file_names)
        return next((path for path in paths if path.is_file()), None)

    def select_model(self, iteration: int | str = "best") -> Experiment:
        """Return the experiment that holds this name's best model, or that of one `iteration`.

        That is `iterative_<name>` if its model was iterated from this experiment's current one.
        """
        if iteration == 0 and not self.is_iterative:
            return self
        baseline_path, iterated_path = (
            self.find_file(MODEL_FILE),
            self.iterative.directory / MODEL_FILE,
        )
        experiment = self
        if baseline_path and iterated_path.exists() and not self.is_iterative:
            baseline, iterated = map(ArtifactHeader.read, (baseline_path, iterated_path))
            experiment = self.iterative if iterated.is_iterated_from(baseline) else self
        if isinstance(iteration, str):
            return experiment
        backup_paths = experiment.find_backups(
            ArtifactHeader.read(experiment.find_model_path()).metadata
        )
        if iteration not in backup_paths:
            raise InputError(
                f"{experiment.directory} has no backup of iteration {iteration}. "
                f"Set iteration to one of: {', '.join(['best', *map(str, backup_paths)])}."
            )
        return replace(experiment, model_path=backup_paths[iteration])

    def select_training_input(self, iteration: int | str = "best") -> Experiment:
        """Like `select_model`, for a teacher, an opponent or a controller's world model.

        Before 0.4.0 the name meant the baseline. It still does until the experiment is iterated
        again, so that the policies trained on it resume.
        """
        experiment = self.select_model(iteration)
        if experiment != self.iterative or self.is_iterative:
            return experiment
        is_legacy = not ArtifactHeader.read(experiment.find_model_path()).metadata.iteration_inputs
        return self if is_legacy else experiment

    def select_agent(self, agent: str = "auto", iteration: int | str = "best") -> Experiment:
        """Return the experiment that holds this name's policy or model, as `agent` selects."""
        has_policy = self.find_file(POLICY_FILE)
        return self if agent == "policy" and has_policy else self.select_model(iteration)

    def find_model_path(self) -> Path:
        if path := self.find_file(MODEL_FILE):
            return path
        flag = "is_iterative_train_mdrnn" if self.is_iterative else "is_train_mdrnn"
        pretrained_names = ", ".join(
            sorted(path.parent.name for path in PRETRAINED_DIRECTORY.glob(f"*/{MODEL_FILE}"))
        )
        raise InputError(
            f"There is no world model in {self.directory}. Set {flag} to train one, "
            f"or set experiment_name to a pretrained model: {pretrained_names}."
        )

    def find_agent_path(self, agent: str = "auto") -> Path:
        """Return the model or policy file for `agent`. `auto` prefers the world model."""
        policy_path = self.find_file(POLICY_FILE)
        if agent == "policy" and not policy_path:
            raise InputError(
                f"There is no policy in {self.directory}. Set is_train_policy to train one."
            )
        is_policy_selected = agent == "policy" or (
            agent == "auto" and not self.find_file(MODEL_FILE)
        )
        return policy_path if policy_path and is_policy_selected else self.find_model_path()

    def find_vae_path(self) -> Path:
        if path := self.find_file(VAE_FILE, MODEL_FILE):
            return path
        raise InputError(
            f"There is no VAE in {self.directory}. Set is_train_vae to train one, "
            "or forced_vae to use another experiment's."
        )

    def get_backup_path(self, metadata: ModelMetadata, iteration: int) -> Path:
        """Return the path of one iteration's backup, which is named after its weights."""
        key = metadata.iterations[iteration].get("model", metadata.fingerprint)  # since 0.4.0
        return self.directory / "backups" / f"iteration_{iteration:03}_{key[:8]}" / MODEL_FILE

    def find_backups(self, metadata: ModelMetadata) -> dict[int, Path]:
        """Return the existing backups of a model's iterations, by iteration."""
        paths = (self.get_backup_path(metadata, index) for index in range(len(metadata.iterations)))
        return {index: path for index, path in enumerate(paths) if path.exists()}

    def backup_files(self, paths: Sequence[Path], is_moving: bool = False) -> None:
        """Copy or move those of this directory's `paths` that exist to `backups/replaced_<n>/`."""
        names = [path.relative_to(self.directory) for path in paths if path.exists()]
        if not names:
            return
        candidates = (self.directory / "backups" / f"replaced_{n}" for n in itertools.count(1))
        target_directory = next(
            directory
            for directory in candidates
            if not any((directory / name.parts[0]).exists() for name in names)
        )
        for name in names:
            source, target = self.directory / name, target_directory / name
            if is_moving:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.move(target)
            else:
                copy_file(source, target)
        logger.info(f"The previous {names[0].parts[0]} is kept in {target_directory}.")
