"""The registry of game-specific classes, scenarios and defaults. It imports no simulator.

Each directory under `games/` calls `register_game` in its `settings.py`, as an extension does.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import gymnasium

from epls.environment import games
from epls.environment.scenario import Scenario, validate_scenario_names
from epls.utility.config.settings import Settings

NO_GAME = "none"
"""The value of `game` for a model that knows only a dataset."""
BASE_GAME_CLASS = "epls.environment.game:Game"
MULTI_AGENT_GAME_CLASS = "epls.environment.multi_agent_game:MultiAgentGame"
TEAM_ENTRY_POINT = "epls.environment.team_env:TeamEnv"


@dataclass(frozen=True)
class Protocol:
    """A benchmark's conditions, with the scores that others have published under them."""

    settings: Mapping[str, Any]
    """The required value of each dotted config key."""
    min_trials: int
    scores: Mapping[str, Mapping[str, float]]
    """By game id, and then by method."""


@dataclass(frozen=True)
class GameEntry:
    """The registered metadata of one game, or of a family of games."""

    id: str
    """A Gymnasium id, or a glob pattern with `*` that matches a family of ids or entry points."""
    game_class: str | type = BASE_GAME_CLASS
    """The `Game` subclass, or its import path."""
    scenarios: Sequence[Scenario] = (Scenario("random_start"),)
    """The evaluation scenarios. The first is the default scoring protocol."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Game-specific defaults, by dotted config key."""
    kind_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Additional defaults, by `policy.kind`."""
    key: str = ""
    """The key of the game's settings block within each config section in `sections`."""
    sections: Mapping[str, type[Settings]] = field(default_factory=dict)
    removed_keys: Mapping[str, float] = field(default_factory=dict)
    """The last default of each dotted key of those blocks that the config migration drops."""
    pretrained_model: str | None = None
    pretrained_expert: str | None = None
    """The experiment that collects episodes if `TrainingHooks.is_expert_collecting` is set."""
    gymnasium_module: str | None = None
    """The module to import before the id is looked up in Gymnasium's registry."""
    package_ids: Sequence[str] = ()
    """Glob patterns of the unversioned ids that `gymnasium_module` registers. They match only an
    unregistered id, so that a user's environment with the same id keeps its own entry."""
    libraries: Sequence[str] = ()
    """The optional distributions whose versions are recorded with the game's results."""
    install_hint: str | None = None
    """How to install the optional libraries that `gymnasium_module` imports."""
    simulator: str | None = None
    """For a compiled game, the import path of its `BatchSimulator`."""
    time_limit: int | None = None
    """For a compiled game, the maximum episode length in frames."""
    bytes_per_decision: int = 100
    """A lower bound on the disk usage of one stored decision."""
    min_episode_frames: int = 1
    """A lower bound on the typical episode length, in frames, under random actions."""
    protocols: Sequence[Protocol] = ()
    score_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The scores that a benchmark normalises to 0 and 1, by game id or glob pattern."""
    has_opponent: bool = False
    is_default: bool = False

    @property
    def is_multi_agent(self) -> bool:
        return self.game_class == MULTI_AGENT_GAME_CLASS

    def find_score_range(self, game_id: str) -> Sequence[float] | None:
        ranges = (x for pattern, x in self.score_ranges.items() if fnmatchcase(game_id, pattern))
        return next(ranges, None)

    def get_scenario(self, name: str | None) -> Scenario:
        """Return the scenario called `name`, or the first if `name` is None."""
        return next(scenario for scenario in self.scenarios if name in (None, scenario.name))


_ENTRIES: dict[str, GameEntry] = {}


def register_game[GameClass: (type | str)](
    game_id: str,
    scenarios: Sequence[Scenario] = (),
    defaults: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Callable[[GameClass], GameClass]:
    """Return a decorator that registers a `Game` subclass for the Gymnasium id `game_id`.

    The decorator also accepts the class's import path, which defers a slow import. `defaults` maps
    dotted config keys to values, and `fields` are other `GameEntry` fields. Omitted values are
    inherited from the existing entry of the id or of its family.
    """

    validate_scenario_names(scenarios)

    def register_class(game_class: GameClass) -> GameClass:
        base_entry = _find_registered_entry(game_id)
        _ENTRIES[game_id] = replace(
            base_entry,
            id=game_id,
            game_class=game_class,
            scenarios=scenarios or base_entry.scenarios,
            defaults={**base_entry.defaults, **(defaults or {})},
            **fields,
        )
        return game_class

    return register_class


@cache
def get_game_entries() -> Mapping[str, GameEntry]:
    """Import the built-in games' settings, and return a live view of the registry.

    `import epls` makes the first call.
    """
    for package in pkgutil.iter_modules(games.__path__, f"{games.__name__}."):
        importlib.import_module(f"{package.name}.settings")
    return _ENTRIES


def get_default_game() -> GameEntry:
    return next(entry for entry in get_game_entries().values() if entry.is_default)


def find_game_entry(game_id: str) -> GameEntry:
    """Return the entry for `game_id`, its unversioned id or a pattern, else a default one."""
    get_game_entries()
    return _find_registered_entry(game_id)


def _find_registered_entry(game_id: str) -> GameEntry:
    unversioned_id, spec = re.sub(r"-v\d+$", "", game_id), gymnasium.registry.get(game_id)

    def is_in_family(entry: GameEntry) -> bool:
        if fnmatchcase(game_id, entry.id):
            return True
        if spec:
            return isinstance(spec.entry_point, str) and fnmatchcase(spec.entry_point, entry.id)
        return any(fnmatchcase(unversioned_id, pattern) for pattern in entry.package_ids)

    entry = _ENTRIES.get(game_id) or _ENTRIES.get(unversioned_id)
    return entry or next(filter(is_in_family, _ENTRIES.values()), GameEntry(game_id))
