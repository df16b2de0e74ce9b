"""Registers TakeCover, its settings and its config defaults."""

from typing import Annotated

from pydantic import Field

from epls.environment.batch_defaults import BATCH_DEFAULTS
from epls.environment.registry import register_game
from epls.environment.scenario import Scenario
from epls.utility.config.settings import Hashed, Settings

TIME_LIMIT = 2100
SUCCESS_THRESHOLD = 750


class StartSettings(Settings):
    max_wait: Hashed[Annotated[int, Field(ge=0, le=TIME_LIMIT)]] = 1200
    """Maximum number of tics skipped before a training episode, with the player invulnerable, so
    that monsters spawn. Each episode samples the number uniformly from 0 to this value."""


register_game(
    "VizdoomTakeCover-v1",
    scenarios=(Scenario("random_takecover", max_frames=TIME_LIMIT, target=SUCCESS_THRESHOLD),),
    defaults={
        **BATCH_DEFAULTS,
        "data_generator.decisions": 150_000,
        "data_generator.sequence_length": 500,
        "vae_trainer.max_epochs": 3,
        "vae_trainer.kl_weight": 0.05,
        "mdrnn.context_frames": 8,
        "mdrnn_trainer.max_epochs": 12,
        "mdrnn_trainer.sequence_length": 10,
        "mdrnn_trainer.imagined_steps": 10,
        "mdrnn_trainer.trace_decay": 0.9,
        "iterative_trainer.num_iterations": 2,
        "iterative_trainer.decisions": 60_000,
        "iterative_trainer.sequence_length": 500,
        "iterative_trainer.max_epochs": 7,
        "iterative_trainer.test_trials": 32,
        "policy.kind": "controller",
        "planning.rolling_horizon.horizon": 6,
    },
    kind_defaults={
        "attention": {
            "policy.episodes": 4,
            "policy.validation_trials": 64,
            "policy.warm_start.keys": 5,
            "policy.warm_start.key_generations": 100,
            "policy.warm_start.trials": 64,
            "policy.warm_start.rounds": 6,
            "policy.warm_start.decisions": 24_000,
            "policy.warm_start.fitting_steps": 5000,
            "policy.warm_start.teacher_settings": {"planning.planning_agent": "PROPOSAL"},
        }
    },
    key="take_cover",
    sections={"real_environment": StartSettings},
    removed_keys={"simulated_environment.take_cover.danger_penalty": 0.0},
    pretrained_model="World_Model_TakeCover",
    bytes_per_decision=2000,
    min_episode_frames=60,
)("epls.environment.games.take_cover.game:TakeCover")
