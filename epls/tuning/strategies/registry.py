"""The registry of evolution strategies, keyed by the values of `policy.strategy.name`."""

import pkgutil
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # avoids a circular import: the settings import STRATEGIES
    from epls.tuning.settings import StrategySettings
    from epls.tuning.strategies.strategy import Strategy

STRATEGIES = {  # imported lazily, since `cma` takes a second to import
    "cma": "cma_es:CmaEs",
    "ga": "simple_ga:SimpleGa",
    "openes": "open_es:OpenEs",
    "pepg": "pepg:Pepg",
    "ses": "pepg:Ses",
}


def build_strategy(initial_mean: np.ndarray, settings: StrategySettings, seed: int) -> Strategy:
    """Import and construct the strategy `settings.name`, centred on `initial_mean`."""
    strategy_class: type[Strategy] = pkgutil.resolve_name(
        f"epls.tuning.strategies.{STRATEGIES[settings.name]}"
    )
    return strategy_class(initial_mean, settings, seed)
