"""The observations behind a `SequenceTable`, from which its latents are encoded again."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from epls.utility.nn.devices import use_mixed_precision
from epls.utility.spaces.observations import Observation, ObservationSpec, count_observations
from epls.utility.storage.row_file import RowFile
from epls.vae.network import ObservationVAE

_BATCH_SIZE = 256


class ObservationTable:
    """Concatenated episodes' observations in a memory-mapped file, with one row each."""

    def __init__(self, spec: ObservationSpec, temporary_directory: Path) -> None:
        self._keys = list(spec)
        self._dtype = np.dtype([("", array.dtype, array.shape) for array in spec.values()])
        self._file = RowFile(temporary_directory)

    def append_observations(self, batches: Iterable[Observation]) -> None:
        self._file.append_arrays(map(self._build_rows, batches))

    def get_observations(self, rows: np.ndarray) -> Observation:
        return {key: self._file.rows[f"f{index}"][rows] for index, key in enumerate(self._keys)}

    @torch.no_grad()
    def encode_rows(
        self, vae: ObservationVAE, device: torch.device, latents: np.ndarray, first_row: int = 0
    ) -> None:
        """Overwrite `latents` (rows, latent) with the encodings of the rows from `first_row` on.

        Batches are aligned and padded, so that a row's rounding depends on neither `first_row` nor
        the table's length, and a resumed run gets the same latents.
        """
        row_count = len(latents)
        with use_mixed_precision(device):
            for start in range(first_row - first_row % _BATCH_SIZE, row_count, _BATCH_SIZE):
                rows = np.arange(start, start + _BATCH_SIZE).clip(max=row_count - 1)
                encodings = vae.encode(self.get_observations(rows), device).cpu().numpy()
                latents[start : start + _BATCH_SIZE] = encodings[: row_count - start]
        torch.clear_autocast_cache()  # weights cached under no_grad would block later gradients

    def _build_rows(self, observations: Observation) -> np.ndarray:
        rows = np.empty(count_observations(observations), self._dtype)
        for index, key in enumerate(self._keys):
            rows[f"f{index}"] = observations[key]
        return rows
