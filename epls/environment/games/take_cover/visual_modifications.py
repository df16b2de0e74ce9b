"""TakeCover's visual modifications (Tang et al. 2020), which keep a seed's dynamics."""

from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from epls.environment.env_factory import Env
from epls.environment.games.doom.engine import get_scratch_directory

MODIFICATIONS = ("wall", "floor", "text")
_MAP_EDITS = {
    "wall": (b"heightceiling = 104;", b"heightceiling = 404;"),
    "floor": (b'texturefloor = "CRATOP1";', b'texturefloor = "CRATOP2";'),
}
_OVERLAY_BOX = np.array([(150, 30), (360, 80)]) / (640, 480)  # top left corner and size


def apply_modification(env: Env, modification: str) -> Env:
    """Apply `wall` (higher walls), `floor` (another texture) or `text` to an unstarted `env`."""
    if modification == "text":
        return TextOverlayWrapper(env)
    doom = env.unwrapped.game  # type: ignore[attr-defined]
    doom.set_doom_scenario_path(
        str(_write_modified_wad(Path(doom.get_doom_scenario_path()), modification))
    )
    return env


@cache
def _write_modified_wad(wad_path: Path, modification: str) -> Path:
    """Write a modified copy of `wad_path` to the scratch directory, and return its path.

    The map is stored as text in the WAD file. Each edit preserves its length, so the file's lump
    offsets stay valid.
    """
    (old, new), content = _MAP_EDITS[modification], wad_path.read_bytes()
    assert content.count(old) == 1 and len(old) == len(new)
    (path := get_scratch_directory() / f"{modification}.wad").write_bytes(content.replace(old, new))
    return path


class TextOverlayWrapper(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Draws a blue box with the text TAKE COVER on each screen."""

    def observation(self, observation: Any) -> Any:
        screen = observation["screen"].copy()
        (left, top), (width, height) = (
            (_OVERLAY_BOX * screen.shape[1::-1]).round().astype(int).tolist()
        )
        screen[top : top + height, left : left + width] = _render_overlay(width, height)[
            ..., : screen.shape[2]
        ]
        return observation | {"screen": screen}


@cache
def _render_overlay(width: int, height: int) -> np.ndarray:
    image, font = Image.new("RGB", (width, height), "blue"), ImageFont.load_default(height * 0.6)
    ImageDraw.Draw(image).text((width / 2, height / 2), "TAKE COVER", "cyan", font, anchor="mm")
    return np.array(image)
