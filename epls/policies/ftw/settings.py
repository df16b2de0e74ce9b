"""Settings of the FTW agent and of its population."""

import operator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from epls.policies.registry import PolicyKind, register_policy_kind
from epls.policies.vtrace.settings import (
    STOCK_DEFAULTS,
    ActionSamplingSettings,
    LearningSettings,
    validate_actor_learner,
)
from epls.utility.config.settings import (
    Count,
    Hashed,
    NonNegative,
    Positive,
    Settings,
    UnitInterval,
)

Width = Annotated[int, Field(ge=1, le=4096)]
LaterFlag = Annotated[bool, Field(exclude_if=operator.not_)]
"""Dumped only if true, so that a policy from before the flag keeps its identity."""
Hyperparameter = Literal[
    "learning_rate",
    "entropy_weight",
    "kl_weight",
    "prior_weight",
    "pixel_control_weight",
    "reward_prediction_weight",
    "gradient_scale",
    "period",
    "event_weight",
]
PAPER_RANGES: dict[Hyperparameter, list[float]] = {
    "learning_rate": [1e-5, 5e-3],
    "entropy_weight": [5e-4, 1e-2],
    "kl_weight": [1e-3, 1],
    "prior_weight": [1e-4, 0.1],
    "pixel_control_weight": [0.01, 0.1],
    "reward_prediction_weight": [0.1, 1],
    "gradient_scale": [0.1, 1],
    "period": [5, 20],
    "event_weight": [0.1, 1],
}


class FtwSettings(ActionSamplingSettings):
    """The `policy.ftw` config block."""

    is_convolutional: Hashed[bool] = False
    """Encode image observations with the paper's convolutional encoder. Otherwise, and for other
    observations, the encoder is a two-layer MLP."""
    feature_units: Hashed[Width] = 64
    """Output size of the encoder."""
    hidden_units: Hashed[Width] = 64
    """Hidden size of each LSTM, and of the policy and value heads."""
    is_two_timescale: Hashed[bool] = True
    """Use a fast and a slow variational LSTM. Otherwise the core is a single deterministic LSTM."""
    latent_size: Hashed[Width] = 32
    """Dimension of the latent variable of the two-timescale core."""
    is_memory: Hashed[bool] = True
    """Add a DNC external memory to the core."""
    memory_slots: Hashed[Annotated[int, Field(ge=2, le=1024)]] = 16
    """Number of memory slots. Time and memory use are quadratic in it."""
    memory_width: Hashed[Width] = 16
    """Size of each memory slot."""
    read_heads: Hashed[Annotated[int, Field(ge=1, le=16)]] = 1
    """Number of memory read heads per LSTM."""
    is_pixel_control: Hashed[bool] = True
    """Add the pixel control auxiliary task, in games with image observations."""
    is_reward_prediction: Hashed[bool] = True
    """Add the auxiliary task of predicting the next reward's sign from the last three observations.
    """
    is_internal_reward: Hashed[bool] = True
    """Train on each agent's evolved weights of the game's events instead of the game's points."""
    is_reward_input: Hashed[LaterFlag] = False
    """Give the core the game's previous reward. `act` then needs `reward` in your own loop."""
    is_replay: Hashed[LaterFlag] = False
    """Train the auxiliary tasks on replay buffers, instead of on the policy's batch."""


class LeagueSettings(Settings):
    """The `policy.league` config block."""

    size: Hashed[Annotated[int, Field(ge=1, le=1000)]] = 4
    """Number of FTW agents in the population. A single agent uses the median of each range that it
    needs."""
    ranges: Hashed[
        dict[Hyperparameter, Annotated[list[Positive], Field(min_length=2, max_length=2)]]
    ] = {}
    """The [low, high] ranges from which initial hyperparameters are sampled log-uniformly. Omitted
    ones use the paper's ranges."""
    is_evolving: Hashed[bool] = True
    """Enable population-based training: weaker agents are replaced by mutated copies of stronger
    ones."""
    elo_step: Hashed[Positive] = 4.0
    """The Elo K-factor: the maximum rating change per match."""
    wait_frames: Hashed[Count] = 200_000
    """Minimum number of frames, summed over all actors, between an agent's creation and its
    replacement."""
    copy_below: Hashed[UnitInterval] = 0.3
    """An agent is replaced by a copy of a random other agent if its win probability against that
    agent is below this value."""
    mutation_chance: Hashed[UnitInterval] = 0.5
    """Probability of mutating each hyperparameter and internal reward of a copy."""
    mutation_size: Hashed[Annotated[NonNegative, Field(lt=1)]] = 0.5
    """Maximum relative change of a value in one mutation."""

    def get_range(self, name: Hyperparameter) -> list[float]:
        return (PAPER_RANGES | self.ranges)[name]

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if any(low > high for low, high in self.ranges.values()) or self.get_range("period")[0] < 1:
            raise ValueError(
                "Each range must be [low end, high end] with low <= high, and period must be "
                f"at least 1; got ranges={self.ranges}"
            )
        return self


register_policy_kind(
    PolicyKind(
        "ftw",
        blocks={"learning": LearningSettings, "ftw": FtwSettings, "league": LeagueSettings},
        observation_type="player_views",
        factory_module="epls.policies.ftw.factory",
        validate_training=validate_actor_learner,
        stock_defaults=STOCK_DEFAULTS,
        aid_keys={"learning.is_imitating": "teacher"},
        defaults={
            "action_repeat": 1,
            "policy.episodes_per_batch": 64,
            "policy.league.ranges": {  # for a short run of a small network
                "learning_rate": [1e-3, 2e-2],
                "event_weight": [0.3, 1.0],
                "kl_weight": [1e-5, 1e-3],
                "prior_weight": [1e-5, 1e-3],
                "pixel_control_weight": [1e-3, 1e-2],
                "reward_prediction_weight": [0.01, 0.1],
            },
        },
    )
)
