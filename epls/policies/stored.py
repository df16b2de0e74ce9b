"""Saving and loading a trained policy as one file, including its world model if it uses one."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from epls.policies.registry import POLICY_KINDS
from epls.utility.config.settings import Settings, compute_fingerprint
from epls.utility.runtime.errors import InputError
from epls.utility.storage.formats import invert_names, rename_keys
from epls.utility.storage.tensor_files import load_tensors, save_tensors
from epls.world_model.metadata import MODEL_FORMAT, ModelMetadata
from epls.world_model.model import WorldModel


@dataclass(frozen=True)
class StoredPolicy:
    """The contents of a policy file."""

    kind: str
    basis: Settings | WorldModel
    """The network settings that define the weight layout, or the world model that feeds the policy.
    """
    weights: np.ndarray
    metadata: ModelMetadata

    @property
    def identity(self) -> str:
        """A hash of the weights and `basis`."""
        basis = (
            self.basis.identity
            if isinstance(self.basis, WorldModel)
            else self._dump_settings(self.basis)
        )
        return compute_fingerprint(basis, self.weights.tolist())

    def _dump_settings(self, settings: Settings) -> dict[str, Any]:
        return rename_keys(settings.model_dump(), POLICY_KINDS[self.kind].stored_names)

    def save(self, path: Path) -> None:
        if isinstance(self.basis, WorldModel):
            model = replace(self.basis, metadata=self.metadata, samples=None)
            tensors, header = model.serialize_contents()
        else:
            tensors, header = (
                {},
                {self.kind: self._dump_settings(self.basis), **self.metadata.to_header()},
            )
        tensors["policy"] = torch.from_numpy(self.weights)
        save_tensors(path, tensors, header | {"kind": self.kind}, MODEL_FORMAT)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load the policy at `path`. Raise `InputError` if the file holds no valid policy."""
        tensors, header = load_tensors(path, MODEL_FORMAT)
        try:
            kind = POLICY_KINDS[header["kind"]]
            basis: Settings | WorldModel
            if kind.uses_world_model:
                basis = WorldModel.from_contents(tensors, header, path)
            else:
                basis = kind.blocks[kind.name](
                    **rename_keys(header[kind.name], invert_names(kind.stored_names))
                )
            return cls(
                kind.name,
                basis,
                tensors["policy"].float().numpy(),
                ModelMetadata.from_header(header),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a valid policy file: {error}") from error
