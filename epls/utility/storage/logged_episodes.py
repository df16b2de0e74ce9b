"""Episodes in an environment's own form, and their plain .npz format, as docs/datasets.md gives."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from epls.utility.runtime.errors import InputError, prefix_input_errors
from epls.utility.spaces.nested import LeafPath, flatten_leaves, map_leaves, nest_leaves

MAX_EPISODE_BYTES = 8 * 2**30
_TERMINATION_NAMES = ("terminated", "terminations", "terminals")


@dataclass(frozen=True)
class LoggedEpisode:
    """One episode of T decisions. Nested values are dicts or tuples of arrays with a time axis."""

    observations: Any
    """T + 1 rows."""
    actions: Any
    rewards: np.ndarray
    is_terminated: bool
    infos: Mapping[str, Any] = field(default_factory=dict)
    renderings: np.ndarray | None = None
    """The result of `env.render()` at each observation."""
    action_repeat: int | None = None
    """The environment steps that each row lasted, if the source says so."""

    @classmethod
    def from_arrays(cls, values: Mapping[str, Any]) -> Self:
        """Validate the lengths and values of a log's arrays. Raise `InputError` for any fault."""
        for name in ("observations", "actions", "rewards"):
            if name not in values:
                raise InputError(f'It has no array "{name}", only: {", ".join(values)[:200]}.')
        rewards = _to_series("rewards", values["rewards"]).astype(float)
        if not (count := len(rewards)):
            raise InputError("It has no steps.")
        actions, is_terminated = values["actions"], _read_termination(values, count)
        _count_rows("actions", actions, {count})
        frames = {name: values[name] for name in ("observations", "renderings") if name in values}
        if _count_rows("observations", frames["observations"], {count, count + 1}) == count:
            # Without its result, the last step is useful only as a termination.
            if is_terminated:
                frames = map_leaves(lambda array: np.concatenate([array, array[-1:]]), frames)
            elif count := count - 1:
                actions, rewards = map_leaves(lambda array: array[:-1], actions), rewards[:-1]
            else:
                raise InputError("It has only one observation.")
        if "renderings" in frames:
            _count_rows("renderings", frames["renderings"], {count + 1})
        infos = values.get("infos")
        if "action_repeat" in values and np.size(values["action_repeat"]) != 1:
            raise InputError("action_repeat must be one integer.")
        return cls(
            frames["observations"],
            actions,
            rewards,
            is_terminated,
            _align_infos(infos, len(values["rewards"])) if isinstance(infos, Mapping) else {},
            frames.get("renderings"),
            np.asarray(values["action_repeat"]).item() if "action_repeat" in values else None,
        )

    def read_info(self, key: str) -> np.ndarray:
        """Return the value (T,) of the `info` key at each step."""
        if key not in self.infos:
            raise InputError(f'It has no "infos/{key}" with one row per step.')
        return _to_series(f"infos/{key}", self.infos[key])[: len(self.rewards)]

    def list_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of the episode's .npz file, by name."""
        values = {name: x for name, x in vars(self).items() if x is not None}
        values["terminated"] = values.pop("is_terminated")
        leaves = flatten_leaves(values).items()
        return {"/".join(map(str, path)): np.asarray(leaf) for path, leaf in leaves}

    def serialize(self) -> bytes:
        arrays: dict[str, Any] = self.list_arrays()
        np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()


def name_episode(name: object) -> AbstractContextManager[None]:
    """Prefix an `InputError` with the `name` of the episode that caused it."""
    return prefix_input_errors(f"{name} is not a valid episode.")


def read_npz(path: Path, prefix: str = "") -> dict[str, Any]:
    """Return the arrays whose names start with `prefix`, nested at the slashes in their names."""
    leaves: dict[LeafPath, np.ndarray] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(item.file_size for item in archive.infolist()) > MAX_EPISODE_BYTES:
                raise ValueError(f"its arrays exceed {MAX_EPISODE_BYTES // 2**30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            for name in (name for name in arrays if name.startswith(prefix)):
                keys = (int(key) if key.isdecimal() else key for key in name.split("/"))
                leaves[tuple(keys)] = np.asarray(arrays[name])
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InputError(f"It must be an .npz file of numeric arrays, but: {error}") from error
    values = nest_leaves({("values", *keys): x for keys, x in leaves.items()}).get("values", {})
    return {str(key): x for key, x in values.items()} if isinstance(values, dict) else {}


def _to_series(name: str, value: Any) -> np.ndarray:
    """Return `value` as a finite array (rows,). It may have trailing axes of length 1."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not array.ndim or array.size != len(array):
        raise InputError(
            f"{name} must hold one number per step, not {array.dtype} with shape {array.shape}."
        )
    for index in np.flatnonzero(~np.isfinite(array))[:1]:
        raise InputError(f"{name} is {array.flat[index]} at step {index}.")
    return array.ravel()


def _count_rows(name: str, value: Any, valid_counts: set[int]) -> int:
    """Return the common length of the leaves of `value`, which must be one of `valid_counts`."""
    for path, array in flatten_leaves(value, (name,)).items():
        if (count := len(array) if np.ndim(array) else 0) not in valid_counts:
            raise InputError(
                f"{'/'.join(map(str, path))} has {count:,} rows, but the other arrays need "
                f"{' or '.join(f'{x:,}' for x in sorted(valid_counts))}."
            )
        valid_counts = {count}
    return min(valid_counts)


def _read_termination(values: Mapping[str, Any], step_count: int) -> bool:
    """Read one flag for the episode, or one per step."""
    for name in (name for name in _TERMINATION_NAMES if name in values):
        flags = _to_series(name, np.atleast_1d(values[name]))
        _count_rows(name, flags, {1, step_count})
        for index in np.flatnonzero(flags[:-1])[:1]:
            raise InputError(f"{name} is set at step {index}, before its last. Split it there.")
        return bool(flags[-1])
    if "dones" in values or "done" in values:
        raise InputError('A done flag may mean a time limit. Add the array "terminated".')
    return False


def _align_infos(infos: Mapping[str, Any], step_count: int) -> dict[str, np.ndarray]:
    """Keep the numeric keys with one row per step, without the row of a reset."""
    return {
        key: array[-step_count:]
        for key, array in infos.items()
        if isinstance(array, np.ndarray)
        and array.dtype.kind in "biuf"
        and array.shape[:1] in ((step_count,), (step_count + 1,))
    }
