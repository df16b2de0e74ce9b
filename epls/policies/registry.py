"""The registry of policy kinds, keyed by the value of `policy.kind`. Does not import torch."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from epls.environment.settings import ObservationType
from epls.utility.config.settings import Settings

if TYPE_CHECKING:
    from epls.environment.components import GameComponents
    from epls.policies.context import PolicyConditions, TrainingContext
    from epls.policies.policy import Policy
    from epls.policies.training import PolicyTraining


class PolicyFactory(Protocol):
    """The functions that a policy kind's `factory_module` must define."""

    def build_policy(self, game: GameComponents, basis: Any, seed: int) -> Policy[Any]:
        """Return an untrained policy. `basis` is the kind's settings or an `InferenceModel`."""

    def prepare_training(self, context: TrainingContext) -> PolicyTraining: ...


@dataclass(frozen=True)
class PolicyKind:
    """The declaration of a policy kind: its settings, observation type and factory."""

    name: str
    blocks: Mapping[str, type[Settings]]
    """Its settings classes, by key under `policy`. The block `name` is stored with the weights."""
    observation_type: ObservationType
    factory_module: str
    """The import path of its `PolicyFactory`, which may import torch."""
    validate_training: Callable[[PolicyConditions], None] = lambda conditions: None
    """Raises `InputError`, before any stage runs, if the settings make training impossible."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Config defaults, by dotted key, that apply while this kind is trained."""
    stock_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Further defaults, unless the game is one of EPLS's batched multi-agent games."""
    uses_world_model: bool = False
    """Whether its input is a world model's state. If so, the policy file stores that model instead
    of a settings block."""
    world_model_key: str | None = None
    """For such a kind, its key under `policy` that may name that model's experiment."""
    exclusive_keys: tuple[str, ...] = ()
    """Keys under `policy` that are rejected while another kind is trained."""
    aid_keys: Mapping[str, str] = field(default_factory=dict)
    """Maps keys under `policy` to the aid that a score owes to a nonzero value."""
    stored_names: Mapping[str, str] = field(default_factory=dict)
    """Maps keys of its settings block to their names in policy files, where the two differ."""

    @property
    def factory(self) -> PolicyFactory:
        module: Any = importlib.import_module(self.factory_module)
        return module


POLICY_KINDS: dict[str, PolicyKind] = {}


def register_policy_kind(kind: PolicyKind) -> None:
    if POLICY_KINDS.setdefault(kind.name, kind) is not kind:
        raise ValueError(f'A policy kind named "{kind.name}" is already registered.')
