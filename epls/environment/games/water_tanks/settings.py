"""Registers the two-tank process."""

import gymnasium

gymnasium.register(
    "epls/WaterTanks-v0", "epls.environment.games.water_tanks.env:WaterTanks", max_episode_steps=200
)
