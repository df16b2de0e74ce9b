"""The World Models controller's settings and registration."""

from typing import Annotated

from pydantic import Field, JsonValue

from epls.policies.context import PolicyConditions
from epls.policies.registry import PolicyKind, register_policy_kind
from epls.policies.settings import EpisodeCount
from epls.utility.config.settings import DirectoryName, Hashed, NonNegativeInt, Settings

DREAM_SETTINGS_KEY = "policy.controller.dream_settings"


class ControllerSettings(Settings):
    """The `policy.controller` config block."""

    world_model: Hashed[DirectoryName | None] = None
    """The experiment whose world model the controller uses. The default is the current experiment's
    model, or else the game's pretrained model."""
    dream_generations: Hashed[NonNegativeInt | None] = None
    """Generations evaluated on dream rollouts; later ones use the real environment. The default is
    all generations."""
    dreams: Hashed[EpisodeCount] = 32
    """Dream rollouts per candidate in each generation."""
    dream_length: Hashed[Annotated[int, Field(ge=1, le=1000)]] = 12
    """Length of a dream rollout, in decisions."""
    start_state_count: Hashed[Annotated[int, Field(ge=1, le=1_000_000)]] = 8000
    """Minimum number of dream start states, collected from real episodes again after each
    validation."""
    dream_settings: Hashed[dict[str, JsonValue]] = {}
    """Overrides of the planner's settings, by dotted key, for dream rollouts, which use the
    planner's objective."""


def validate_training(conditions: PolicyConditions) -> None:
    """Raise `InputError` if `dream_settings` is invalid or no world model will be available."""
    settings = conditions.settings.get_block(ControllerSettings)
    conditions.override_agent(settings.dream_settings, DREAM_SETTINGS_KEY)
    if settings.world_model or not conditions.is_training_world_model:
        conditions.find_world_model(settings.world_model)


register_policy_kind(
    PolicyKind(
        "controller",
        blocks={"controller": ControllerSettings},
        observation_type="frame",
        factory_module="epls.policies.controller.factory",
        validate_training=validate_training,
        defaults={
            "policy.strategy.population_size": 64,
            "policy.strategy.sigma": 0.04,
            "policy.generations": 500,
            "policy.validate_every": 50,
            "policy.validation_trials": 128,
        },
        uses_world_model=True,
        world_model_key="controller.world_model",
    )
)
