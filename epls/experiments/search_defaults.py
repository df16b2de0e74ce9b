"""NTBEA's default search spaces. Those of RHEA and RMHC are taken from the original EPLS."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from epls.planning.registry import PLANNERS
from epls.planning.search_settings import SearchSettings
from epls.planning.settings import PlanningSettings
from epls.tuning.settings import EvolutionSettings
from epls.utility.config.settings import Hashing

DEFAULT_OPTIONS: dict[str, list[Any]] = {
    "is_shift_buffer": [True, False],
    "horizon": [5, 10, 15, 20, 25],
    "max_generations": [1, 5, 10, 15, 20, 25],
    "is_rollout": [False],
    "max_rollouts": [1],
    "mutation_method": ["single_uniform", "all_uniform", "subset_mutation"],
    "population_size": [4, 6, 8, 10, 12],
    "genetic_operator": ["crossover", "mutation", "crossover_mutation"],
    "selection_method": ["uniform", "tournament", "rank", "roulette"],
    "crossover_method": ["uniform", "1_bit", "2_bit"],
}
_SEARCHED_NAMES = {"RHEA": list(DEFAULT_OPTIONS), "RMHC": list(DEFAULT_OPTIONS)[:6]}


def build_default_search_space(
    planner: str, options: Mapping[str, Any] | None = None
) -> dict[str, list[Any]]:
    """Return the candidate values by dotted key; empty unless `planner` is RHEA or RMHC.

    Entries of `options` override those of `DEFAULT_OPTIONS`.
    """
    space = {}
    for name in _SEARCHED_NAMES.get(planner, ()):
        block = (
            "evolution_handler"
            if name in EvolutionSettings.model_fields
            else f"planning.{PLANNERS[planner].block}"
        )
        space[f"{block}.{name}"] = (options or {}).get(name, DEFAULT_OPTIONS[name])
    return space


def derive_search_space(planning: PlanningSettings) -> dict[str, list[Any]]:
    """Return the selected planner's default search space; empty if it has nothing to tune.

    For a planner other than RHEA and RMHC, the space has both values of each flag in the planner's
    block, and half, once and twice the configured value of each number, where these are valid.
    """
    planner, search = planning.planning_agent, planning.search
    if planner in _SEARCHED_NAMES or search is None:
        return build_default_search_space(planner)
    space = {}
    for name, field in type(search).model_fields.items():
        options = [
            value
            for value in dict.fromkeys(_list_nearby_values(getattr(search, name)))
            if _is_valid_value(search, name, value)
        ]
        if len(options) > 1 and Hashing.UNHASHED not in field.metadata:
            space[f"planning.{PLANNERS[planner].block}.{name}"] = options
    return space


def _list_nearby_values(value: object) -> list[Any]:
    match value:
        case bool():
            return [True, False]
        case int():
            return [value // 2 or value, value, value * 2]
        case float():
            return [value / 2, value, value * 2]
    return []


def _is_valid_value(search: SearchSettings, name: str, value: Any) -> bool:
    try:
        search.model_validate(search.model_dump() | {name: value})
    except ValidationError:
        return False
    return True
