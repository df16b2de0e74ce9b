"""The Python API: `run_experiment` trains, `load_agent` plays, and `load_model` imagines.

agent = epls.load_agent()
agent.reset(seed)
action = agent.act(observation)

Exports are imported lazily, so that `--help`, config validation errors and workers that run no
neural network avoid the cost of importing torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from epls.environment.gymnasium_specs import register_compiled_games

if TYPE_CHECKING:
    from epls.api import (
        Agent,
        Game,
        ImaginedSteps,
        InputError,
        LoadedAgent,
        LoadedModel,
        Planner,
        Scenario,
        Script,
        Strategy,
        Trajectories,
        load_agent,
        load_model,
        make_env,
        make_goal_objective,
        make_parallel_env,
        make_strategy,
        register_game,
        register_operator,
        register_planner,
        run_experiment,
    )
    from epls.environment.components import Observer
    from epls.planning.search_settings import HorizonSettings

__all__ = [
    "Agent",
    "Game",
    "HorizonSettings",
    "ImaginedSteps",
    "InputError",
    "LoadedAgent",
    "LoadedModel",
    "Observer",
    "Planner",
    "Scenario",
    "Script",
    "Strategy",
    "Trajectories",
    "load_agent",
    "load_model",
    "make_env",
    "make_goal_objective",
    "make_parallel_env",
    "make_strategy",
    "register_game",
    "register_operator",
    "register_planner",
    "run_experiment",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("epls.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_compiled_games()
