"""The checkpoints of an unfinished and of a finished warm start."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from epls.policies.attention.dagger import Demonstration
from epls.utility.runtime.errors import CorruptFileError
from epls.utility.storage.files import discard_if_corrupt
from epls.utility.storage.formats import Header
from epls.utility.storage.tensor_files import Tensors, load_tensors, save_tensors

_ARRAY_FIELDS = ("inputs", "expert_actions")


@dataclass
class WarmStartState:
    """The student and its training data, after the key selection or after a DAgger round."""

    weights: np.ndarray
    demonstrations: list[Demonstration]
    key_selection_frames: int
    """The number of frames used to evaluate the keys."""
    completed_rounds: int

    @property
    def frame_count(self) -> int:
        return self.key_selection_frames + sum(
            demonstration.frames for demonstration in self.demonstrations
        )

    def save(self, path: Path) -> None:
        tensors, rows = {"policy": torch.tensor(self.weights)}, []
        for index, demonstration in enumerate(self.demonstrations):
            row = demonstration._asdict()
            tensors |= {f"{name}.{index}": torch.tensor(row.pop(name)) for name in _ARRAY_FIELDS}
            rows.append(row)
        header = {
            "demonstrations": rows,
            "key_selection_frames": self.key_selection_frames,
            "completed_rounds": self.completed_rounds,
        }
        save_tensors(path, tensors, header)

    @classmethod
    def load(cls, path: Path) -> WarmStartState | None:
        """Return the state in `path`, or None if the file is missing or corrupt."""

        def parse_contents(tensors: Tensors, header: Header) -> WarmStartState:
            demonstrations = [
                Demonstration(
                    **row | {name: tensors[f"{name}.{index}"].numpy() for name in _ARRAY_FIELDS}
                )
                for index, row in enumerate(header["demonstrations"])
            ]
            return cls(
                tensors["policy"].numpy(),
                demonstrations,
                header["key_selection_frames"],
                header["completed_rounds"],
            )

        return _load_checkpoint(path, parse_contents)


def save_result(path: Path, weights: np.ndarray, frame_count: int) -> None:
    save_tensors(path, {"policy": torch.from_numpy(weights)}, {"frames": frame_count})


def load_result(path: Path) -> tuple[np.ndarray, int] | None:
    """Return what `save_result` stored, or None if the file is missing or corrupt."""
    return _load_checkpoint(
        path, lambda tensors, header: (tensors["policy"].numpy(), header["frames"])
    )


def _load_checkpoint[Contents](
    path: Path, parse_contents: Callable[[Tensors, Header], Contents]
) -> Contents | None:
    if path.exists():
        with discard_if_corrupt():
            try:
                return parse_contents(*load_tensors(path))
            except (KeyError, TypeError) as error:
                raise CorruptFileError(path, repr(error), "Delete it.") from error
    return None
