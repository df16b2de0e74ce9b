"""The episode store: one compressed NumPy archive per episode."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from epls.utility.config.credentials import redact_credentials
from epls.utility.parallel.cores import count_usable_cores
from epls.utility.runtime.errors import CorruptFileError, InputError
from epls.utility.spaces.observations import (
    IMAGE_KEY,
    ArraySpec,
    Observation,
    ObservationSpec,
    count_observations,
)
from epls.utility.storage.files import discard_if_corrupt
from epls.utility.storage.formats import Header, StoredFormat

IMPORTED_KEY = "is_imported"
"""The key in the inputs of an episode from a dataset, and in those of a network trained on one."""

_REQUIRED_ARRAYS = ("actions", "commands", "rewards")
_OPTIONAL_ARRAYS = ("labels", "plans", "focus")  # empty if the archive lacks them
_NULLABLE_ARRAYS = ("masks", "infos")


def _migrate_version_1(header: Header) -> Header:
    """Add `observation_spec` and, for files from 0.1.0, `game_arguments`.

    Version 1 training episodes hold one 64x64 image per step.
    """
    image_spec = {IMAGE_KEY: {"kind": "image", "shape": [64, 64, 3], "dtype": "uint8"}}
    is_evaluation = bool(header["verdict"])
    arguments = redact_credentials(header.get("game_arguments", {}))
    return header | {
        "game_arguments": arguments,
        "observation_spec": {} if is_evaluation else image_spec,
    }


EPISODE_FORMAT = StoredFormat([_migrate_version_1])


@dataclass(frozen=True)
class EpisodeInfo:
    """Episode metadata, stored as the archive's JSON header."""

    game: str
    action_repeat: int
    seed: int
    decisions: int
    frames_played: int
    score: float
    is_terminated: bool
    """True if the game reached a terminal state; false for a time limit or an early stop."""
    seconds_deciding: float
    verdict: dict[str, Any]
    """The outcome of an evaluation episode: `is_success`, `coverage` and `ending`."""
    game_arguments: dict[str, Any]
    observation_spec: ObservationSpec
    """The spec of the stored observations. Empty for an evaluation episode, which stores none."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """For an initial training episode since 0.4.0, the settings that collected it."""
    max_frames: int | None = None
    """The episode's share of a step budget, at which it was truncated if it lasted so long."""
    metrics: dict[str, float] = field(default_factory=dict)
    """An evaluation episode's objective, violation rate and summaries of `info` values."""


@dataclass(frozen=True)
class Episode:
    """`actions[t]`, chosen at observation t, gives `rewards[t]` and observation t + 1.

    `labels[t]` describes observation t. An evaluation episode stores plans, but no observations or
    labels.
    """

    info: EpisodeInfo
    observations: Observation
    actions: np.ndarray
    commands: np.ndarray
    """The actions as the environment received them, each for `action_repeat` frames."""
    rewards: np.ndarray
    labels: np.ndarray
    plans: np.ndarray
    focus: np.ndarray
    """The agent's attention boxes at each decision. Empty if it reports none."""
    masks: np.ndarray | None = None
    """For a training episode that forbade any choice, the valid entries of each action."""
    infos: np.ndarray | None = None
    """For a training episode, the values (decisions, keys) of `real_environment.info_keys`."""

    def serialize(self) -> bytes:
        """Return the content of the episode's .npz file."""
        header = json.dumps(EPISODE_FORMAT.add_version(asdict(self.info)))
        arrays: dict[str, Any] = {
            _get_array_name(key): array for key, array in self.observations.items()
        }
        arrays |= {name: getattr(self, name) for name in (*_REQUIRED_ARRAYS, *_OPTIONAL_ARRAYS)}
        arrays |= {name: x for name in _NULLABLE_ARRAYS if (x := getattr(self, name)) is not None}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, info=header, **arrays)
        return buffer.getvalue()


def _get_array_name(observation_key: str) -> str:
    return "frames" if observation_key == IMAGE_KEY else f"observation.{observation_key}"


@contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        recovery = "Delete it, or enable the stage that wrote it, such as is_generate_data."
        raise CorruptFileError(path, error, recovery) from error


def _decompress_arrays(path: Path, names: Sequence[str] = ()) -> dict[str, bytes]:
    """Return the .npy content of each named array, or by default of all."""
    with _report_read_errors(path), zipfile.ZipFile(path) as archive:
        names = names or [name.removesuffix(".npy") for name in archive.namelist()]
        return {name: archive.read(f"{name}.npy") for name in names}


def _parse_array(content: bytes) -> np.ndarray:
    """Call from one thread only: NumPy parses headers with `ast`, which is not thread-safe."""
    return np.load(io.BytesIO(content), allow_pickle=False)


