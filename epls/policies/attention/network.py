"""AttentionAgent's forward pass, for a batch in which every frame has its own weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from epls.environment.settings import SCREEN_SIZE
from epls.policies.attention.patch_importance import compute_importances
from epls.policies.attention.settings import AttentionSettings
from epls.utility.numerics.flat_weights import split_weights

Parameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class AttentionNetwork:
    """The architecture of an AttentionAgent. Weights are passed to its methods."""

    settings: AttentionSettings
    action_size: int

    @cached_property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """The shape of each weight matrix, in vector order. The last column is the bias.

        "projections" holds the query projection followed by the key projection.
        """
        settings, hidden_units = self.settings, self.settings.hidden_units
        return {
            "projections": (2 * settings.query_size, 3 * settings.patch_size**2 + 1),
            "input": (4 * hidden_units, 2 * settings.top_patches + 1),
            "recurrent": (4 * hidden_units, hidden_units + 1),
            "output": (self.action_size, hidden_units + 1),
        }

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def unpack_weights(self, weights: np.ndarray) -> Parameters:
        """Return views of `weights`, shaped (..., size), as matrices shaped (..., *shape)."""
        return dict(zip(self.shapes, split_weights(weights, self.shapes.values()), strict=True))

    def crop_frames(self, frames: np.ndarray) -> np.ndarray:
        top, bottom, left, right = self.settings.crop
        cropped_frames = frames[:, top : SCREEN_SIZE - bottom, left : SCREEN_SIZE - right]
        return np.ascontiguousarray(cropped_frames)

    def compute_importances(self, projections: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Return the importance of each patch of the cropped frames, shaped (n, rows, columns)."""
        patch_size, stride = self.settings.patch_size, self.settings.stride
        return compute_importances(
            self.crop_frames(frames), np.ascontiguousarray(projections), patch_size, stride
        )

    def select_top_corners(self, importance: np.ndarray) -> np.ndarray:
        """Return the top-left (row, column) pixel of the top patches, shaped (n, top_patches, 2).

        Coordinates are relative to the crop. Ties go to the lower patch index.
        """
        flat_importance = importance.reshape(len(importance), -1)
        top_indices = np.argsort(-flat_importance, axis=1, kind="stable")[
            :, : self.settings.top_patches
        ]
        return np.stack(np.divmod(top_indices, importance.shape[2]), axis=-1) * self.settings.stride

    def compute_features(self, corners: np.ndarray) -> np.ndarray:
        """Return the patch centers divided by the crop size, shaped (n, 2 * top_patches)."""
        centers = (corners + self.settings.patch_size // 2) / self.settings.cropped_size
        return centers.reshape(len(corners), -1).astype(np.float32)

    def compute_boxes(self, corners: np.ndarray) -> np.ndarray:
        """Return each patch's (left, top, right, bottom) as fractions of the uncropped screen."""
        top, _, left, _ = self.settings.crop
        starts = corners[..., ::-1] + (left, top)
        return np.concatenate([starts, starts + self.settings.patch_size], axis=-1) / SCREEN_SIZE

    def step_lstm(
        self, parameters: Parameters, features: np.ndarray, state: np.ndarray
    ) -> np.ndarray:
        """Return the next LSTM state. `state` is (n, 2, hidden_units): hidden state, then cell."""
        gates = _apply_affine(parameters["input"], features) + _apply_affine(
            parameters["recurrent"], state[:, 0]
        )
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
        cell = expit(forget_gate) * state[:, 1] + expit(input_gate) * np.tanh(candidate)
        return np.stack([expit(output_gate) * np.tanh(cell), cell], axis=1)

    def compute_actions(self, parameters: Parameters, state: np.ndarray) -> np.ndarray:
        return np.tanh(_apply_affine(parameters["output"], state[:, 0]))


def _apply_affine(matrices: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return (matrices[..., :-1] @ inputs[..., None])[..., 0] + matrices[..., -1]
