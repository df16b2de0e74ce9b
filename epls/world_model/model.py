"""Creation and serialisation of the world model's networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from epls.mdrnn.actor_critic import ActorCritic
from epls.mdrnn.legacy_actor_critic import LegacyActorCritic
from epls.mdrnn.network import MDRNN
from epls.mdrnn.settings import MdrnnSettings
from epls.utility.config.settings import compute_fingerprint
from epls.utility.nn.sampling import isolate_torch_rng
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.actions import ActionSpace, Composite, Discrete
from epls.utility.storage.formats import Header, invert_names, rename_keys
from epls.utility.storage.tensor_files import (
    Tensors,
    add_prefix,
    compute_identity,
    load_tensors,
    save_tensors,
    strip_prefix,
)
from epls.utility.storage.tensor_headers import RECOVERY_STEP
from epls.vae.network import ObservationVAE
from epls.vae.settings import VaeSettings
from epls.world_model.metadata import ARCHITECTURE, MODEL_FORMAT, STORED_SIZE_NAMES, ModelMetadata
from epls.world_model.samples import ModelSamples


@dataclass(frozen=True)
class TrainedVae:
    """A VAE with its training metadata."""

    network: ObservationVAE
    metadata: ModelMetadata

    def serialize_contents(self) -> tuple[dict[str, torch.Tensor], Header]:
        """Return the tensors and the header that `save` writes."""
        vae = self.network
        header = {
            "architecture": ARCHITECTURE,
            "vae": vae.sizes,
            "vae_identity": compute_identity(vae),
        }
        return add_prefix("vae", vae.state_dict()), header | self.metadata.to_header()

    def save(self, path: Path) -> None:
        save_tensors(path, *self.serialize_contents(), MODEL_FORMAT)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load the VAE from a VAE file or a world model file."""
        return cls(
            *_rebuild_network(*load_tensors(path, MODEL_FORMAT), "vae", ObservationVAE, path)
        )


@dataclass(frozen=True)
class WorldModel:
    """A VAE and the MDRNN trained on its latents, stored in one file so that they always match."""

    vae: ObservationVAE
    mdrnn: MDRNN
    metadata: ModelMetadata
    samples: ModelSamples | None = None
    """None if a release before 0.4.0 trained it."""

    @property
    def can_refit(self) -> bool:
        """Whether it has critics, and the states from which to refit them to another objective."""
        return isinstance(self.mdrnn.actor_critic, ActorCritic) and self.samples is not None

    @property
    def identity(self) -> str:
        """A hash of both networks' tensors."""
        return compute_fingerprint(compute_identity(self.vae), compute_identity(self.mdrnn))

    def serialize_contents(self) -> tuple[dict[str, torch.Tensor], Header]:
        """Return the tensors and the header that `save` writes."""
        tensors, header = TrainedVae(self.vae, self.metadata).serialize_contents()
        header["mdrnn"] = rename_keys(self.mdrnn.sizes, STORED_SIZE_NAMES)
        tensors |= add_prefix("samples", self.samples._asdict() if self.samples else {})
        return tensors | add_prefix("mdrnn", self.mdrnn.state_dict()), header

    def save(self, path: Path) -> None:
        save_tensors(path, *self.serialize_contents(), MODEL_FORMAT)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_contents(*load_tensors(path, MODEL_FORMAT), path)

    @classmethod
    def from_contents(cls, tensors: Tensors, header: Header, path: Path) -> Self:
        """Invert `serialize_contents`. `path` is used only in error messages."""
        vae, metadata = _rebuild_network(tensors, header, "vae", ObservationVAE, path)
        mdrnn, _ = _rebuild_network(tensors, header, "mdrnn", MDRNN, path)
        samples = strip_prefix("samples", tensors)
        return cls(vae, mdrnn, metadata, ModelSamples(**samples) if samples else None)


def create_vae(
    latent_size: int, settings: VaeSettings, label_count: int, seed: int, parts: Sequence[Any] = ()
) -> ObservationVAE:
    """Return an untrained VAE initialised from `seed`, leaving the global RNG unchanged."""
    with isolate_torch_rng(seed):
        label_count = label_count if settings.is_labelled else 0
        return ObservationVAE(
            latent_size, settings.channels, label_count, parts, settings.keypoint_count
        )


def create_mdrnn(
    vae: ObservationVAE,
    space: ActionSpace,
    reward_scale: tuple[float, float],
    settings: MdrnnSettings,
    seed: int,
    is_value_of_cost: bool = False,
    has_q_critics: bool = True,
    info_keys: Sequence[str] = (),
) -> MDRNN:
    """Return an untrained MDRNN for the latents and labels of `vae`, initialised from `seed`.

    `reward_scale` is the rewards' baseline and unit.
    """
    choice_counts = [
        count
        for _, block in (space.blocks if isinstance(space, Composite) else ())
        for count in ([block.size] if isinstance(block, Discrete) else [0] * block.size)
    ]
    has_velocity = vae.image_keys and settings.head_units and settings.context_frames > 1
    with isolate_torch_rng(seed):
        mdrnn = MDRNN(
            vae.latent_size,
            space.size,
            vae.label_count,
            **settings.model_dump(exclude={"hidden_units"}),
            hidden_units=settings.get_hidden_units(has_images=bool(vae.image_keys)),
            reward_baseline=reward_scale[0],
            reward_unit=reward_scale[1],
            choice_counts=choice_counts,
            is_discrete=isinstance(space, Discrete),
            is_value_of_cost=is_value_of_cost,
            has_q_critics=has_q_critics,
            velocity_size=vae.image_latent_size if has_velocity else 0,
            info_keys=info_keys,
        )
    _set_action_bounds(mdrnn, space)
    return mdrnn


def upgrade_actor_critic(mdrnn: MDRNN, space: ActionSpace, seed: int) -> None:
    """Replace a `LegacyActorCritic`, which cannot be trained, with an untrained `ActorCritic`."""
    if isinstance(mdrnn.actor_critic, LegacyActorCritic):
        mdrnn.sizes["has_q_critics"] = True
        with isolate_torch_rng(seed):
            mdrnn.actor_critic = MDRNN(**mdrnn.sizes).actor_critic
        _set_action_bounds(mdrnn, space)


def _set_action_bounds(mdrnn: MDRNN, space: ActionSpace) -> None:
    if isinstance(actor_critic := mdrnn.actor_critic, ActorCritic):
        entries = actor_critic.continuous_entries
        for bounds, sign in ((actor_critic.action_low, -1), (actor_critic.action_high, 1)):
            corner = space.project(np.full(space.size, sign, np.float32))
            bounds[:] = torch.from_numpy(corner)[entries]


def _rebuild_network(
    tensors: Tensors, header: Header, name: str, network_class: type, path: Path
) -> tuple[Any, ModelMetadata]:
    try:
        if header["architecture"] != ARCHITECTURE:
            raise ValueError(f'its architecture "{header["architecture"]}" needs a newer EPLS')
        with isolate_torch_rng():
            network = network_class(**rename_keys(header[name], invert_names(STORED_SIZE_NAMES)))
        network.load_state_dict(strip_prefix(name, tensors))
        return network, ModelMetadata.from_header(header)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} holds no usable {name.upper()}: {error}. {RECOVERY_STEP}"
        ) from error
