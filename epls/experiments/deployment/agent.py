"""The agent that `epls.load_agent` returns, whose objective and constraints can be replaced."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from epls.environment.components import GameComponents
from epls.environment.interface import (
    check_action_space,
    check_observation_space,
    describe_interface,
)
from epls.environment.native_agent import NativeAgent
from epls.experiments.artifacts import TrainedAgent, check_task_support
from epls.experiments.config import Config
from epls.experiments.factories import build_agent
from epls.utility.runtime.errors import InputError
from epls.world_model.user_objectives import ObjectiveFunction


class LoadedAgent(NativeAgent):
    """A trained agent for a caller's own loop.

    Assigning `objective` or `constraints` refits the critics and the policy in imagination, and
    keeps the running episodes. A refused assignment changes nothing.
    """

    def __init__(
        self,
        config: Config,
        trained_agent: TrainedAgent,
        game: GameComponents | None,
        objective: ObjectiveFunction | str | None,
    ) -> None:
        self._trained_agent = trained_agent
        self._apply_task(
            config, game, config.planning.objective if objective is None else objective
        )
        super().__init__(self._agent, self._game)

    @property
    def objective(self) -> ObjectiveFunction | str | None:
        """A function of `Trajectories`, a formula, or None for the game's own objective."""
        return self._objective

    @objective.setter
    def objective(self, objective: ObjectiveFunction | str | None) -> None:
        self._apply_task(self._config, self._game, objective)

    @property
    def constraints(self) -> Sequence[str]:
        """The inequalities that must hold at every step."""
        return self._config.planning.task.constraints

    @constraints.setter
    def constraints(self, constraints: Sequence[str]) -> None:
        values = list(constraints) if isinstance(constraints, tuple) else constraints
        config = self._config.apply_overrides({"planning.constraints": values})
        self._apply_task(config, self._game, self._objective)

    def check_spaces(self, env: Any) -> None:
        """Raise `InputError` unless `env`, which may be vectorised, has the agent's spaces."""
        interface = describe_interface(self._game)
        action_space, observation_space = (
            getattr(env, f"single_{name}", None) or getattr(env, name)
            for name in ("action_space", "observation_space")
        )
        check_action_space(interface, action_space)
        check_observation_space(interface, self._game.observation_adapter, observation_space)

    def _apply_task(
        self, config: Config, game: GameComponents | None, objective: ObjectiveFunction | str | None
    ) -> None:
        if not (objective is None or isinstance(objective, str) or callable(objective)):
            raise InputError(f"objective must be a function, a formula or None, not {objective!r}.")
        function = objective if callable(objective) else None
        config = config.apply_overrides({"planning.objective": None if function else objective})
        game = game and replace(game, task=config.planning.task)
        check_task_support(self._trained_agent, bool(function or config.planning.task))
        agent = build_agent(config, self._trained_agent, game, function)
        self._config, self._objective, self._agent, self._game = (
            config,
            objective,
            agent,
            agent.game,
        )
