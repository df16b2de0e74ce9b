"""Opens the `dataset` setting: a directory of .npz episodes, or a Minari dataset."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from epls.utility.runtime.errors import InputError
from epls.utility.runtime.libraries import explain_missing_library
from epls.utility.spaces.nested import LeafPath, flatten_leaves, nest_spaces
from epls.utility.storage.episodes import list_episode_paths
from epls.utility.storage.files import expand_user_path
from epls.utility.storage.logged_episodes import LoggedEpisode, name_episode, read_npz

MINARI_HINT = 'Run: pip install "minari[hdf5,arrow]"'
_MINARI_METADATA_FILE = "metadata.json"

type Spaces = tuple[Space[Any], Space[Any]]


class EpisodeSource(ABC):
    """The episodes of one dataset, in a fixed order."""

    episode_count: int
    directory: Path

    @abstractmethod
    def get_name(self, index: int) -> str: ...

    @abstractmethod
    def read_arrays(self, index: int) -> dict[str, Any]: ...

    @abstractmethod
    def read_spaces(self) -> Spaces:
        """Return the observation space and the action space."""

    def read_episode(self, index: int) -> LoggedEpisode:
        with name_episode(self.get_name(index)):
            return LoggedEpisode.from_arrays(self.read_arrays(index))


def open_dataset(name: str) -> EpisodeSource:
    """`name` is a directory or, if there is none, the id of a local Minari dataset."""
    directory = expand_user_path(name)
    if not directory.exists() and re.fullmatch(r"[\w-]+(/[\w-]+)*-v\d+", name):
        root = os.getenv("MINARI_DATASETS_PATH", "~/.minari/datasets")
        if not (directory := expand_user_path(root) / name).exists():
            raise InputError(
                f"dataset: there is no directory {name}, and no Minari dataset in {directory}. "
                f"Minari fetches a public one with: minari download {name}"
            )
    if paths := list_episode_paths(directory):
        return _NpzSource(directory, paths)
    for data_directory in (directory / "data", directory):
        if (data_directory / _MINARI_METADATA_FILE).is_file():
            return _MinariSource(data_directory)
    raise InputError(f"dataset: {directory} is no directory of .npz episodes or Minari dataset.")


def list_file_versions(directory: Path) -> list[tuple[str, int, int]]:
    """Return the name, the size and the modification time of each file under `directory`."""
    statuses = {path: path.stat() for path in sorted(directory.rglob("[!.]*")) if path.is_file()}
    return [(str(path), x.st_size, x.st_mtime_ns) for path, x in statuses.items()]


class _NpzSource(EpisodeSource):
    def __init__(self, directory: Path, paths: list[Path]) -> None:
        self.directory, self.paths, self.episode_count = directory, paths, len(paths)

    def get_name(self, index: int) -> str:
        return str(self.paths[index])

    def read_arrays(self, index: int) -> dict[str, Any]:
        if {"info", "commands"} <= (values := read_npz(self.paths[index])).keys():
            raise InputError("EPLS stored it, so name its directory in data_dir, not in dataset.")
        return values

    def read_spaces(self) -> Spaces:
        return _infer_spaces(self.directory, tuple(list_file_versions(self.directory)))


@lru_cache(maxsize=1)
def _infer_spaces(directory: Path, file_versions: object) -> Spaces:
    """Take the shapes from the first episode, and the actions' range from all of them."""
    source = _NpzSource(directory, list_episode_paths(directory))
    episode, bounds = source.read_episode(0), dict[LeafPath, np.ndarray]()
    for path in source.paths:
        with name_episode(path):
            for key, array in flatten_leaves(read_npz(path, "actions")).items():
                expected = bounds.get(key[1:], array)
                if array.dtype.kind not in "biuf" or array.shape[1:] != expected.shape[1:]:
                    raise InputError(
                        f"Its actions are {array.dtype} with shape {array.shape}, but must be "
                        f"numbers with the first episode's shape: (steps, *{expected.shape[1:]})."
                    )
                if array.size and np.isfinite(array).all():  # the import names any other
                    values = np.concatenate([expected, array])
                    bounds[key[1:]] = np.stack([values.min(axis=0), values.max(axis=0)])
    with name_episode(source.paths[0]):
        if bounds.keys() != flatten_leaves(episode.actions).keys():
            raise InputError("Its actions are not finite, or not named like the others'.")
        leaves = flatten_leaves(episode.observations).items()
        return (
            nest_spaces({key: _infer_observation_space(array) for key, array in leaves}),
            nest_spaces({key: _infer_action_space(*array) for key, array in bounds.items()}),
        )


def _infer_observation_space(array: np.ndarray) -> Space[Any]:
    if array.dtype.kind not in "biuf":
        return Space()
    if array.dtype == np.uint8:
        return Box(0, 255, array.shape[1:], np.uint8)
    if array.ndim > 2 and array.min() >= 0 and array.max() <= 1:
        return Box(0, 1, array.shape[1:])
    return Box(-np.inf, np.inf, array.shape[1:])


def _infer_action_space(low: np.ndarray, high: np.ndarray) -> Space[Any]:
    if low.dtype.kind == "f":
        return Box(np.asarray(low, np.float32), np.asarray(high, np.float32))
    starts = np.minimum(low.astype(int), 0)
    counts = high.astype(int) - starts + 1
    return MultiDiscrete(counts, start=starts) if low.ndim else Discrete(counts, start=starts)


class _MinariSource(EpisodeSource):
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        with self._explain_errors():
            import minari

            self.metadata = json.loads((directory / _MINARI_METADATA_FILE).read_bytes())
            # Without these, Minari would import and run the environment that the file names.
            if not {"observation_space", "action_space"} <= self.metadata.keys():
                raise ValueError("its metadata lacks the observation_space or the action_space")
            self.dataset = minari.MinariDataset(directory)
        self.episode_count = self.dataset.total_episodes

    def get_name(self, index: int) -> str:
        return f"Episode {index} of {self.directory}"

    def read_arrays(self, index: int) -> dict[str, Any]:
        with self._explain_errors():
            values = vars(self.dataset[index])
        return values | {
            key: self.metadata[key] for key in self.metadata.keys() & {"action_repeat"}
        }

    def read_spaces(self) -> Spaces:
        return self.dataset.observation_space, self.dataset.action_space

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        """Minari and its storage libraries raise many types for a damaged file."""
        try:
            with explain_missing_library("A Minari dataset", MINARI_HINT):
                yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Minari cannot read {self.directory}: {error!r}") from error
