"""Registers the parallel environments of PettingZoo, and of the packages that use its registry."""

from epls.environment.registry import TEAM_ENTRY_POINT, register_game

_GAME_CLASS = "epls.environment.games.team_games.game:PettingZoo"
_DEFAULTS = {"policy.kind": "ftw"}

register_game(
    f"{TEAM_ENTRY_POINT}*",
    gymnasium_module="pettingzoo",
    libraries=("pettingzoo",),
    has_opponent=True,
    defaults=_DEFAULTS,
)(_GAME_CLASS)
register_game(
    "mpe/*",
    gymnasium_module="mpe2",
    libraries=("pettingzoo", "mpe2"),
    install_hint="Run: pip install mpe2==1.2.0",
    has_opponent=True,
    defaults=_DEFAULTS,
)(_GAME_CLASS)
