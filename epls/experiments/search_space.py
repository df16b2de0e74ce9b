"""The discrete search space of NTBEA tuning."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from epls.experiments.config import Config
from epls.experiments.search_defaults import derive_search_space
from epls.utility.runtime.errors import InputError

SEARCH_SPACE_KEY = "ntbea_tuning.search_space"
_PLANNER_KEY = "planning.planning_agent"


class SearchSpace:
    """The candidate values of each tuned key. A point holds one value index per key.

    The config's current values are always included, because the search starts from them.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.options = config, {}
        planner = config.planning.planning_agent
        if not (space := config.ntbea_tuning.search_space or derive_search_space(config.planning)):
            raise InputError(f"To tune {planner}, list its keys in {SEARCH_SPACE_KEY}.")
        for key, options in space.items():
            values = _validate_options(config, key, options)
            self.options[key] = list(dict.fromkeys([*values, config.get_value(key)]))

    @property
    def initial_point(self) -> tuple[int, ...]:
        """The point of the config's current values."""
        return tuple(
            values.index(self.config.get_value(key)) for key, values in self.options.items()
        )

    def get_overrides(self, point: Sequence[int]) -> dict[str, Any]:
        return {key: self.options[key][i] for key, i in zip(self.options, point, strict=True)}

    def list_extreme_configs(self) -> list[Config]:
        """Return, for each planner, the configs with all numeric options at their min and max.

        A search's cost is monotonic in each size, so one of these is the most expensive point.
        """
        numeric_options = {
            key: numbers
            for key, values in self.options.items()
            if (numbers := [value for value in values if isinstance(value, int | float)])
        }
        planners = self.options.get(_PLANNER_KEY, [self.config.planning.planning_agent])
        return [
            self.config.apply_overrides(
                {key: select(numbers) for key, numbers in numeric_options.items()}
                | {_PLANNER_KEY: planner}
            )
            for planner in planners
            for select in (max, min)
        ]


def _validate_options(config: Config, key: str, options: Sequence[Any]) -> list[Any]:
    """Return each of `options` as the setting `key` would hold it, or raise `InputError`."""
    if any(isinstance(option, dict | list) for option in options):
        raise InputError(
            f"{SEARCH_SPACE_KEY}: {key} must have scalar options, not lists or objects."
        )
    config.override_agent({key: options[0]}, SEARCH_SPACE_KEY)  # rejects an invalid key
    # Validating only the key's block is many times faster than validating the whole config.
    block_key, _, name = key.rpartition(".")
    block = config.get_value(block_key)
    block_values, values = dict(block), []
    # 1, 1.0 and True are equal, but not equally valid.
    for _, option in dict.fromkeys((type(option), option) for option in options):
        try:
            values.append(getattr(block.model_validate(block_values | {name: option}), name))
        except ValidationError:
            config.override_agent({key: option}, SEARCH_SPACE_KEY)  # raises with the full key
            raise
    return values
