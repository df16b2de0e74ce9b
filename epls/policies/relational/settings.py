"""Settings of the relational agent and its 2-simplicial variant."""

from typing import Annotated

from pydantic import Field

from epls.policies.registry import PolicyKind, register_policy_kind
from epls.policies.vtrace.settings import (
    STOCK_DEFAULTS,
    ActionSamplingSettings,
    LearningSettings,
    validate_actor_learner,
)
from epls.utility.config.settings import Hashed

Width = Annotated[int, Field(ge=1, le=1024)]


class RelationalSettings(ActionSamplingSettings):
    """The `policy.relational` config block."""

    is_simplicial: Hashed[bool] = True
    """Add the 2-simplicial attention head and its virtual entities."""
    entities: Hashed[Width | None] = None
    """Number of entities, centered on the pixels with the rarest colors. By default, as in the
    paper, every interior pixel is an entity."""
    colour_waves: Hashed[Annotated[int, Field(ge=0, le=256)]] = 0
    """Number of random sinusoidal features of each pixel's color, appended to its RGB values. They
    separate similar colors."""
    channels: Hashed[Annotated[list[Width], Field(min_length=2, max_length=2)]] = [32, 64]
    """Output channels of the two 2x2 convolutions."""
    width: Hashed[Annotated[int, Field(ge=3, le=1024)]] = 32
    """Dimension of an entity vector, including its two coordinates."""
    heads: Hashed[Annotated[int, Field(ge=1, le=32)]] = 2
    """Number of dot-product attention heads."""
    head_width: Hashed[Width] = 16
    """Dimension of each dot-product attention head."""
    blocks: Hashed[Annotated[int, Field(ge=1, le=16)]] = 2
    """Number of times that the attention block is applied, with shared weights."""
    simplicial_width: Hashed[Annotated[int, Field(ge=2, le=128)]] = 16
    """Dimension of the 2-simplicial head. Its parameter count is cubic in this value."""
    virtual_entities: Hashed[Annotated[int, Field(ge=1, le=16)]] = 2
    """Number of learned virtual entities. The 2-simplicial head attends to pairs of them."""
    is_reading_hints: Hashed[bool] = False
    """Add a per-entity head that predicts the game's auxiliary labels. `hint_weight` is the weight
    of its loss."""
    dense_units: Hashed[Annotated[list[Width], Field(max_length=8)]] = [128, 128]
    """Widths of the fully connected layers after the entities are max-pooled."""


register_policy_kind(
    PolicyKind(
        "relational",
        blocks={"learning": LearningSettings, "relational": RelationalSettings},
        observation_type="player_views",
        factory_module="epls.policies.relational.factory",
        validate_training=validate_actor_learner,
        stock_defaults=STOCK_DEFAULTS,
        aid_keys={"learning.is_imitating": "teacher"},
        defaults={"action_repeat": 1, "policy.episodes_per_batch": 128},
    )
)
