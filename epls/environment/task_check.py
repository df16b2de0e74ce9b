"""Checks a task's formulas against a game's spaces, before any training."""

import numpy as np

from epls.environment.components import GameComponents
from epls.environment.episode_metrics import create_step_evaluator
from epls.environment.observation_parts import ImagePart
from epls.utility.numerics.expression import MissingValueError
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import nest_leaves
from epls.utility.spaces.task import COST_KEY


def check_task(game: GameComponents) -> None:
    """Raise `InputError` if `game.task` reads a value that a model of `game` does not predict."""
    task, parts = game.task, game.observation_adapter.parts
    if not task:
        return
    infos = dict.fromkeys([*game.labels.names, *game.info_keys], 0.0)
    if task.cost_budget is not None and COST_KEY not in infos:
        raise InputError(
            f'planning.cost_budget needs a model that was trained with "{COST_KEY}" in '
            "real_environment.info_keys."
        )
    vectors = {part.path: np.zeros(part.shape) for part in parts if not isinstance(part, ImagePart)}
    command = game.action_adapter.to_command(np.zeros(game.action_space.size, np.float32))
    evaluator = create_step_evaluator(
        {"observation": nest_leaves(vectors), "action": command, "reward": 0.0, "info": infos}
    )
    try:
        with np.errstate(all="ignore"):
            if task.objective:
                evaluator.compute_values(task.objective)
            for text in task.constraints:
                evaluator.compute_excesses(text)
    except MissingValueError as error:
        raise InputError(
            f"{error} A formula reads the observed parts that are not images, and the info keys "
            "that the model was trained with in real_environment.info_keys."
        ) from error
