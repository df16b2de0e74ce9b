"""AttentionAgent's settings and registration."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from epls.environment.settings import SCREEN_SIZE
from epls.policies.context import PolicyConditions
from epls.policies.registry import PolicyKind, register_policy_kind
from epls.policies.settings import EpisodeCount
from epls.utility.config.settings import (
    Count,
    DirectoryName,
    Hashed,
    NonNegative,
    NonNegativeInt,
    Settings,
)
from epls.utility.runtime.step_limits import StepLimit, check_step_count

TEACHER_SETTINGS_KEY = "policy.warm_start.teacher_settings"


class AttentionSettings(Settings):
    """The `policy.attention` config block."""

    patch_size: Hashed[Annotated[int, Field(ge=1, le=32)]] = 7
    """Side length of a patch, in pixels of the 96x96 screen."""
    stride: Hashed[Annotated[int, Field(ge=2, le=32)]] = 4
    """Distance between adjacent patches, in pixels."""
    query_size: Hashed[Annotated[int, Field(ge=1, le=64)]] = 4
    """Dimension of the queries and keys."""
    top_patches: Hashed[Count] = 10
    """Number of most important patches whose positions are the LSTM's input."""
    hidden_units: Hashed[Annotated[int, Field(ge=1, le=512)]] = 16
    """Hidden size of the LSTM."""
    crop: Hashed[Annotated[list[NonNegativeInt], Field(min_length=4, max_length=4)]] = [0, 0, 0, 0]
    """Pixels to remove from the top, bottom, left and right of the screen."""

    @property
    def cropped_size(self) -> tuple[int, int]:
        """The (height, width) of the cropped screen, in pixels."""
        return SCREEN_SIZE - sum(self.crop[:2]), SCREEN_SIZE - sum(self.crop[2:])

    @model_validator(mode="after")
    def _validate_patch_count(self) -> Self:
        rows, columns = (
            max((length - self.patch_size) // self.stride + 1, 0) for length in self.cropped_size
        )
        if rows * columns < self.top_patches:
            raise ValueError(
                f"crop={self.crop} leaves {rows * columns} patches, "
                f"fewer than top_patches={self.top_patches}"
            )
        return self


class WarmStartSettings(Settings):
    """The `policy.warm_start` config block."""

    teacher: Hashed[DirectoryName | None] = None
    """The experiment whose planner an AttentionAgent imitates before evolution. By default there is
    no warm start."""
    teacher_settings: Hashed[dict[str, JsonValue]] = {}
    """Overrides of the planner's settings, by dotted key, while it is the teacher."""
    noise: Hashed[NonNegative] = 0.1
    """Exploration noise on the teacher's actions in the episodes used for the key search."""
    keys: Hashed[Annotated[int, Field(ge=1, le=1000)]] = 8
    """Number of attention keys to evolve. The student keeps the one with the highest mean return.
    """
    key_generations: Hashed[Count] = 50
    """Generations of each key search."""
    trials: Hashed[EpisodeCount] = 24
    """Episodes used to evaluate each key and, at the end, each output gain."""
    rounds: Hashed[NonNegativeInt] = 3
    """DAgger rounds, in which the student acts and the teacher labels its observations."""
    decisions: Hashed[Annotated[int, Field(ge=1, le=1_000_000)]] = 12_000
    """Minimum number of decisions collected per round."""
    fitting_steps: Hashed[Count] = 2000
    """Gradient steps of behavior cloning after each round."""


def validate_training(conditions: PolicyConditions) -> None:
    """Raise `InputError` if `warm_start` is invalid, has no world model or exceeds a limit."""
    warm_start = conditions.settings.get_block(WarmStartSettings)
    conditions.override_agent(warm_start.teacher_settings, TEACHER_SETTINGS_KEY)
    if not warm_start.teacher:
        return
    conditions.find_world_model(warm_start.teacher)
    for key in ("key_generations", "rounds"):
        check_step_count(f"policy.warm_start.{key}", getattr(warm_start, key), StepLimit.ROUNDS)
    check_step_count(
        "policy.warm_start.fitting_steps", warm_start.fitting_steps, StepLimit.GRADIENT_STEPS
    )


register_policy_kind(
    PolicyKind(
        "attention",
        blocks={"attention": AttentionSettings, "warm_start": WarmStartSettings},
        observation_type="screen",
        factory_module="epls.policies.attention.factory",
        validate_training=validate_training,
        defaults={"policy.generations": 200, "policy.validate_every": 10},
        exclusive_keys=("warm_start.teacher",),
        aid_keys={"warm_start.teacher": "teacher", "attention.crop": "game-specific preprocessing"},
    )
)