@dataclass(frozen=True)
class StoredEpisode:
    """An episode file's path and metadata. The arrays are loaded on demand."""

    path: Path
    info: EpisodeInfo

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read only the header of `path`, and migrate it to the current format."""
        with _report_read_errors(path):
            stored_header = json.loads(
                _parse_array(_decompress_arrays(path, ["info"])["info"]).item()
            )
            header = EPISODE_FORMAT.migrate_header(stored_header, path)
            header["observation_spec"] = {
                key: ArraySpec.from_json(spec) for key, spec in header["observation_spec"].items()
            }
            return cls(path, EpisodeInfo(**header))

    def compute_checksum(self) -> list[int]:
        """Return the CRC-32 of each array, which the archive's index already holds."""
        with _report_read_errors(self.path), zipfile.ZipFile(self.path) as archive:
            return sorted(item.CRC for item in archive.infolist() if item.filename != "info.npy")

    def load(self) -> Episode:
        return self.parse_arrays(_decompress_arrays(self.path))

    @cached_property
    def rewards(self) -> np.ndarray:
        with _report_read_errors(self.path):
            return _parse_array(_decompress_arrays(self.path, ["rewards"])["rewards"])

    def parse_arrays(self, contents: Mapping[str, bytes]) -> Episode:
        """Build the episode from `contents`, which maps array names to decompressed .npy bytes."""
        with _report_read_errors(self.path):
            observations = {
                key: _parse_array(contents[_get_array_name(key)])
                for key in self.info.observation_spec
            }
            arrays = {name: _parse_array(contents[name]) for name in _REQUIRED_ARRAYS}
            for name in _OPTIONAL_ARRAYS:
                arrays[name] = (
                    _parse_array(contents[name]) if name in contents else np.zeros(0, "f4")
                )
            arrays |= {x: _parse_array(contents[x]) for x in _NULLABLE_ARRAYS if x in contents}
        return Episode(self.info, observations, **arrays)


class GameSpec(Protocol):
    """The settings of a game that determine the content of its episodes."""

    @property
    def id(self) -> str: ...
    @property
    def action_repeat(self) -> int: ...
    @property
    def arguments(self) -> Mapping[str, Any]: ...


def list_episode_paths(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*.npz"))


def open_intact_episodes(paths: Iterable[Path]) -> list[StoredEpisode]:
    """Open the files that exist, after verifying their checksums. Corrupt ones are discarded."""
    episodes = []
    for path in filter(Path.exists, paths):
        with discard_if_corrupt():
            _decompress_arrays(path)
            episodes.append(StoredEpisode.open(path))
    return episodes


def find_episodes(directory: Path, game: GameSpec) -> list[StoredEpisode]:
    """Return the episodes in `directory`, sorted by name. Raise if any does not match `game`."""
    episodes = [StoredEpisode.open(path) for path in list_episode_paths(directory)]
    return check_episodes(episodes, game)


def check_episodes(episodes: list[StoredEpisode], game: GameSpec) -> list[StoredEpisode]:
    """Return `episodes`, or raise `InputError` if one is of another game."""
    expected = game.id, game.action_repeat, game.arguments
    for episode in episodes:
        actual = episode.info.game, episode.info.action_repeat, episode.info.game_arguments
        if actual != expected:
            raise InputError(
                f"{episode.path} is of {_format_game(*actual)}, but this run needs "
                f"{_format_game(*expected)}."
            )
    return episodes


def _format_game(game_id: str, action_repeat: int, arguments: Mapping[str, Any]) -> str:
    suffix = f" and game_arguments {json.dumps(arguments)}" if arguments else ""
    return f"{game_id} with action_repeat {action_repeat}{suffix}"


def stream_episodes(episodes: Sequence[StoredEpisode]) -> Iterator[Episode]:
    """Yield training episodes in order, while a thread pool decompresses the next ones."""
    with ThreadPoolExecutor(min(count_usable_cores(), 4)) as executor:  # zlib releases the GIL
        contents = executor.map(
            _decompress_arrays, [stored_episode.path for stored_episode in episodes], buffersize=16
        )
        for stored_episode, content in zip(episodes, contents, strict=True):
            episode = stored_episode.parse_arrays(content)
            step_count = stored_episode.info.decisions + 1
            if not count_observations(episode.observations) == len(episode.labels) == step_count:
                raise InputError(
                    f"{stored_episode.path} has no frames to train on, or does not have "
                    f"{step_count} observations and labels (decisions + 1)."
                )
            yield episode


def count_decisions(episodes: Iterable[StoredEpisode]) -> int:
    return sum(episode.info.decisions for episode in episodes)


def has_reward(episodes: Iterable[StoredEpisode]) -> bool:
    return any(episode.info.score or episode.rewards.any() for episode in episodes)


def count_frames(episodes: Iterable[StoredEpisode]) -> int:
    return sum(episode.info.frames_played for episode in episodes)
