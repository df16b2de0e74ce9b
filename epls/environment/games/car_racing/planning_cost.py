"""CarRacing's hand-set planning cost, on the labels that the model predicts."""

from typing import TYPE_CHECKING

from epls.environment.games.car_racing.labels import NAMES, TOP_SPEED
from epls.environment.games.car_racing.settings import DrivingSettings

if TYPE_CHECKING:
    from torch import Tensor

_VERGE = 0.6  # the squared offset at which the outer wheels near the grass
_CRAWLING_SPEED = 0.3


def compute_driving_rewards(weights: DrivingSettings, labels: Tensor) -> Tensor:
    """Return progress minus the penalties, (horizon, plans), from `labels` (horizon, plans, n)."""
    label = dict(zip(NAMES, labels.unbind(-1), strict=True))
    excess_speed = (label["speed"] - weights.speed_limit / TOP_SPEED).relu()
    motion = (label["progress"] + label["speed"]) / 2  # a car that has spun must move off too
    return (
        label["progress"]
        - weights.crawling_penalty * (_CRAWLING_SPEED - motion).relu()
        - weights.speeding_penalty * excess_speed
        - weights.off_road_penalty * label["off_road"].relu()
        - weights.edge_penalty * label["edge"].relu()
        - weights.verge_penalty * (label["edge"] - _VERGE).relu()
        - weights.slide_penalty * label["slide"].relu()
    )
