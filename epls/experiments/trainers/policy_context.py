"""Adapts the config and the experiment for a policy kind's training."""

import logging
from collections.abc import Sequence
from typing import Any

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.environment.rollout_runner import RolloutRunner
from epls.experiments import factories
from epls.experiments.artifacts import load_model
from epls.experiments.budgets import get_policy_budget
from epls.experiments.config import Config
from epls.experiments.experiment import Experiment
from epls.experiments.fingerprints import (
    dump_hashed_settings,
    fingerprint_agent,
    fingerprint_policy_training,
)
from epls.experiments.policy_conditions import ConfigConditions
from epls.experiments.task_summary import log_task_summary, save_initial_inputs
from epls.policies.policy import Policy
from epls.utility.config.settings import Settings, compute_fingerprint
from epls.utility.parallel.workers import Workers
from epls.world_model.model import WorldModel
from epls.world_model.objective import Objective

logger = logging.getLogger(__name__)


class ConfigTrainingContext(ConfigConditions):
    """Implements `TrainingContext`."""

    def __init__(self, config: Config, experiment: Experiment, workers: Workers) -> None:
        super().__init__(config, experiment)
        self.runner = RolloutRunner(
            workers, config.policy.fixed_cores, config.policy.episodes_per_batch
        )
        self.device = factories.choose_agent_device(config)
        self.checkpoint_directory = experiment.directory / "evolutions"
        self.exploration = config.exploration
        self.max_training_decisions = config.iterative_trainer.sequence_length
        self.max_environment_steps = get_policy_budget(config)
        self._announced_games: set[str] = set()  # shared with the copies of `override_agent`

    @property
    def dream_temperature(self) -> float | None:
        return self._config.simulated_environment.temperature

    def build_policy(self, basis: Settings | WorldModel, action_repeat: int) -> Policy[Any]:
        return factories.build_policy(self._config, self.settings.kind, basis, action_repeat)

    def announce_task(self, game: GameComponents) -> None:
        if game.id not in self._announced_games:
            self._announced_games.add(game.id)
            log_task_summary(game)
            save_initial_inputs(self._experiment, game, self.seed)

    def load_world_model(self, experiment_name: str | None) -> WorldModel:
        path = self.find_world_model(experiment_name)
        logger.info(f"The {self.settings.kind} policy's training uses the world model {path}.")
        return load_model(path, self._config)

    def build_teacher(self, model: WorldModel) -> tuple[Agent[Any], GameComponents]:
        planner = factories.build_planning_agent(self._config, model)
        return planner, planner.game

    def build_objective(self, model: WorldModel, game: GameComponents) -> Objective:
        return factories.build_objective(self._config, model, game)

    def compute_fingerprint(self, action_repeat: int, inputs: Sequence[Any] = ()) -> str:
        return fingerprint_policy_training(self._config, action_repeat, inputs)

    def compute_dream_fingerprint(self, model: WorldModel, game: GameComponents) -> str:
        config = self._config
        objective = {
            "discount": self.build_objective(model, game).discount,
            "is_plain_reward": factories.is_plain_reward(config, model.vae, game),
            "is_terminal_value": config.planning.is_terminal_value,
            "proposals": factories.count_proposals(config, model),
        }
        inputs = model.identity, objective, self.max_training_decisions
        return fingerprint_policy_training(
            config, game.action_repeat, inputs, ("simulated_environment", "exploration")
        )

    def compute_teacher_fingerprint(self, model: WorldModel, block_keys: Sequence[str]) -> str:
        policy = dump_hashed_settings(self._config)["policy"]
        inputs = [*(policy[key] for key in block_keys), self.seed, self.action_repeat]
        return compute_fingerprint(fingerprint_agent(self._config, model), inputs)
