"""Optional outputs of play: screenshots, and the attention map of each decision."""

import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from epls.environment.agent import DecisionInfo
from epls.play.settings import PlaySettings
from epls.play.view import View
from epls.utility.media.images import encode_png
from epls.utility.storage.files import write_bytes


@dataclass
class PlayRecorder:
    """Writes the files that `settings` enables to `directory`."""

    directory: Path
    settings: PlaySettings
    importance_maps: list[np.ndarray] = field(default_factory=list)

    def record_importance(self, decision_info: DecisionInfo | None) -> None:
        """Buffer the decision's attention map, if it has one and `is_save_importance` is set."""
        if (
            self.settings.is_save_importance
            and decision_info
            and decision_info.importance is not None
        ):
            self.importance_maps.append(decision_info.importance)

    def save_screenshot(self, view: View, seed: int, frame_index: int) -> None:
        """Write `view` as a PNG if `frame_index` is a multiple of `screenshot_every`."""
        if (interval := self.settings.screenshot_every) and frame_index % interval == 0:
            path = self.directory / "screenshots" / f"seed_{seed}_frame_{frame_index:05}.png"
            write_bytes(path, encode_png(view.get_pixels()))

    def end_episode(self, seed: int) -> None:
        """Write any buffered attention maps as one array (decisions, rows, columns)."""
        if self.importance_maps:
            np.save(buffer := io.BytesIO(), self.importance_maps)
            write_bytes(self.directory / f"importance_seed_{seed}.npy", buffer.getvalue())
        self.importance_maps = []
