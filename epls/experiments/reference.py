"""Loads the pretrained model's learning curve, which plots show as a reference."""

from epls.experiments.config import Config
from epls.experiments.experiment import PRETRAINED_DIRECTORY
from epls.utility.storage.files import read_json
from epls.utility.storage.tables import Rows


def load_reference_curve(config: Config) -> Rows:
    """Return the pretrained model's validation rows, or [] if they are not comparable.

    They are comparable if the run validates on the game's first scenario, without `game_arguments`.
    """
    entry = config.entry
    is_default_scenario = (
        entry.get_scenario(config.iterative_trainer.test_scenario) is entry.scenarios[0]
    )
    if not config.pretrained_model or not is_default_scenario or config.game_arguments:
        return []
    path = PRETRAINED_DIRECTORY / config.pretrained_model / "iterations.json"
    return list(read_json(path)) if path.exists() else []  # a pretrained policy has no curve
