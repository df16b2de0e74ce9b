"""The metadata of a stored model, and the versioned format of model and policy files."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from epls.utility.config.credentials import redact_credentials
from epls.utility.storage.episodes import IMPORTED_KEY, GameSpec
from epls.utility.storage.formats import Header, StoredFormat, rename_keys

ARCHITECTURE = "convvae_mdrnn"
STORED_SIZE_NAMES = {"actor_critic_units": "guide_units"}


def _migrate_version_1(header: Header) -> Header:
    """Add the architecture name, and defaults for the fields that version 1 headers may omit."""
    if "vae" in header:
        header = {"architecture": ARCHITECTURE} | header
    if "mdrnn" in header:
        implicit_sizes = {
            "guide_units": 0,
            "discount": 0.9,
            "reward_unit": 10.0,
            "is_discrete": False,
            "is_value_of_cost": False,
            "head_units": 0,
            "has_q_critics": False,
        }
        header = header | {"mdrnn": implicit_sizes | header["mdrnn"]}
    if "origin" in header:
        arguments = redact_credentials(header["origin"].get("game_arguments", {}))
        header = header | {"origin": header["origin"] | {"game_arguments": arguments}}
    return header


MODEL_FORMAT = StoredFormat([_migrate_version_1])


@dataclass(frozen=True)
class ModelMetadata:
    """The game and training provenance of a model, stored under the header key `origin`."""

    game: str
    action_repeat: int
    game_arguments: dict[str, Any]
    fingerprint: str
    """Hash of the initial training's inputs. Later iterations keep it, to identify the lineage."""
    frames: int
    """Total game frames played to train the model, including validation."""
    held_out: dict[str, float] = field(default_factory=dict)
    """Metrics of the latest training on held-out episodes."""
    iterations: list[dict[str, Any]] = field(default_factory=list)
    """The validation score after each iteration, starting with the baseline's."""
    kept_iteration: int | None = None
    """The iteration that the weights come from, or None for the latest."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """Everything that shaped the initial training, by dotted config key. Empty before 0.4.0."""
    iteration_inputs: dict[str, Any] = field(default_factory=dict)
    """Likewise for the latest iterations."""
    continuations: list[dict[str, Any]] = field(default_factory=list)
    """One record for each time that training continued from stored weights under other inputs."""
    interface: dict[str, Any] = field(default_factory=dict)
    """The game's spaces, as `describe_interface` gives them. Empty before 0.4.0."""

    @classmethod
    def from_game(cls, game: GameSpec, fingerprint: str, frames: int, **fields: Any) -> Self:
        return cls(game.id, game.action_repeat, dict(game.arguments), fingerprint, frames, **fields)

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(**rename_keys(header["origin"], {"job": "fingerprint"}))

    def to_header(self) -> Header:
        return {"origin": rename_keys(asdict(self), {"fingerprint": "job"})}

    @property
    def iteration(self) -> int:
        """The index of the latest iteration, where 0 is the baseline."""
        return max(len(self.iterations) - 1, 0)

    @property
    def is_offline(self) -> bool:
        """Whether the weights were trained on a dataset, and on no episode of their own."""
        return IMPORTED_KEY in self.inputs and not self.best_iteration

    @property
    def best_iteration(self) -> int:
        """The index of the iteration that the weights come from."""
        return self.iteration if self.kept_iteration is None else self.kept_iteration
