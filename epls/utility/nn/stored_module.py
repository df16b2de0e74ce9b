"""A module whose `state_dict` keys stay stable when its attributes are renamed."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn


class StoredModule(nn.Module):
    """Base class for top-level networks. Model files and identity hashes use its `state_dict`."""

    stored_names: ClassVar[Mapping[str, str]] = {}
    """Maps an attribute name, at any depth, to its name in `state_dict`, where the two differ."""
    inlined_module: ClassVar[str] = ""
    """A child module whose keys are stored without its name as their prefix."""

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        tensors = super().state_dict(*arguments, **options)
        return {self._get_stored_key(key): tensor for key, tensor in tensors.items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        keys = {self._get_stored_key(key): key for key in super().state_dict()}
        tensors = {keys.get(key, key): tensor for key, tensor in state_dict.items()}
        return super().load_state_dict(tensors, strict, assign)

    def _get_stored_key(self, key: str) -> str:
        parts = key.removeprefix(f"{self.inlined_module}.").split(".")
        return ".".join(self.stored_names.get(part, part) for part in parts)
