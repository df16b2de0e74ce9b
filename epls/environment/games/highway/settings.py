"""Registers the environments of highway-env."""

from epls.environment.registry import register_game

register_game(
    "highway_env.*",
    gymnasium_module="highway_env",
    package_ids=(
        *("exit", "highway", "highway-fast", "intersection", "intersection-multi-agent"),
        *("lane-keeping", "merge", "merge-generic", "parking", "parking-ActionRepeat"),
        *("parking-parked", "racetrack", "racetrack-large", "racetrack-oval", "random-road"),
        *("roundabout", "roundabout-generic", "two-way", "u-turn"),
    ),
    libraries=("highway-env",),
    install_hint="Run: pip install highway-env==1.12.2",
)("epls.environment.games.highway.game:Highway")
