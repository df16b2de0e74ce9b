"""Registers CarRacing, its settings and its config defaults."""

from typing import Annotated

from pydantic import Field

from epls.environment.batch_defaults import BATCH_DEFAULTS
from epls.environment.games.car_racing.scenarios import SCENARIOS
from epls.environment.registry import register_game
from epls.utility.config.settings import (
    Count,
    Hashed,
    NonNegative,
    Positive,
    Settings,
    UnitInterval,
)

EPISODE_FRAMES = 1000


class DriverSettings(Settings):
    """The agent that collects the initial episodes."""

    is_ha_agent_driver: Hashed[bool] = False
    """Collect with the pretrained World Models controller plus noise, not a random policy."""


class StartSettings(Settings):
    """Start states and early termination of training episodes."""

    random_intial_car_pos: Hashed[bool] = True
    """Start most training episodes at a random tile, offset and speed."""
    skip_zoom: Hashed[bool] = True
    """Skip the camera's opening zoom in those episodes."""
    max_decisions_on_grass: Hashed[Count] = 8
    """End a training episode after this many consecutive decisions with no wheel on the road."""
    grass_penalty: Hashed[NonNegative] = 0.0
    """Subtracted from a policy's fitness for each frame in which grass surrounds the car."""


class DrivingSettings(Settings):
    """Action bounds, and the weights of the planning cost."""

    max_gas: Hashed[UnitInterval] = 1.0
    """Upper bound of the pedal action: the maximum gas."""
    max_brake: Hashed[Annotated[float, Field(ge=-1, le=0)]] = -1.0
    """Lower bound of the pedal action: the maximum brake, as a negative value."""
    steer_delta: Hashed[Annotated[float, Field(ge=0.001, le=1)]] = 0.1
    """Spacing of the steering grid, for `is_discretize_sampling` and `is_discrete_delta`."""
    gas_delta: Hashed[Annotated[float, Field(ge=0.001, le=1)]] = 0.1
    """Spacing of the pedal's grid."""
    speed_limit: Hashed[Positive] = 100.0
    """Imagined speed above this is penalised. The car's top speed is 100."""
    speeding_penalty: Hashed[NonNegative] = 3.0
    """Planning cost of speed above the limit, relative to the gain from that speed."""
    crawling_penalty: Hashed[NonNegative] = 4.0
    """Planning cost of moving at under 30% of top speed. Without it, the planner stops."""
    off_road_penalty: Hashed[NonNegative] = 1.5
    """Planning cost of a step with every wheel on grass. A step at top speed gains 1."""
    edge_penalty: Hashed[NonNegative] = 0.03
    """Planning cost of a step at the road's edge; it grows with the offset squared."""
    verge_penalty: Hashed[NonNegative] = 0.5
    """Further cost of the squared offset once the outer wheels near the grass, where a briefly
    trained model would miss tiles."""
    slide_penalty: Hashed[NonNegative] = 0.6
    """Planning cost of sliding sideways."""


register_game(
    "CarRacing-v3",
    key="car_racing",
    pretrained_model="iterative_World_Model_Iter_A",
    pretrained_expert="Controller_CarRacing",
    scenarios=SCENARIOS,
    defaults={
        **BATCH_DEFAULTS,
        "action_repeat": 4,
        "real_environment.observation": "screen",
        "data_generator.rollouts": 1000,
        "data_generator.sequence_length": 100,
        "vae_trainer.max_epochs": 10,
        "vae_trainer.kl_weight": 0.1,
        "mdrnn.actor_critic_units": 0,
        "mdrnn_trainer.max_epochs": 24,
        "mdrnn_trainer.sequence_length": 6,
        "mdrnn_trainer.imagined_steps": 6,
        "mdrnn_trainer.reward_weight": 0.04,
        "mdrnn_trainer.terminal_weight": 0.2,
        "iterative_trainer.num_iterations": 3,
        "iterative_trainer.num_rollouts": 560,
        "iterative_trainer.sequence_length": 100,
        "iterative_trainer.max_epochs": 14,
        "iterative_trainer.vae_epochs": 2,
        "exploration.open_loop_probability": 0.1,
        "policy.kind": "controller",
        "policy.controller.dream_settings": {  # a linear policy needs wider safety margins
            "simulated_environment.car_racing.speed_limit": 80.0,
            "simulated_environment.car_racing.crawling_penalty": 16.0,
            "simulated_environment.car_racing.off_road_penalty": 3.0,
            "simulated_environment.car_racing.edge_penalty": 0.3,
            "simulated_environment.car_racing.slide_penalty": 1.5,
        },
        "planning.discount": 0.93,
        "evolution_handler.mutation_strength": 0.5,
        "evolution_handler.mutation_shrink": 0.1,
        "planning.rolling_horizon.max_generations": 4,
    },
    kind_defaults={
        "attention": {
            "policy.no_reward_timeout_frames": 20,
            "policy.strategy.population_size": 24,
            "policy.episodes": 2,
            "policy.warm_start.teacher_settings": {  # road centre, at a speed the student can match
                "simulated_environment.car_racing.speed_limit": 60.0,
                "simulated_environment.car_racing.edge_penalty": 0.3,
                "planning.rolling_horizon.max_generations": 2,
            },
        }
    },
    bytes_per_decision=1400,
    min_episode_frames=90,
    sections={
        "data_generator": DriverSettings,
        "real_environment": StartSettings,
        "simulated_environment": DrivingSettings,
    },
    removed_keys={
        "simulated_environment.car_racing.steering_penalty": 0.12,
        "simulated_environment.car_racing.swerve_penalty": 0.3,
    },
    has_opponent=True,
    is_default=True,
)("epls.environment.games.car_racing.game:CarRacing")
