"""Settings of the actor-learner, which the FTW and the relational agents share."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from epls.policies.context import PolicyConditions
from epls.utility.config.settings import (
    LOWER_CASE,
    Count,
    Hashed,
    NonNegative,
    Positive,
    Settings,
    Text,
    UnitInterval,
)
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.memory import check_memory

ROLLOUT_SIZE_KEYS = "policy.learning.actor_count, envs_per_actor, unroll or unrolls_per_round"
STOCK_DEFAULTS = {
    "policy.episodes_per_batch": 8,
    "policy.league.wait_frames": 40_000,
    "policy.learning.frames": 400_000,
    "policy.learning.envs_per_actor": 16,
    "policy.learning.unrolls_per_round": 4,
    "policy.learning.batch_size": 16,
    "policy.learning.discount": 0.97,
    "policy.learning.trace_decay": 0.9,
    "policy.learning.is_normalizing_advantages": True,
}
"""The defaults for an environment that is stepped one instance at a time."""


class LearningSettings(Settings):
    """The `policy.learning` config block."""

    frames: Hashed[Annotated[int, Field(ge=1, le=10**13)]] = 4_000_000
    """Total training length, in environment steps summed over all actors."""
    actor_count: Hashed[Annotated[int, Field(ge=1, le=10_000)]] = 2
    """Number of actors. Each is one worker job per round."""
    envs_per_actor: Hashed[Annotated[int, Field(ge=1, le=100_000)]] = 256
    """Number of environments that each actor steps as a batch."""
    unroll: Hashed[Annotated[int, Field(ge=2, le=1000)]] = 16
    """Length of a training sequence, in steps."""
    unrolls_per_round: Hashed[Annotated[int, Field(ge=1, le=1000)]] = 2
    """Unrolls collected from each environment before the actors receive updated weights."""
    actor_game_arguments: Hashed[list[dict[str, JsonValue]]] = []
    """Overrides of the game arguments, assigned to the actors cyclically, for example to train on
    smaller mazes."""
    max_episode_frames: Hashed[Count | None] = None
    """Maximum length of a training episode, in frames. Validation and test episodes are not
    truncated."""
    batch_size: Hashed[Count] = 256
    """Sequences per gradient step. For imitation with a feed-forward network, it counts single
    steps."""
    learned_share: Hashed[Annotated[float, Field(gt=0, le=1)]] = 1.0
    """Fraction of the collected sequences used for training. When simulation is cheap, subsampling
    more episodes gives more varied data."""
    optimiser: Hashed[Annotated[Literal["adam", "muon", "rmsprop"], LOWER_CASE]] = "muon"
    """The optimizer. With Muon, parameters that are not matrices use Adam."""
    rmsprop_epsilon: Hashed[Positive] = 1e-5
    """RMSProp's epsilon. As in the papers, it is added inside the square root, and the loss is
    summed over the batch."""
    learning_rate: Hashed[Positive] = 0.006
    """The peak learning rate, unless the league samples it from `policy.league.ranges`."""
    is_annealing: Hashed[bool] = True
    """Warm up the learning rate linearly, then decay it linearly to zero at `frames`."""
    gradient_clip: Hashed[Positive] = 1.0
    """Maximum gradient norm of the mean loss or, for RMSProp, of the summed loss."""
    discount: Hashed[UnitInterval] = 0.95
    """The discount factor per step."""
    trace_decay: Hashed[UnitInterval] = 0.8
    """V-trace's lambda. Lower values bootstrap from the value function earlier."""
    entropy_weight: Hashed[NonNegative] = 0.005
    """Weight of the entropy bonus, unless the league samples it from `policy.league.ranges`."""
    value_weight: Hashed[NonNegative] = 0.5
    """Weight of the value loss, which is half the mean squared error."""
    is_normalizing_advantages: Hashed[bool] = False
    """Standardise each batch's advantages, so that the reward's scale and offset matter less."""
    is_imitating: Hashed[bool] = False
    """Train by behavior cloning of the game's built-in solver or script instead of V-trace."""
    teacher_noise: Hashed[UnitInterval] = 0.0
    """Probability per step that the teacher's action is replaced by a random action, in imitation.
    """
    hint_weight: Hashed[NonNegative] = 0.0
    """Weight of the loss on the game's auxiliary labels, for networks that predict them."""
    validations: Hashed[Annotated[int, Field(ge=1, le=10_000)]] = 10
    """Number of validations, in each of which the top-rated agent plays `policy.validation_trials`
    episodes. The best validated weights are saved."""
    validation_scenario: Hashed[Text | None] = None
    """The scenario of the validation episodes. The default is the game's first scenario."""


class ActionSamplingSettings(Settings):
    """Settings shared by the networks that sample their actions from logits."""

    temperature: Hashed[NonNegative] = 1.0
    """Softmax temperature of action sampling outside training. At 0, the most probable action is
    selected."""


def validate_actor_learner(conditions: PolicyConditions) -> None:
    """Raise `InputError` if `action_repeat` is not 1, `opponent` is set, or memory is short."""
    kind = conditions.settings.kind
    if conditions.action_repeat != 1:
        raise InputError(
            f"policy.kind={kind} does not support action_repeat={conditions.action_repeat}. "
            "Leave action_repeat at 1."
        )
    if conditions.has_opponent:
        raise InputError(
            f"policy.kind={kind} uses only self-play in training. "
            "Unset opponent until training has finished."
        )
    # Each step stores at least an action, its probability and a reward. The network's part of the
    # estimate is checked once the network exists.
    learning = conditions.settings.get_block(LearningSettings)
    sequence_count = learning.actor_count * learning.envs_per_actor * learning.unrolls_per_round
    check_memory({ROLLOUT_SIZE_KEYS: 12 * sequence_count * learning.unroll})
