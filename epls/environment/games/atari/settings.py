"""Registers the Atari games of the Arcade Learning Environment (ALE)."""

from epls.environment.games.atari.published import PROTOCOL, SCORE_RANGES
from epls.environment.registry import register_game

register_game(
    "ale_py.*",
    gymnasium_module="ale_py",
    package_ids=("ALE/*", "*NoFrameskip"),
    libraries=("ale-py",),
    protocols=[PROTOCOL],
    score_ranges=SCORE_RANGES,
    install_hint="It has wheels for Python 3.14, and none for 3.15: pip install ale-py==0.12.1",
)("epls.environment.games.atari.game:Atari")
