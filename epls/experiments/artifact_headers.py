"""What a stored network says about itself, read without loading its weights or importing torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from epls.mdrnn.settings import MdrnnSettings
from epls.utility.config.settings import compute_fingerprint
from epls.utility.runtime.errors import InputError
from epls.utility.storage.formats import Header, invert_names, rename_keys
from epls.utility.storage.tensor_headers import CHECKSUM_KEY, RECOVERY_STEP, read_header
from epls.world_model.metadata import MODEL_FORMAT, STORED_SIZE_NAMES, ModelMetadata


@dataclass(frozen=True)
class ArtifactHeader:
    """The header of a VAE, world model or policy file."""

    metadata: ModelMetadata
    vae_sizes: dict[str, Any]
    mdrnn_sizes: dict[str, Any]
    """Both are by dotted config key, and empty if the file lacks that network."""
    content_key: str
    """A hash that changes with the file's weights."""

    @classmethod
    def read(cls, path: Path) -> Self:
        header = read_header(path, MODEL_FORMAT)
        try:
            metadata, vae_sizes = ModelMetadata.from_header(header), _get_vae_sizes(header)
            content = metadata.fingerprint, metadata.frames, header.get(CHECKSUM_KEY)
            return cls(metadata, vae_sizes, _get_mdrnn_sizes(header), compute_fingerprint(content))
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} holds no usable model: {error}. {RECOVERY_STEP}") from error

    def is_iterated_from(self, baseline: ArtifactHeader) -> bool:
        """Before 0.4.0, an iterated model recorded only its baseline's training fingerprint."""
        baseline_key = self.metadata.iteration_inputs.get("baseline")
        has_same_lineage = self.metadata.fingerprint == baseline.metadata.fingerprint
        return has_same_lineage and baseline_key in (None, baseline.content_key)


def _get_vae_sizes(header: Header) -> dict[str, Any]:
    if not (sizes := header.get("vae")):
        return {}
    return {
        "latent_size": sizes["latent_size"],
        "vae.channels": sizes["channels"],
        "vae.keypoint_count": sizes.get("keypoint_count", 0),
    }


def _get_mdrnn_sizes(header: Header) -> dict[str, Any]:
    sizes = rename_keys(header.get("mdrnn", {}), invert_names(STORED_SIZE_NAMES))
    if not sizes.get("actor_critic_units"):
        sizes.pop("discount", None)  # only the critic is trained with it
    return {f"mdrnn.{name}": sizes[name] for name in MdrnnSettings.model_fields if name in sizes}
