"""TakeCover's auxiliary labels: engine state used as training targets, never as agent input."""

from typing import Any

import numpy as np

from epls.environment.components import Observer

ROOM_WIDTH = 768
TOP_SPEED = 8.0  # map units per tic
PLAYER_X = -416  # constant: the player moves only along y
_OFFSETS = np.arange(-5, 6) * 32.0
_TIMES, _TIME_WIDTHS = np.array([8.0, 20.0, 38.0]), np.array([7.0, 10.0, 14.0])
_COLLISION_DISTANCE = 22  # player radius plus fireball radius; both hitboxes are squares
_SIGMOID_WIDTH = 6.0

NAMES = (
    "danger",  # proximity of the nearest fireball within two tics, from 0 to 1; 1 on a hit
    "position",  # from -1 at the right wall to 1 at the left
    "velocity",
    # Gaussian activations for a fireball that reaches PLAYER_X in `time` tics, `offset` map units
    # to the left of the player.
    *(f"threat_{time:.0f}_{offset:+.0f}" for time in _TIMES for offset in _OFFSETS),
)


def mirror_labels(labels: np.ndarray) -> np.ndarray:
    """Return `labels`, shaped (n, len(NAMES)), for the left-right mirrored episode."""
    threats = labels[:, 3:].reshape(len(labels), len(_TIMES), -1)[:, :, ::-1]
    return np.hstack([labels[:, :1], -labels[:, 1:3], threats.reshape(len(labels), -1)])


class FireballLabeler(Observer):
    """Computes the labels in `NAMES` for one episode. After death, `danger` is 1."""

    def __init__(self, doom: Any) -> None:
        self.doom, self.health = doom, None
        self.last_labels = np.zeros(len(NAMES), np.float32)

    def labels(self) -> np.ndarray:
        state, self.last_labels = self.doom.get_state(), self.last_labels.copy()
        if state is None:  # the player is dead
            self.last_labels[0] = 1
            return self.last_labels
        fireballs = []
        for game_object in state.objects:
            if (name := game_object.name) == "DoomPlayer":
                position, velocity = game_object.position_y, game_object.velocity_y
            elif name == "DoomImpBall" and game_object.velocity_x < 0:
                fireballs.append(
                    (
                        game_object.position_x,
                        game_object.position_y,
                        game_object.velocity_x,
                        game_object.velocity_y,
                    )
                )
        x, y, vx, vy = np.reshape(fireballs, (-1, 4)).T[..., None]
        x, y = x - PLAYER_X, y - position
        arrival_tics = -x / vx
        time_weights = np.exp(-(((arrival_tics - _TIMES) / _TIME_WIDTHS) ** 2))
        offset_weights = np.exp(-(((y + arrival_tics * vy - _OFFSETS) / 28) ** 2))
        tic_offsets = np.arange(-2, 3)
        distances = np.maximum(abs(x + tic_offsets * vx), abs(y + tic_offsets * (vy - velocity)))
        proximity = 1 / (
            1 + np.exp((distances.min(initial=200) - _COLLISION_DISTANCE) / _SIGMOID_WIDTH - 1)
        )
        health = state.game_variables[0]
        is_hit, self.health = self.health is not None and health < self.health, health
        self.last_labels[:3] = (
            max(proximity, is_hit),
            2 * position / ROOM_WIDTH - 1,
            velocity / TOP_SPEED,
        )
        self.last_labels[3:] = (
            (time_weights[:, :, None] * offset_weights[:, None]).max(axis=0, initial=0).ravel()
        )
        return self.last_labels
