"""The Atari 100k protocol (Kaiser et al. 2020), with the scores published under it.

The random and human scores are from Wang et al. (2016), and each agent's are from its paper.
"""

import json
from pathlib import Path

from epls.environment.registry import Protocol

_SCORES = json.loads(Path(__file__).with_suffix(".json").read_bytes())

SCORE_RANGES = _SCORES["random_and_human"]
PROTOCOL = Protocol(
    {
        "max_environment_steps": 400_000,
        "action_repeat": 1,
        "game_arguments": {
            "repeat_action_probability": 0,
            "max_noop_frames": 30,
            "is_max_pooled": True,
        },
        "real_environment.info_keys": [],
    },
    min_trials=100,
    scores=_SCORES["agents"],
)
