"""Adapts the config for a policy kind's validation. This module does not import torch."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, PRETRAINED_DIRECTORY, Experiment


class ConfigConditions:
    """Implements `PolicyConditions`."""

    def __init__(self, config: Config, experiment: Experiment) -> None:
        self._config, self._experiment = config, experiment
        self.settings, self.entry, self.seed = config.policy, config.entry, config.seed
        self.action_repeat, self.has_opponent = config.action_repeat, bool(config.opponent)
        self.is_training_world_model = config.is_train_mdrnn

    def override_agent(self, overrides: Mapping[str, Any], source_key: str) -> Self:
        conditions = copy.copy(self)
        conditions._config = self._config.override_agent(overrides, source_key)
        return conditions

    def find_world_model(self, experiment_name: str | None) -> Path:
        if experiment_name:
            return (
                self._config.get_experiment(experiment_name)
                .select_training_input()
                .find_model_path()
            )
        pretrained_path = PRETRAINED_DIRECTORY / (self._config.pretrained_model or "") / MODEL_FILE
        if pretrained_path.exists() and not self._experiment.find_file(MODEL_FILE):
            return pretrained_path
        return self._experiment.select_training_input(self._config.iteration).find_model_path()
