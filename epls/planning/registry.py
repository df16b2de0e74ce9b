"""The registry of planners, keyed by the values of `planning.planning_agent`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from epls.planning.planner import Planner
from epls.planning.search_settings import SearchSettings
from epls.utility.runtime.errors import InputError


@dataclass(frozen=True)
class PlannerEntry:
    """A registered planner class and its settings class, if it has one."""

    planner_class: type[Planner[Any]]
    settings_class: type[SearchSettings] | None
    block: str
    """The config key of the planner's settings under `planning`."""


PLANNERS: dict[str, PlannerEntry] = {}


def register_planner[PlannerClass: type[Planner[Any]]](
    name: str, settings: type[SearchSettings] | None = None, block: str | None = None
) -> Callable[[PlannerClass], PlannerClass]:
    """Return a decorator that registers a `Planner` subclass as `name`.

    `settings` becomes the config block `planning.<block>`. `block` defaults to `name` in lower
    case.
    """

    def register_class(planner_class: PlannerClass) -> PlannerClass:
        block_key = block or name.lower()
        is_registered = name.upper() in PLANNERS or any(
            entry.block == block_key for entry in PLANNERS.values()
        )
        if is_registered or not block_key.isidentifier():
            raise InputError(
                f'A planner needs a new name: name="{name}" and block="{block_key}" must both be '
                "unregistered, and block must be an identifier (letters, digits and _)."
            )
        PLANNERS[name.upper()] = PlannerEntry(planner_class, settings, block_key)
        return planner_class

    return register_class
