"""Published scores after 100,000 simulator steps, as means over training seeds.

They come from each project's own score files. EfficientZero V2's are read off its paper's plot.
"""

import json
from pathlib import Path

from epls.environment.registry import Protocol

_SCORES = json.loads(Path(__file__).with_suffix(".json").read_bytes())

PROTOCOLS = [
    Protocol(
        {
            "max_environment_steps": 100_000,
            "action_repeat": 2,
            "game_arguments": {},
            "real_environment.observation": observation,
            "real_environment.info_keys": [],
        },
        min_trials=20,
        scores=scores,
    )
    for observation, scores in _SCORES.items()
]
