"""Names what a score owes to more than the environment's observation and reward."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from epls.environment.components import GameComponents
from epls.experiments.artifacts import TrainedAgent
from epls.experiments.config import Config
from epls.experiments.factories import select_planning_cost
from epls.experiments.stored_settings import read_legacy_settings
from epls.policies.registry import POLICY_KINDS
from epls.utility.spaces.nested import flatten_leaves
from epls.utility.storage.episodes import IMPORTED_KEY
from epls.world_model.model import WorldModel


def list_aids(config: Config, agent: TrainedAgent, path: Path, game: GameComponents) -> list[str]:
    """Return the aids of the `agent` stored at `path`. A label-free agent has none."""
    model = agent if isinstance(agent, WorldModel) else agent.basis
    inputs: Mapping[str, Any] = agent.metadata.inputs or {
        ".".join(map(str, keys)): value
        for keys, value in flatten_leaves(read_legacy_settings(path.parent)).items()
    }
    has_labels = has_cost = is_mirrored = False
    if isinstance(model, WorldModel):
        has_labels, is_mirrored = model.vae.label_count > 0, game.symmetry is not None
        has_cost = model.mdrnn.is_value_of_cost or bool(
            select_planning_cost(config, model.vae, game)
        )
    kind = getattr(agent, "kind", None)
    policy_aids = [
        aid
        for key, aid in (POLICY_KINDS[kind].aid_keys if kind else {}).items()
        if np.any(np.asarray(inputs.get(f"policy.{key}"), bool))
    ]
    is_preprocessed = isinstance(model, WorldModel) and game.has_custom_adapters
    flags = {
        "simulator labels": has_labels,
        "hand-set cost": has_cost or (not kind and config.planning.objective),
        "teacher": game.training.is_expert_collecting,
        "dataset": IMPORTED_KEY in inputs,
        "game-specific preprocessing": is_preprocessed or is_mirrored,
    }
    return [name for name, is_used in flags.items() if is_used or name in policy_aids]
