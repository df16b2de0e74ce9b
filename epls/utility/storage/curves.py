"""An experiment's training curves, as one JSON file that TensorBoard's events are derived from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from epls.utility.storage.files import discard_if_corrupt, read_json, write_bytes

CURVES_FILE = "curves.json"
# TensorBoard sorts its panels by tag.
VALIDATION_TAG, TEST_TAG = "1_score/validation", "1_score/test"
COLLECTED_SCORE_TAG, COLLECTION_TAG = "1_score/collection", "2_collection/return"
LOSS_GROUP, HELD_OUT_GROUP = "3_loss", "4_held_out"
LEARNING_RATE_GROUP, GRADIENT_NORM_GROUP = "5_learning_rate", "6_gradient_norm"


class Point(NamedTuple):
    """One value of a curve. Scores step by environment steps, and the rest by gradient steps."""

    step: int
    value: float
    seconds: float
    """The training time so far, without the time between an interrupt and its resumption."""


@dataclass
class Segment:
    """The points of one stage or iteration, timed from its start."""

    key: str
    """Identifies the training. A resumed training has the same key, and repeats its values."""
    points: dict[str, list[Point]] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return max((points[-1].seconds for points in self.points.values()), default=0.0)


@dataclass
class Curves:
    """Segments by rank, which is their position in the pipeline."""

    segments: dict[int, Segment] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the curves in `directory`, which are empty if it has none."""
        content: Mapping[str, Any] = {}
        if (path := directory / CURVES_FILE).exists():
            with discard_if_corrupt():
                content = read_json(path)
        return cls(
            {
                int(rank): Segment(
                    key, {tag: [Point(*x) for x in xs] for tag, xs in points.items()}
                )
                for rank, (key, points) in content.items()
            }
        )

    def write(self, directory: Path) -> None:
        content = {rank: (segment.key, segment.points) for rank, segment in self.segments.items()}
        write_bytes(directory / CURVES_FILE, json.dumps(content).encode())

    def join_segments(self) -> dict[str, list[Point]]:
        """Return each tag's whole curve, timed from the start of the first segment."""
        curves: dict[str, list[Point]] = {}
        start_seconds = 0.0
        for _, segment in sorted(self.segments.items()):
            for tag, points in segment.points.items():
                curve = curves.setdefault(tag, [])
                curve += (x._replace(seconds=start_seconds + x.seconds) for x in points)
            start_seconds += segment.seconds
        return curves

    def find_last_step(self, tag: str, rank: int) -> int:
        """Return the last step of `tag` in the segments before `rank`, or 0."""
        curves = (x.points.get(tag) for index, x in self.segments.items() if index < rank)
        return max((points[-1].step for points in curves if points), default=0)
