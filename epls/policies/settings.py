"""Settings shared by all policy kinds."""

from typing import Annotated

from pydantic import Field

from epls.policies.registry import POLICY_KINDS
from epls.tuning.settings import StrategySettings
from epls.utility.config.settings import (
    LOWER_CASE,
    Count,
    Hashed,
    NonNegative,
    OneOf,
    Settings,
    Unhashed,
    add_blocks,
)

EpisodeCount = Annotated[int, Field(ge=1, le=100_000)]


class PolicySettings(Settings):
    """The `policy` config block. `build_policy_type` adds the blocks of each registered kind."""

    kind: Hashed[Annotated[str, LOWER_CASE, OneOf(POLICY_KINDS)]] = "mlp"
    """The policy architecture. Trained by an evolution strategy: an MLP on vector observations, a
    linear controller on a world model's state, or an AttentionAgent. Trained by gradient descent,
    configured under `learning`: an FTW or a relational agent."""
    generations: Hashed[Annotated[int, Field(ge=1, le=100_000)]] = 1000
    """Total number of generations. Increase it to continue a finished run."""
    target_score: Hashed[float | None] = None
    """Stop training early when the mean validation score reaches this value."""
    episodes: Hashed[EpisodeCount] = 1
    """Episodes per fitness evaluation. All candidates share the seeds, which change every
    generation."""
    max_frames: Hashed[Count] = 3000
    """Maximum length of a fitness episode, in frames. Validation and test episodes are not
    truncated."""
    is_capping_episodes: Hashed[bool] = False
    """Also truncate fitness episodes at twice the previous generation's mean episode length."""
    no_reward_timeout_frames: Hashed[Count | None] = None
    """Also truncate a fitness episode after this many consecutive frames without a positive reward.
    """
    survival_bonus: Hashed[NonNegative] = 0.0
    """Fitness bonus per frame. It is not included in any reported score."""
    validate_every: Hashed[Count] = 25
    """Generations between validations of the strategy's mean. The best validated mean is saved."""
    validation_trials: Hashed[EpisodeCount] = 32
    """Episodes per validation. Every validation uses the same seeds."""
    is_returning_to_best: Hashed[bool] = False
    """Reset the strategy's mean to the best policy when a validation score is below the best."""
    episodes_per_batch: Hashed[Count] = 16
    """Episodes that one worker runs as a batch."""
    fixed_cores: Unhashed[Count | None] = None
    """Number of worker processes. The default is one per core."""
    strategy: StrategySettings = StrategySettings()


def build_policy_type() -> type[PolicySettings]:
    """Return `PolicySettings` extended with the settings blocks of all registered kinds."""
    blocks = {key: block for kind in POLICY_KINDS.values() for key, block in kind.blocks.items()}
    return add_blocks(PolicySettings, blocks)
